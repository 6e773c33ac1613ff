#include "chorus/runtime/plan/timeline.h"

#include <algorithm>
#include <bit>

namespace chorus::plan {
namespace {

using hlo::Instruction;
using hlo::Opcode;

// For each instruction, the index from which on every step depends on it. Whatever starts there
// starts after the instruction has ended, in any order.
std::vector<int> SettlingPoints(const std::vector<Instruction*>& order) {
  const int count = static_cast<int>(order.size());
  std::vector<int> settled(count, count);
  constexpr int kMaxForQuadraticWork = 50'000;
  if (count > kMaxForQuadraticWork) return settled;
  std::vector<uint64_t> ancestors(count);  // Among 64 instructions at a time.
  for (int base = 0; base < count; base += 64) {
    for (int i = base; i < count; ++i) {
      ancestors[i] = i < base + 64 ? uint64_t{1} << (i - base) : 0;
      for (const auto* edges : {&order[i]->operands(), &order[i]->control_predecessors()}) {
        for (const Instruction* before : *edges) {
          if (before->index() >= base) ancestors[i] |= ancestors[before->index()];
        }
      }
    }
    for (int i = base; i < std::min(count, base + 64); ++i) settled[i] = i + 1;
    uint64_t open = ~uint64_t{0};
    for (int i = count - 1; i > base && open != 0; --i) {
      if (IsFree(*order[i])) continue;
      for (uint64_t unrelated = open & ~ancestors[i]; unrelated != 0; unrelated &= unrelated - 1) {
        const int index = base + std::countr_zero(unrelated);
        if (index < i) settled[index] = i + 1;
      }
      open &= ancestors[i];
    }
  }
  return settled;
}

}  // namespace

Timeline::Timeline(hlo::Module& module, const CallingConventions& conventions,
                   const Options& options)
    : conventions_(conventions), options_(options), steps_{nullptr} {
  Lay(*module.entry());
  steps_.push_back(nullptr);
}

void Timeline::Link(int a, int b) {
  if (a != kNoValue && b != kNoValue) links_.emplace_back(a, b);
}

// The step before writes the parameters, and the step after reads the root.
const Timeline::Scope& Timeline::Lay(hlo::Computation& computation) {
  const Scope& scope = scopes_.emplace_back(
      Scope{conventions_.FlowOf(computation), static_cast<int>(lives_.size())});
  const Dataflow& flow = scope.flow;
  const size_t count = flow.order().size();
  const int opening = now();
  lives_.resize(lives_.size() + flow.values().size());

  // By instruction, with one more for the end: its first step, and the first life inside it.
  std::vector<int> first_step(count + 1), first_inner(count + 1);
  for (size_t i = 0; i <= count; ++i) {
    first_step[i] = now() + 1;
    first_inner[i] = static_cast<int>(lives_.size());
    if (i == count || IsFree(*flow.order()[i])) continue;
    const Instruction& step = *steps_.emplace_back(flow.order()[i]);
    if (IsControlFlow(step.opcode())) {
      LayCallees(step, scope);
    } else if (const int64_t bytes = options_.scratch_bytes(step); bytes > 0) {
      lives_.push_back({&step, -1, bytes, 2 * now(), 2 * now() + 2});
    }
  }

  // Until when a step may still be running, where that is later than its place.
  std::vector<int> lingers(count);
  if (options_.ordering(computation) == Ordering::kDependencies) {
    const std::vector<int> settled = SettlingPoints(flow.order());
    for (size_t i = 0; i < count; ++i) {
      if (first_step[settled[i]] == first_step[i + 1]) continue;
      lingers[i] = 2 * first_step[settled[i]];
      for (int inner = first_inner[i]; inner < first_inner[i + 1]; ++inner) {
        lives_[inner].end = std::max(lives_[inner].end, lingers[i]);
      }
    }
  }

  for (int id = 0; id < std::ssize(flow.values()); ++id) {
    const Value& value = flow.value(id);
    const int index = value.origin->index();
    const bool given = IsFree(*value.origin);
    const int start = 2 * (given ? opening : first_step[index + 1] - 1) + 1;
    int end = std::max(start + 1, given ? 0 : lingers[index]);
    for (const int reader : value.readers) {
      end = std::max({end, 2 * first_step[reader] + 1, lingers[reader]});
    }
    if (value.in_root) end = 2 * first_step[count] + 1;
    lives_[scope.first + id] = {value.origin,
                                value.leaf,
                                value.size,
                                start,
                                end,
                                options_.color(*value.origin, value.leaf),
                                value.is_constant()};
    Link(scope.first + id, scope.LifeOf(value.previous));
  }
  return scope;
}

void Timeline::LayCallees(const Instruction& step, const Scope& caller) {
  for (int index = 0; index < std::ssize(step.callees()); ++index) {
    const Scope& callee = Lay(*step.callee(index));
    steps_.push_back(&step);
    const bool is_condition = step.opcode() == Opcode::kWhile && index == 0;
    std::span<Instruction* const> arguments = step.operands();
    if (step.opcode() == Opcode::kConditional) arguments = arguments.subspan(index + 1, 1);
    const int* parameter = callee.flow.parameter_values().data();
    for (const Instruction* argument : arguments) {
      for (const int value : caller.flow.ValuesOf(*argument)) {
        const int life = callee.LifeOf(*parameter++);
        Link(caller.LifeOf(value), life);
        // The whole state of a loop outlives its condition.
        if (is_condition && life != kNoValue) lives_[life].end = 2 * now() + 1;
      }
    }
    if (is_condition) continue;
    for (size_t leaf = 0; leaf < callee.flow.root_values().size(); ++leaf) {
      Link(caller.LifeOf(caller.flow.ValuesOf(step)[leaf]),
           callee.LifeOf(callee.flow.root_values()[leaf]));
    }
  }
}

}  // namespace chorus::plan
