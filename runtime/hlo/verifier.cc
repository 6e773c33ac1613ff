#include "chorus/runtime/hlo/verifier.h"

#include <algorithm>

#include "chorus/runtime/hlo/scanner.h"
#include "chorus/runtime/hlo/shape_check.h"

namespace chorus::hlo {
namespace {

constexpr int64_t kMaxDevices = 1 << 20;

class Verifier {
 public:
  explicit Verifier(const Module& module)
      : module_(module),
        defined_(module.instruction_id_limit()),
        extents_(module.computation_id_limit()) {}

  absl::Status Run() {
    CHORUS_REQUIRE(module_.entry() != nullptr, "the module has no entry computation");
    // What the entry does not reach never runs, and is not checked.
    for (const Computation* computation : module_.PostOrder()) {
      CHORUS_RETURN_IF_ERROR(Check(*computation));
    }
    return CheckConfig();
  }

 private:
  // A computation with all its calls expanded. Zero until it is checked.
  struct Extent {
    int depth = 0;
    int64_t instructions = 0;
  };

  absl::Status CheckEdges(const Instruction& it, Extent& extent) {
    for (const auto* edges : {&it.operands(), &it.control_predecessors()}) {
      for (const Instruction* before : *edges) {
        CHORUS_REQUIRE(before->parent() == it.parent() && defined_[before->id()], "'",
                       before->name(), "' is removed, in another computation, or part of a cycle");
      }
    }
    for (const Computation* callee : it.callees()) {
      CHORUS_REQUIRE(callee->parent() == &module_ && extents_[callee->id()].depth > 0, "'",
                     callee->name(), "' is recursive or in another module");
      extent.depth = std::max(extent.depth, extents_[callee->id()].depth + 1);
      extent.instructions += extents_[callee->id()].instructions;
    }
    if (extent.depth > kMaxCallDepth) {
      return ResourceExhausted("calls nest more than ", kMaxCallDepth, " deep, which is the limit");
    }
    if (++extent.instructions > kMaxInstructions) {
      return ResourceExhausted("with its calls expanded, the module is over the limit of ",
                               kMaxInstructions, " instructions");
    }
    return absl::OkStatus();
  }

  absl::Status Check(const Computation& computation) {
    const Instruction* root = computation.root();
    CHORUS_REQUIRE(root != nullptr && root->parent() == &computation && !root->removed(), "'",
                   computation.name(), "' has no root");
    CHORUS_REQUIRE(std::ranges::count(computation.parameters(), nullptr) == 0, "'",
                   computation.name(), "' lacks a parameter");
    Extent extent{.depth = 1};
    for (const Instruction* it : computation.PostOrder()) {
      absl::Status status = CheckEdges(*it, extent);
      if (status.ok()) status = it->shape().Validate();
      if (status.ok()) status = CheckInstruction(*it);
      if (!status.ok()) {
        const std::string message =
            Cat(it->opcode_name(), " '", it->name(), "': ", status.message());
        return {status.code(), ErrorAt(it->position(), message).message()};
      }
      defined_[it->id()] = true;
    }
    extents_[computation.id()] = extent;
    return absl::OkStatus();
  }

  absl::Status CheckConfig() {
    const ModuleConfig& config = module_.config();
    const Computation& entry = *module_.entry();
    CHORUS_REQUIRE(std::min(config.replica_count, config.num_partitions) >= 0 &&
                       std::max(config.replica_count, config.num_partitions) <= kMaxDevices,
                   "replica_count and num_partitions are from 1 to ", kMaxDevices);
    for (const auto [parameter, leaf] : config.buffer_donor) {
      CHORUS_REQUIRE(parameter >= 0 && parameter < entry.parameter_count() && leaf >= 0 &&
                         leaf < entry.parameter(parameter)->shape().leaf_count(),
                     "buffer_donor names a leaf that does not exist");
    }
    return WithContext(
        CheckAliases(config.input_output_alias, entry.root()->shape(), entry.parameters()),
        "input_output_alias");
  }

  const Module& module_;
  std::vector<bool> defined_;
  std::vector<Extent> extents_;
};

}  // namespace

absl::Status Verify(const Module& module) { return Verifier(module).Run(); }

}  // namespace chorus::hlo
