#pragma once

// Which elements of its operands an element of an instruction's result depends on. Fusion reasons
// with these maps, and code generation follows them.

#include <vector>

#include "chorus/runtime/compile/index/affine.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// The sizes of the result, or of each of its arrays if it is a tuple.
const hlo::Dims& ResultDims(const hlo::Instruction& instruction);

/// Whether the instruction only moves the elements of one operand, to places that are known.
bool IsView(const hlo::Instruction& instruction);
/// Whether each result element combines many: reductions, dots and convolutions.
bool IsFold(const hlo::Instruction& instruction);
/// The sizes of the loops that a fold runs for one element, outermost first.
hlo::Dims FoldSizes(const hlo::Instruction& fold);
/// The last dimension of more than one element, along which elements are neighbours in memory.
int LastLongDim(const Shape& shape);
/// Whether the terms of one result of a reduce or a dot are neighbours in its largest operand.
bool FoldsNeighbours(const hlo::Instruction& fold);

struct OperandElement {
  Index index;
  /// Whether the element may not exist, as in padding. It does if `index` is within the operand
  /// and all of `remainders` are zero.
  bool partial = false;
  Index remainders;
};

/// The element of an operand that the result's element at `index` reads. `inner` is the position
/// in a fold's loops or, for operand 0 of a dynamic-slice or a gather and operand 1 of a
/// dynamic-update-slice, the clamped start in each dimension. It is empty for the rest, except
/// that for a gather's indices it holds the number of the component.
///
/// For a scatter, `index` is that of an update. For operand 0 of a select-and-scatter, the result
/// is the element at `index` itself, and for operand 1 it is a window that may hold that element.
OperandElement MapOperand(AtomPool& atoms, const hlo::Instruction& instruction, int operand,
                          const Index& index, const Index& inner = {});

/// The element at `offset` within the window at `position`.
OperandElement MapWindow(AtomPool& atoms, const std::vector<hlo::WindowDim>& window,
                         const Index& position, const Index& offset);

/// The size in each operand dimension of a gather's slices, or of a scatter's windows.
hlo::Dims IndexedWindowSizes(const hlo::Instruction& instruction);
/// How many of a scatter's updates may go to one element.
int64_t MostUpdatesPerElement(const hlo::Instruction& scatter);
/// The number of arrays that a scatter updates, which is also the number of its indices' operand.
inline int ScatterArity(const hlo::Instruction& scatter) { return scatter.operand_count() / 2; }

}  // namespace chorus::compile
