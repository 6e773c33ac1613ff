#pragma once

// The value of any element of any instruction in a fusion. This defines data movement and folds
// for every platform; a back end only chooses which elements to ask for, and stores them.

#include <functional>
#include <map>
#include <tuple>

#include "chorus/runtime/compile/index/loop_plan.h"
#include "chorus/runtime/compile/ir/addressing.h"

namespace chorus::compile {

class FoldAlgebra;

class Emitter {
 public:
  /// `parameters` point to the fusion's operands.
  Emitter(Builder& builder, Values parameters, LoopPlan plan = {});

  Addressing& addressing() { return addressing_; }

  Value Evaluate(const hlo::Instruction& instruction, const Place& place);
  /// The element at a row-major position.
  Value EvaluateAt(const hlo::Instruction& array, const Affine& position) {
    return Evaluate(array, {addressing_.atoms().Delinearize(position, array.shape().dims())});
  }
  /// One value for each array of a variadic reduction.
  Values EvaluateAll(const hlo::Instruction& instruction, const Place& place);
  /// Sets a function that sees each array element as it is first computed.
  void Observe(std::function<void(const hlo::Instruction&, const Place&, Value)> observer) {
    observer_ = std::move(observer);
  }

  /// From now on `value` stands for any element of `instruction`. It is for a back end that has
  /// computed the one element that will be asked for in a way of its own.
  void Substitute(const hlo::Instruction& instruction, Value value) {
    substitutes_[&instruction] = value;
  }

  /// The elements at `place`, as a rank-1 array of bytes, of an array of packed elements.
  Value PackedBytes(const hlo::Instruction& instruction, const Place& place);
  /// The clamped starts of a dynamic-slice or dynamic-update-slice.
  Index Starts(const hlo::Instruction& instruction);
  /// Where in its operand the update of a scatter at `place` goes, if its window is in bounds.
  Addressing::Guarded ScatterTarget(const hlo::Instruction& scatter, const Place& place);

  using LoopBody = absl::FunctionRef<Values(const Place&, const Values& state)>;
  /// Visits the elements of an array of `sizes` as part of `parent`, threading `state` through.
  Values ForEach(const hlo::Dims& sizes, const LoopNest& nest, Scope* parent, const Values& state,
                 LoopBody body);
  /// Makes shared loops run only the part number `part` of `parts`.
  void Share(Value part, Value parts) { part_ = part, parts_ = parts; }

 private:
  // What one step of a fold contributes: nothing if `values` is empty or `exists` is false.
  struct Contribution {
    Values values;
    Value exists;
  };

  Values Compute(const hlo::Instruction& instruction, const Place& place);
  Value Staged(const hlo::Instruction& instruction, const Place& place, int lanes);
  Values ComputeAndObserve(const hlo::Instruction& instruction, const Place& place);
  Contribution Operand(const hlo::Instruction& user, int operand, const Place& place,
                       const Index& inner = {});
  Value OperandOr(const hlo::Instruction& user, int operand, const Place& place, Value otherwise,
                  const Index& inner = {});
  Value BitcastConvert(const hlo::Instruction& instruction, const Place& place);
  Value Gather(const hlo::Instruction& gather, const Place& place);
  Affine ClampedStart(Value start, ElementType type, int64_t limit, Value* was_inside = nullptr);
  // If `sums`, the state is one float that `body` adds a term to, and the loops are SumLoops.
  Values Nest(std::span<const int64_t> sizes, std::span<const PlannedLoop> nest, Scope* parent,
              const Place& outer, const Values& state, LoopBody body, bool sums);

  // In folds.cc.
  Values Fold(const hlo::Instruction& fold, const Place& place,
              absl::FunctionRef<Contribution(const FoldAlgebra&, const Place& inner)> term);
  Values ReduceOrContract(const hlo::Instruction& fold, const Place& place);
  Value SelectAndScatter(const hlo::Instruction& instruction, const Place& place);
  Value IsSelected(const hlo::Instruction& instruction, const Place& place, const Place& window);

  Builder& builder_;
  Addressing addressing_;
  Values parameters_;
  LoopPlan plan_;
  Value part_, parts_;
  std::function<void(const hlo::Instruction&, const Place&, Value)> observer_;
  std::map<std::tuple<int, LLVMValueRef, Index>, Values> values_;
  std::map<std::pair<int, Index>, Value> rows_;
  std::map<const hlo::Instruction*, Value> substitutes_;
};

}  // namespace chorus::compile
