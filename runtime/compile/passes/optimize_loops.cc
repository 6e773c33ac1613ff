#include <algorithm>
#include <unordered_map>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/fusion.h"
#include "chorus/runtime/compile/passes/loop_counter.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/stack_updates.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using enum hlo::Opcode;

constexpr int64_t kMaxUnrolledTrips = 8, kMaxUnrolledInstructions = 1000;

// Unrolling pays when the iterations can then fuse into one kernel.
bool ShouldUnroll(Op loop, int64_t trips) {
  const Computation& body = *loop->while_body();
  if (trips <= 1) return true;
  return trips <= kMaxUnrolledTrips &&
         trips * body.instruction_count() <= kMaxUnrolledInstructions &&
         std::ranges::all_of(body.instructions(), [](Op instruction) {
           const hlo::Opcode opcode = instruction->opcode();
           return hlo::IsElementwise(opcode) || IsView(*instruction) || opcode == kConstant ||
                  opcode == kParameter || opcode == kTuple || opcode == kGetTupleElement ||
                  opcode == kIota || opcode == kDynamicSlice;
         });
}

void Unroll(Op loop, int64_t trips) {
  Op state = loop->operand(0);
  for (int64_t i = 0; i < trips; ++i)
    state = loop->parent()->Inline(*loop->while_body(), {&state, 1});
  Replace(loop, state);
}

bool OnlyElementsAreUsed(Op tuple) {
  return !tuple->is_root() && std::ranges::all_of(tuple->uses(), [](const hlo::Use& use) {
    return use.user->opcode() == kGetTupleElement;
  });
}

// A loop whose state is built by tuples and read by get-tuple-elements only.
class LoopEditor {
 public:
  explicit LoopEditor(Op loop)
      : loop_(loop),
        body_(*loop->while_body()),
        condition_(*loop->while_condition()),
        initial_(loop->operand(0)->operands()),
        next_(body_.root()->operands()),
        size_(initial_.size()) {}

  static bool Accepts(Op loop) {
    return loop->operand(0)->opcode() == kTuple && loop->while_body()->root()->opcode() == kTuple &&
           OnlyElementsAreUsed(loop) && OnlyElementsAreUsed(loop->while_body()->parameter(0)) &&
           OnlyElementsAreUsed(loop->while_condition()->parameter(0));
  }

  bool Run() {
    ForwardInvariants();
    Hoist();
    const std::vector<bool> live = LiveElements();
    if (!changed_ && std::ranges::count(live, false) == 0) return false;
    Rebuild(live);
    return true;
  }

 private:
  bool IsInvariant(size_t i) const {
    return IsElementOf(*next_[i], *body_.parameter(0), static_cast<int64_t>(i));
  }

  static bool IsFreeToRepeat(Op x) {
    return x->opcode() == kIota || (x->opcode() == kConstant && x->shape().rank() == 0) ||
           (x->opcode() == kBroadcast && IsFreeToRepeat(x->operand(0)));
  }

  static Op Repeat(Op x, Computation& where) {
    Ops operands;
    for (const Op operand : x->operands()) operands.push_back(Repeat(operand, where));
    return where.AddClone(*x, operands);
  }

  // Users after the loop take an invariant from before it, and constants move inside.
  void ForwardInvariants() {
    std::vector<bool> invariant;
    for (size_t i = 0; i < size_; ++i) invariant.push_back(IsInvariant(i));
    for (const Op user : loop_->users()) {
      const size_t i = user->tuple_index();
      if (!invariant[i] || !initial_[i]->shape().is_array()) continue;
      Replace(user, initial_[i]);
      changed_ = true;
    }
    for (Computation* inside : {&body_, &condition_}) {
      for (const Op user : inside->parameter(0)->users()) {
        const size_t i = user->tuple_index();
        if (!invariant[i] || !IsFreeToRepeat(initial_[i])) continue;
        Replace(user, Repeat(initial_[i], *inside));
        changed_ = true;
      }
    }
    next_ = body_.root()->operands();
  }

