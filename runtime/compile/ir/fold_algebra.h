#pragma once

#include <optional>
#include <vector>

#include "chorus/runtime/compile/ir/builder.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// The arithmetic of a fold, however its terms are shared among loops, lanes and threads.
///
/// A partial result has one value for each array of the fold, in a type that may be wider than the
/// array's. So has a term, except that the term of a product is its two factors.
class FoldAlgebra {
 public:
  explicit FoldAlgebra(const hlo::Instruction& fold);

  size_t arity() const { return types_.size(); }
  /// How many of the fold's first operands each give a value to a term.
  int term_size() const { return is_product() ? 2 : static_cast<int>(arity()); }
  bool is_product() const { return reducer_ == nullptr; }
  bool is_float_sum() const { return simple_ == hlo::Opcode::kAdd && IsFloat(types_[0]); }
  Type register_type(size_t array) const;

  /// An element of the fold's operand `operand`, as part of a term or of the initial value.
  Value Widen(Value element, size_t operand) const;
  /// The initial value. `scalar` gives the value of an operand of rank 0.
  Values Initial(Builder& builder, absl::FunctionRef<Value(const hlo::Instruction&)> scalar) const;
  /// A partial result that changes no total. The fold must be one that MayReorder.
  Values Neutral(const Values& initial) const;
  Values Accumulate(const Values& partial, const Values& term) const;
  Values Combine(const Values& earlier, const Values& later) const;
  /// The element of one array of the fold's result.
  Value Narrow(const Values& total, size_t array) const;

 private:
  const hlo::Instruction& fold_;
  const hlo::Computation* reducer_;
  std::optional<hlo::Opcode> simple_;
  std::vector<ElementType> types_;
};

}  // namespace chorus::compile
