#include "chorus/runtime/compile/steps/step_work.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

constexpr size_t kMaxListed = 4;
// More elements than any array has.
constexpr int64_t kAll = int64_t{1} << 56;

double Flops(const Instruction& x) {
  if (!IsFold(x) && !hlo::IsElementwise(x.opcode())) return 0;
  const auto results = static_cast<double>(Product(ResultDims(x)));
  if (!IsFold(x)) return x.opcode() == kConvert ? 0 : results;
  return results * static_cast<double>(Product(FoldSizes(x))) * (x.callees().empty() ? 2 : 1);
}

bool IsInPlace(const Instruction& root) {
  return root.opcode() == kDynamicUpdateSlice || root.opcode() == kScatter;
}

// How many elements of each parameter are read, which is fewer than all if only parts are taken.
std::vector<int64_t> ElementsRead(const hlo::Computation& fused) {
  // Different slices are taken to be apart, and all other users to read the same elements.
  struct Demand {
    int64_t sliced = 0, whole = 0;
  };
  std::unordered_map<const Instruction*, Demand> demands;
  const auto total = [&](const Instruction* x) {
    const int64_t size = x->shape().is_array() ? x->shape().element_count() : kAll;
    return x->is_root() ? size : std::min(size, demands[x].sliced + demands[x].whole);
  };
  const Ops order = fused.PostOrder();
  for (const Instruction* x : std::views::reverse(order)) {
    const hlo::Opcode opcode = x->opcode();
    const std::vector<int64_t> nested =
        opcode == kFusion ? ElementsRead(*x->callee()) : std::vector<int64_t>();
    const int64_t wanted = IsFold(*x) || opcode == kBitcastConvert ? kAll : total(x);
    for (int i = x->is_root() && IsInPlace(*x) ? 1 : 0; i < x->operand_count(); ++i) {
      Demand& demand = demands[x->operand(i)];
      if (i == 0 && (opcode == kSlice || opcode == kDynamicSlice || opcode == kGather)) {
        demand.sliced = std::min(demand.sliced + wanted, kAll);
      } else {
        demand.whole =
            std::max(demand.whole, opcode == kFusion                                  ? nested[i]
                                   : opcode == kScatter || opcode == kGetTupleElement ? kAll
                                                                                      : wanted);
      }
    }
  }
  std::vector<int64_t> counts;
  std::ranges::transform(fused.parameters(), std::back_inserter(counts), total);
  return counts;
}

int64_t WrittenBytes(const Instruction& root) {
  if (root.opcode() == kFusion) return WrittenBytes(*root.callee()->root());
  if (root.opcode() == kTuple) {
    int64_t bytes = 0;
    for (const Instruction* output : root.operands()) bytes += WrittenBytes(*output);
    return bytes;
  }
  if (root.opcode() == kDynamicUpdateSlice) return root.operand(1)->shape().device_bytes();
  return (root.opcode() == kScatter ? *root.operands().back() : root).shape().device_bytes();
}

std::string Brief(std::vector<std::string> items) {
  if (items.size() > kMaxListed) {
    items.resize(kMaxListed);
    items.emplace_back("...");
  }
  return absl::StrJoin(items, ", ");
}

std::string Shapes(const Instruction& x) {
  std::vector<std::string> operands;
  for (const Instruction* operand : x.operands()) {
    if (operands.size() <= kMaxListed) operands.push_back(operand->shape().ToString());
  }
  return Cat(Brief(std::move(operands)), " -> ", x.shape().ToString());
}

std::string Source(const Instruction& x) {
  const hlo::Metadata& metadata = x.metadata();
  if (!metadata.source_file.empty()) return Cat(metadata.source_file, ":", metadata.source_line);
  return x.position().line > 0 ? Cat("HLO line ", x.position().line) : "";
}

}  // namespace

StepWork DescribeWork(const Instruction& instruction) {
  StepWork work = {.operation = std::string(instruction.opcode_name()),
                   .source = Source(instruction)};
  if (instruction.opcode() == kCustomCall) work.operation = instruction.attributes().target;
  if (hlo::IsControlFlow(instruction.opcode())) return work;
  work.shapes = Shapes(instruction);
  if (instruction.opcode() != kFusion) {
    work.bytes = instruction.shape().device_bytes();
    for (const Op operand : instruction.operands()) work.bytes += operand->shape().device_bytes();
    return work;
  }
  const hlo::Computation& fused = *instruction.callee();
  work.bytes = WrittenBytes(*fused.root());
  const std::vector<int64_t> read = ElementsRead(fused);
  for (const Op parameter : fused.parameters())
    work.bytes +=
        (read[parameter->parameter_number()] * BitWidth(parameter->shape().type()) + 7) / 8;

  Ops members = fused.instructions();
  for (const Op nested : fused.instructions()) {
    if (nested->opcode() == kFusion)
      std::ranges::copy(nested->callee()->instructions(), std::back_inserter(members));
  }
  std::erase_if(members, [&](Op x) { return x != fused.root() && Flops(*x) == 0; });
  std::ranges::stable_sort(members, std::greater(), [](Op x) { return Flops(*x); });
  std::vector<std::string> operations;
  double flops = 0;
  for (const Op member : members) {
    flops += Flops(*member);
    if (member->opcode() != kTuple && member->opcode() != kFusion &&
        std::ranges::count(operations, member->opcode_name()) == 0)
      operations.emplace_back(member->opcode_name());
  }
  work.flops = static_cast<int64_t>(std::min(flops, 1e18));
  work.operation = Brief(std::move(operations));
  if (std::string source = Source(*members[0]); !source.empty()) work.source = std::move(source);
  return work;
}

}  // namespace chorus::compile