  // Computes before the loop what is the same in every iteration, unless it is larger than the
  // arrays that it is made from.
  void Hoist() {
    std::unordered_map<Op, int64_t> source_bytes;
    Ops hoisted;
    for (const Op x : body_.PostOrder()) {
      if (x->opcode() == kGetTupleElement && x->operand(0) == body_.parameter(0)) {
        if (IsInvariant(x->tuple_index())) source_bytes[x] = x->shape().device_bytes();
        continue;
      }
      if (!IsFusible(*x) || !x->shape().is_array() || x->opcode() == kGetTupleElement) continue;
      int64_t bytes = 0;
      bool invariant = true;
      for (const Op operand : x->operands()) {
        const auto found = source_bytes.find(operand);
        invariant &= found != source_bytes.end();
        if (invariant) bytes = std::min(bytes + found->second, Shape::kMaxBytes);
      }
      if (!invariant) continue;
      const bool is_free = IsView(*x) || x->operands().empty();
      if (!is_free && bytes > 0 && x->shape().device_bytes() > std::max<int64_t>(bytes, 4096))
        continue;
      source_bytes[x] = is_free || bytes == 0 ? bytes : x->shape().device_bytes();
      if (!is_free && bytes > 0) hoisted.push_back(x);
    }
    if (hoisted.empty()) return;
    std::unordered_map<Op, Op> outside;
    for (const Op x : body_.PostOrder()) {
      if (!source_bytes.contains(x)) continue;
      Ops operands;
      for (const Op operand : x->operands()) operands.push_back(outside[operand]);
      outside[x] = x->opcode() == kGetTupleElement ? initial_[x->tuple_index()]
                                                   : loop_->parent()->AddClone(*x, operands);
    }
    for (const Op x : hoisted) {
      initial_.push_back(outside[x]);
      added_.push_back(x);
      next_.push_back(nullptr);
    }
  }

  // What the result, the condition or a side effect needs.
  std::vector<bool> LiveElements() {
    std::vector<bool> live(initial_.size());
    std::unordered_map<Op, size_t> added_at;
    for (size_t k = 0; k < added_.size(); ++k) added_at[added_[k]] = size_ + k;
    std::unordered_map<Op, bool> seen;
    Ops pending;
    const auto keep = [&](size_t i) {
      live[i] = true;
      if (i < size_) pending.push_back(next_[i]);
    };
    for (const Op tuple : {loop_, condition_.parameter(0)}) {
      for (const Op user : tuple->users()) keep(user->tuple_index());
    }
    for (const Op x : body_.instructions()) {
      if (x->HasSideEffect()) pending.push_back(x);
    }
    while (!pending.empty()) {
      const Op x = pending.back();
      pending.pop_back();
      if (std::exchange(seen[x], true)) continue;
      if (added_at.contains(x)) {
        keep(added_at[x]);
      } else if (x->opcode() == kGetTupleElement && x->operand(0) == body_.parameter(0)) {
        keep(x->tuple_index());
      } else {
        pending.insert(pending.end(), x->operands().begin(), x->operands().end());
      }
    }
    return live;
  }

  void Rebuild(const std::vector<bool>& live) {
    std::vector<int64_t> position(live.size());
    Ops kept;
    for (size_t i = 0; i < live.size(); ++i) {
      position[i] = std::ssize(kept);
      if (live[i]) kept.push_back(initial_[i]);
    }
    loop_->SetOperand(0, loop_->parent()->AddTuple(kept));
    const auto renumber = [&](Op tuple) {
      tuple->set_shape(loop_->operand(0)->shape());
      for (const Op user : tuple->users()) {
        const size_t i = user->tuple_index();
        if (live[i]) Replace(user, Element(tuple, position[i]));
      }
    };
    // The new root is made first, so that replacements reach its operands.
    Ops next;
    for (size_t i = 0; i < live.size(); ++i) {
      if (live[i]) next.push_back(i < size_ ? next_[i] : added_[i - size_]);
    }
    body_.set_root(body_.AddTuple(next));
    for (const Op tuple : {loop_, condition_.parameter(0), body_.parameter(0)}) renumber(tuple);
    for (size_t i = size_; i < live.size(); ++i) {
      if (live[i]) Replace(added_[i - size_], Element(body_.parameter(0), position[i]));
    }
    body_.RemoveDeadInstructions();
  }

  Op loop_;
  Computation &body_, &condition_;
  Ops initial_, next_;
  size_t size_;
  /// The body's instructions that the elements from size_ on stand for.
  Ops added_;

  bool changed_ = false;
};

}  // namespace

bool OptimizeLoops(hlo::Module& module) {
  bool changed = false;
  for (Computation* computation : GlobalComputations(module)) {
    for (const Op loop : computation->PostOrder()) {
      if (loop->opcode() != kWhile) continue;
      const std::optional<LoopCounter> counter = CounterOf(*loop);
      if (counter && ShouldUnroll(loop, counter->trips)) {
        Unroll(loop, counter->trips);
        changed = true;
      } else if (LoopEditor::Accepts(loop)) {
        changed |= counter && UpdateStacksInPlace(loop, *counter);
        changed |= LoopEditor(loop).Run();
      }
    }
  }
  return changed;
}

}  // namespace chorus::compile
