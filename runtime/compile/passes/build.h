#pragma once

// Short ways for passes to add instructions. Each goes into its first operand's computation.

#include <absl/functional/function_ref.h>

#include <functional>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

using Op = hlo::Instruction*;
using Ops = std::vector<Op>;

hlo::Dims Sequence(int64_t count, int64_t first = 0);
int64_t Product(std::span<const int64_t> dims);
hlo::Dims InversePermutation(const hlo::Dims& permutation);
hlo::Dims MajorToMinor(const Shape& shape);
/// The row-major array that has the same bytes.
Shape AsStored(const Shape& shape);

Op Scalar(hlo::Computation& computation, ElementType type, double value);
Op ScalarBits(hlo::Computation& computation, ElementType type, uint64_t bits);
Op Filled(hlo::Computation& computation, const Shape& shape, double value);
/// `value` in the shape of `like`.
Op Like(Op like, double value);
Op Iota(hlo::Computation& computation, const Shape& shape, int64_t dim);

// These return their operand if they would change nothing.
Op Reshape(Op x, const hlo::Dims& dims);
Op Broadcast(Op x, const hlo::Dims& dims, const hlo::Dims& from = {});
Op Transpose(Op x, const hlo::Dims& permutation);
Op Slice(Op x, int64_t dim, int64_t start, int64_t limit);
Op Concatenate(const Ops& parts, int64_t dim);
/// Pads with zeros.
Op Pad(Op x, const std::vector<hlo::PaddingDim>& padding);
Op ConvertTo(Op x, ElementType type);
Op BitcastTo(Op x, ElementType type);

Op Unary(hlo::Opcode opcode, Op x);
/// A scalar is broadcast to the other's shape.
Op Binary(hlo::Opcode opcode, Op x, Op y);
Op Compare(hlo::Direction direction, Op x, Op y);
Op Where(Op condition, Op yes, Op no);

Op Element(Op tuple, int64_t index);
Op DynamicSlice(Op x, const Ops& starts, const hlo::Dims& sizes);
Op DynamicUpdate(Op x, Op update, const Ops& starts);
/// The elements of `x`, taken as flat, at `offsets`.
Op Take(Op x, Op offsets);
/// The elements of `x` along its last dimension in a stable order, and where each one was.
Ops SortedWithPositions(Op x, hlo::Direction direction);
/// A computation that applies `opcode` to two scalars.
hlo::Computation* Reducer(hlo::Module& module, hlo::Opcode opcode, ElementType type);
Op Reduce(hlo::Opcode opcode, Op x, Op initial, const hlo::Dims& dims);
/// Runs `body` on an s32 counter from 0 below `count`, while the state passes any `test`, and
/// returns the final state.
Ops CountedLoop(int64_t count, const Ops& state, absl::FunctionRef<Ops(Op, const Ops&)> body,
                const std::function<Op(const Ops&)>& test = nullptr);

/// A computation that IsScalarComputation, applied to each element of arrays of one size.
Op ApplyToArrays(const hlo::Computation& scalars, const Ops& arguments);
/// `value` with each leaf replaced by `change(leaf, number)`.
Op MapLeaves(Op value, absl::FunctionRef<Op(Op, int64_t)> change);
/// `value` with each leaf converted to the type that it has in `shape`.
Op ConvertLeaves(Op value, const Shape& shape);
/// `shape` with `change` applied to the type of each leaf.
Shape WithTypes(const Shape& shape, absl::FunctionRef<ElementType(ElementType)> change);
/// A clone whose converted operands and result have the changed types. It keeps its callees.
Op CloneWithTypes(Op instruction, absl::FunctionRef<ElementType(ElementType)> change);
/// Replaces `old`, also if it has a side effect, which `replacement` takes over.
void Replace(Op old, Op replacement);

}  // namespace chorus::compile
