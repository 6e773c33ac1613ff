#include "tests/cluster/collective_programs.h"

#include <sstream>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/compiler.h"

namespace chorus::testing {
namespace {

class CollectiveProgram final : public Executable {
 public:
  CollectiveProgram(const std::string& name, int64_t count, int groups, int replicas)
      : groups_(groups), needs_{.outfeed = name == "endless", .collectives = true} {
    const int64_t members = replicas / groups;
    const int64_t results = name == "all-gather"       ? count * members
                            : name == "reduce-scatter" ? count / members
                                                       : count;
    signature_ = {.name = name,
                  .parameters = {Shape::Of<float>({count})},
                  .result = Shape::Of<float>({results})};
    if (name == "in-place") signature_.aliases = {{0, 0}};
  }

  const ProgramSignature& signature() const override { return signature_; }
  const ExecutionNeeds& needs() const override { return needs_; }

  absl::Status Run(const ExecutionContext& context) const override {
    const std::string& name = signature_.name;
    Communicator& peers = *context.communicator;
    CommandQueue& queue = *context.queue;
    const DeviceMemory input = context.parameters[0];
    const DeviceMemory output = context.results[0];
    std::vector<int> group;
    std::vector<std::pair<int, int>> pairs;
    for (int replica = context.replica_count - 1; replica >= 0; --replica) {
      if (replica % groups_ == context.replica % groups_) group.push_back(replica);
      if (replica > 0) pairs.emplace_back(replica - 1, replica);
    }
    const auto part = [&](int64_t offset, int64_t size) {
      return ReduceBuffer{ElementType::kF32, input.Slice(offset, size), output.Slice(offset, size)};
    };
    const auto sum = [&](const std::vector<ReduceBuffer>& buffers) {
      return peers.AllReduce(queue, group, Reduction::kSum, buffers);
    };
    if (name == "all-gather") return peers.AllGather(queue, group, input, output);
    if (name == "all-to-all") return peers.AllToAll(queue, group, input, output);
    if (name == "permute") return peers.Permute(queue, pairs, input, output);
    if (name == "reduce-scatter")
      return peers.ReduceScatter(queue, group, Reduction::kSum, {ElementType::kF32, input, output});
    if (name == "in-place") return sum({part(0, 4), part(4, input.size - 4)});
    if (name == "mismatch" && context.replica == 1) return sum({part(0, input.size - 4)});
    CHORUS_RETURN_IF_ERROR(sum({part(0, input.size)}));
    if (name != "endless") return absl::OkStatus();
    const DeviceMemory first = output.Slice(0, 4);
    CHORUS_RETURN_IF_ERROR(context.feeds->Outfeed(Shape::Of<float>({}), {&first, 1}));
    while (true) CHORUS_RETURN_IF_ERROR(sum({part(0, input.size)}));
  }

 private:
  const int groups_;
  const ExecutionNeeds needs_;
  ProgramSignature signature_;
};

class CollectiveCompiler final : public Compiler {
  absl::StatusOr<ProgramSignature> Inspect(std::string_view /*text*/) const override {
    return Unimplemented("these programs have a shape only once their replicas are known");
  }

  absl::StatusOr<std::shared_ptr<const Executable>> Compile(
      std::string_view text, const CompileTarget& target) const override {
    std::istringstream words{std::string(text)};
    std::string name;
    int64_t count = 0;
    int groups = 0;
    if (!(words >> name >> count >> groups)) return InvalidArgument("cannot read '", text, "'");
    return std::make_shared<CollectiveProgram>(name, count, groups, target.replica_count);
  }
};

}  // namespace

std::shared_ptr<Compiler> MakeCollectiveCompiler() {
  return std::make_shared<CollectiveCompiler>();
}

}  // namespace chorus::testing
