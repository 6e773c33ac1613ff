#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/rules.h"
#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

constexpr int kMaxRounds = 8;

size_t Hash(const hlo::Instruction& instruction) {
  size_t hash = static_cast<size_t>(instruction.opcode()) * 31 + instruction.tuple_index();
  for (const Op operand : instruction.operands()) hash = hash * 1000003 + operand->id();
  for (int64_t dim : instruction.shape().dims()) hash = hash * 31 + dim;
  for (const hlo::SliceDim& dim : instruction.attributes().slice) hash = hash * 31 + dim.start;
  if (instruction.literal() != nullptr) {
    const auto bytes = instruction.literal()->bytes();
    hash += std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(bytes.data()), std::min<size_t>(bytes.size(), 256)});
  }
  return hash;
}

bool SameCallee(const hlo::Computation* a, const hlo::Computation* b) {
  return a == b || (SimpleReducer(*a) && SimpleReducer(*a) == SimpleReducer(*b));
}

bool Equivalent(const hlo::Instruction& a, const hlo::Instruction& b) {
  return a.opcode() == b.opcode() && a.operands() == b.operands() && a.shape() == b.shape() &&
         a.tuple_index() == b.tuple_index() && a.attributes() == b.attributes() &&
         std::ranges::equal(a.callees(), b.callees(), SameCallee) &&
         (a.opcode() != kConstant || (a.literal() && b.literal() && *a.literal() == *b.literal()));
}

// Applies the rules to each instruction after its operands, and to what the rules add.
class Simplifier {
 public:
  Simplifier(hlo::Computation& computation, bool applies_rules)
      : computation_(computation), applies_rules_(applies_rules) {}

  bool Run() {
    for (const Op instruction : computation_.PostOrder()) {
      if (!instruction->removed()) Visit(instruction);
    }
    computation_.RemoveDeadInstructions();
    return changed_;
  }

 private:
  void Visit(Op instruction) {
    if (instruction->uses().empty() && !instruction->is_root()) return;
    const int first_new = computation_.parent()->instruction_id_limit();
    if (const Op simpler = applies_rules_ ? ApplyRules(instruction) : nullptr) {
      changed_ = true;
      if (simpler->id() >= first_new) simpler->set_name(instruction->name());
      Replace(instruction, simpler);
      return VisitNew(simpler, first_new);
    }
    const hlo::Opcode opcode = instruction->opcode();
    if (opcode == kParameter || opcode == kCustomCall || opcode == kAfterAll ||
        hlo::IsControlFlow(opcode) || instruction->HasSideEffect()) {
      return;
    }
    Ops& alike = seen_[Hash(*instruction)];
    for (const Op earlier : alike) {
      if (earlier == instruction) return;
      if (!earlier->removed() && Equivalent(*earlier, *instruction)) {
        return Replace(instruction, earlier);
      }
    }
    alike.push_back(instruction);
  }

  void VisitNew(Op instruction, int first_new) {
    if (instruction->id() < first_new || instruction->removed()) return;
    for (int i = 0; i < instruction->operand_count(); ++i) {
      VisitNew(instruction->operand(i), first_new);
    }
    Visit(instruction);
  }

  hlo::Computation& computation_;
  const bool applies_rules_;
  std::unordered_map<size_t, Ops> seen_;
  bool changed_ = false;
};

}  // namespace

void MergeEqualInstructions(hlo::Computation& computation) { Simplifier(computation, false).Run(); }

void Simplify(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (int round = 0; round < kMaxRounds && Simplifier(*computation, true).Run(); ++round) {
    }
  }
  module.RemoveUnusedComputations();
}

}  // namespace chorus::compile
