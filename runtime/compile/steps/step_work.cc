#include "chorus/runtime/compile/steps/step_work.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

constexpr size_t kMaxListed = 4;

double Flops(const Instruction& x) {
  if (!IsFold(x) && !hlo::IsElementwise(x.opcode())) return 0;
  const auto results = static_cast<double>(Product(ResultDims(x)));
  if (!IsFold(x)) return x.opcode() == kConvert ? 0 : results;
  return results * static_cast<double>(Product(FoldSizes(x))) * (x.callees().empty() ? 2 : 1);
}

// The bytes of `array` that are touched, which are fewer than all if its users take or update
// parts.
int64_t TouchedBytes(const Instruction& array) {
  int64_t bytes = 0;
  for (const auto& [user, operand] : array.uses()) {
    const hlo::Opcode opcode = user->opcode();
    if (operand == 0 && (opcode == kDynamicUpdateSlice || opcode == kScatter)) continue;
    const bool takes_part = opcode == kSlice || opcode == kDynamicSlice || opcode == kGather;
    bytes += (operand == 0 && takes_part ? *user : array).shape().device_bytes();
    if (bytes >= array.shape().device_bytes()) return array.shape().device_bytes();
  }
  return bytes;
}

int64_t WrittenBytes(const Instruction& root) {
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
  if (hlo::IsControlFlow(instruction.opcode())) return work;
  work.shapes = Shapes(instruction);
  if (instruction.opcode() != kFusion) {
    work.bytes = instruction.shape().device_bytes();
    for (const Op operand : instruction.operands()) work.bytes += operand->shape().device_bytes();
    return work;
  }
  const hlo::Computation& fused = *instruction.callee();
  work.bytes = WrittenBytes(*fused.root());
  for (const Op parameter : fused.parameters()) work.bytes += TouchedBytes(*parameter);

  Ops members = fused.instructions();
  if (fused.root()->opcode() == kFusion) {
    for (const Op member : fused.root()->callee()->instructions()) members.push_back(member);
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
