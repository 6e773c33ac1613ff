#include "chorus/runtime/compile/index/operand_map.h"

#include <algorithm>
#include <numeric>

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum hlo::Opcode;

bool Has(const Dims& dims, int64_t dim) { return std::ranges::count(dims, dim) > 0; }

// The position before dilation of `dilated`, which may fall between two elements.
void AppendUndilated(AtomPool& atoms, const Affine& dilated, int64_t dilation,
                     OperandElement& element) {
  element.index.push_back(atoms.Quotient(dilated, dilation));
  if (dilation > 1) element.remainders.push_back(atoms.Remainder(dilated, dilation));
}

Index MapDot(const Instruction& dot, int operand, const Index& index, const Index& inner) {
  const hlo::DotDims& dims = dot.attributes().dot;
  const Dims& batch = operand == 0 ? dims.lhs_batch : dims.rhs_batch;
  const Dims& contracting = operand == 0 ? dims.lhs_contracting : dims.rhs_contracting;
  Index result(dot.operand(operand)->shape().rank());
  for (size_t i = 0; i < batch.size(); ++i) result[batch[i]] = index[i];
  for (size_t i = 0; i < contracting.size(); ++i) result[contracting[i]] = inner[i];
  size_t next = operand == 0 ? batch.size() : dot.operand(0)->shape().rank() - contracting.size();
  for (size_t d = 0; d < result.size(); ++d) {
    if (!Has(batch, d) && !Has(contracting, d)) result[d] = index[next++];
  }
  return result;
}

// The loops run over the window, and then over the input features of a group.
OperandElement MapConvolution(AtomPool& atoms, const Instruction& convolution, int operand,
                              const Index& index, const Index& inner) {
  const hlo::ConvolutionDims& dims = convolution.attributes().convolution;
  const std::vector<hlo::WindowDim>& window = convolution.attributes().window;
  const Affine& feature = index[dims.output_feature];
  Index result(index.size());
  if (operand == 1) {
    for (size_t d = 0; d < window.size(); ++d) {
      result[dims.kernel_spatial[d]] =
          window[d].reversed ? Affine(window[d].size - 1) - inner[d] : inner[d];
    }
    result[dims.kernel_input_feature] = inner.back();
    result[dims.kernel_output_feature] = feature;
    return {result};
  }
  Index position;
  for (int64_t dim : dims.output_spatial) position.push_back(index[dim]);
  OperandElement element = MapWindow(atoms, window, position, inner);
  for (size_t d = 0; d < window.size(); ++d) result[dims.input_spatial[d]] = element.index[d];
  const auto group = [&](int64_t count) {
    const int64_t features = convolution.shape().dim(dims.output_feature);
    return count == 1 ? Affine(0) : atoms.Quotient(feature, features / count);
  };
  const int64_t group_size = convolution.operand(1)->shape().dim(dims.kernel_input_feature);
  result[dims.input_feature] = group(dims.feature_group_count) * group_size + inner.back();
  result[dims.input_batch] =
      group(dims.batch_group_count) * convolution.shape().dim(dims.output_batch) +
      index[dims.output_batch];
  element.index = std::move(result);
  return element;
}

// Gathers and scatters. `index` is in the gather's result or the scatter's updates.
Index MapIndexed(const Instruction& instruction, bool to_indices, const Index& index,
                 const Index& inner) {
  const hlo::IndexingDims& dims = instruction.attributes().indexing;
  const int indices = instruction.opcode() == kGather ? 1 : ScatterArity(instruction);
  Index in_indices;
  for (size_t d = 0; d < index.size(); ++d) {
    if (!Has(dims.window, d)) in_indices.push_back(index[d]);
  }
  if (dims.index_vector_dim < instruction.operand(indices)->shape().rank()) {
    in_indices.insert(in_indices.begin() + dims.index_vector_dim, to_indices ? inner[0] : 0);
  }
  if (to_indices) return in_indices;

  Index result = inner;
  for (size_t d = 0, next = 0; d < result.size(); ++d) {
    if (Has(dims.collapsed, d) || Has(dims.operand_batching, d)) continue;
    result[d] = result[d] + index[dims.window[next++]];
  }
  for (size_t i = 0; i < dims.operand_batching.size(); ++i) {
    result[dims.operand_batching[i]] = in_indices[dims.indices_batching[i]];
  }
  return result;
}

}  // namespace

const Dims& ResultDims(const Instruction& instruction) {
  const Shape& shape = instruction.shape();
  return shape.is_tuple() && !shape.elements().empty() ? shape.elements()[0].dims() : shape.dims();
}

bool IsView(const Instruction& instruction) {
  const hlo::Opcode opcode = instruction.opcode();
  return opcode == kBroadcast || opcode == kReshape || opcode == kTranspose || opcode == kSlice ||
         opcode == kReverse;
}

bool IsFold(const Instruction& instruction) {
  const hlo::Opcode opcode = instruction.opcode();
  return opcode == kReduce || opcode == kReduceWindow || opcode == kDot || opcode == kConvolution ||
         opcode == kSelectAndScatter;
}

Dims FoldSizes(const Instruction& fold) {
  const hlo::Attributes& attributes = fold.attributes();
  const Shape& input = fold.operand(0)->shape();
  Dims sizes;
  if (fold.opcode() == kReduce) {
    for (int d = 0; d < input.rank(); ++d) {
      if (Has(fold.dimensions(), d)) sizes.push_back(input.dim(d));
    }
  } else if (fold.opcode() == kDot) {
    for (int64_t dim : attributes.dot.lhs_contracting) sizes.push_back(input.dim(dim));
  } else if (fold.opcode() == kSelectAndScatter) {
    // The windows that can hold one element.
    for (const hlo::WindowDim& dim : attributes.window) {
      sizes.push_back(((dim.size - 1) * dim.window_dilation + dim.stride) / dim.stride);
    }
  } else {
    for (const hlo::WindowDim& dim : attributes.window) sizes.push_back(dim.size);
    if (fold.opcode() == kConvolution) {
      sizes.push_back(fold.operand(1)->shape().dim(attributes.convolution.kernel_input_feature));
    }
  }
  return sizes;
}

int LastLongDim(const Shape& shape) {
  int last = shape.rank() - 1;
  while (last > 0 && shape.dim(last) == 1) --last;
  return last;
}

bool FoldsNeighbours(const Instruction& fold) {
  if (fold.opcode() == kConvolution) return false;
  const bool second = fold.opcode() == kDot && fold.operand(1)->shape().element_count() >
                                                   fold.operand(0)->shape().element_count();
  const hlo::DotDims& dot = fold.attributes().dot;
  const Dims& folded = fold.opcode() == kReduce ? fold.dimensions()
                       : second                 ? dot.rhs_contracting
                                                : dot.lhs_contracting;
  return std::ranges::count(folded, LastLongDim(fold.operand(second ? 1 : 0)->shape())) > 0;
}

Dims IndexedWindowSizes(const Instruction& instruction) {
  if (instruction.opcode() != kScatter) return instruction.attributes().slice_sizes;
  const hlo::IndexingDims& dims = instruction.attributes().indexing;
  const Shape& updates = instruction.operands().back()->shape();
  Dims sizes(instruction.operand(0)->shape().rank(), 1);
  for (size_t d = 0, next = 0; d < sizes.size(); ++d) {
    if (Has(dims.collapsed, d) || Has(dims.operand_batching, d)) continue;
    sizes[d] = updates.dim(dims.window[next++]);
  }
  return sizes;
}

int64_t MostUpdatesPerElement(const Instruction& scatter) {
  const hlo::IndexingDims& dims = scatter.attributes().indexing;
  const Shape& indices = scatter.operand(ScatterArity(scatter))->shape();
  int64_t windows_per_batch = 1;
  for (int d = 0; d < indices.rank() && !dims.unique_indices; ++d) {
    if (d != dims.index_vector_dim && !Has(dims.indices_batching, d)) {
      windows_per_batch *= indices.dim(d);
    }
  }
  return windows_per_batch;
}

OperandElement MapWindow(AtomPool& atoms, const std::vector<hlo::WindowDim>& window,
                         const Index& position, const Index& offset) {
  OperandElement element{.partial = true};
  for (size_t d = 0; d < window.size(); ++d) {
    const hlo::WindowDim& dim = window[d];
    AppendUndilated(atoms,
                    position[d] * dim.stride + offset[d] * dim.window_dilation - dim.padding_low,
                    dim.base_dilation, element);
  }
  return element;
}

OperandElement MapOperand(AtomPool& atoms, const Instruction& instruction, int operand,
                          const Index& index, const Index& inner) {
  const hlo::Attributes& attributes = instruction.attributes();
  const Shape& input = instruction.operand(operand)->shape();
  if (input.is_array() && input.rank() == 0 && instruction.opcode() != kPad) return {};
  Index result = index;
  switch (instruction.opcode()) {
    case kBroadcast:
      result.assign(input.rank(), 0);
      for (int d = 0; d < input.rank(); ++d) {
        if (input.dim(d) != 1) result[d] = index[attributes.dimensions[d]];
      }
      break;
    case kReshape:
      return {atoms.Reshape(index, instruction.shape().dims(), input.dims())};
    case kTranspose:
      for (int d = 0; d < input.rank(); ++d) result[attributes.dimensions[d]] = index[d];
      break;
    case kSlice:
      for (int d = 0; d < input.rank(); ++d) {
        result[d] = index[d] * attributes.slice[d].stride + attributes.slice[d].start;
      }
      break;
    case kReverse:
      for (int64_t d : attributes.dimensions) result[d] = Affine(input.dim(d) - 1) - index[d];
      break;
    case kBitcastConvert:  // A last dimension holds the parts of the wider type.
      result.resize(input.rank(), inner.empty() ? 0 : inner[0]);
      break;
    case kConcatenate: {
      const int64_t dim = attributes.dimensions[0];
      int64_t start = 0;
      for (int i = 0; i < operand; ++i) start += instruction.operand(i)->shape().dim(dim);
      result[dim] = index[dim] - start;
      return {result, true};
    }
    case kPad: {
      OperandElement element{.partial = operand == 0};
      for (int d = 0; d < input.rank(); ++d) {
        const hlo::PaddingDim& dim = attributes.padding[d];
        AppendUndilated(atoms, index[d] - dim.low, dim.interior + 1, element);
      }
      return element;
    }
    case kDynamicSlice:
      for (int d = 0; d < input.rank(); ++d) result[d] = index[d] + inner[d];
      break;
    case kDynamicUpdateSlice:
      if (operand == 0) break;
      for (int d = 0; d < input.rank(); ++d) result[d] = index[d] - inner[d];
      return {result, true};
    case kGather:
      return {MapIndexed(instruction, operand == 1, index, inner)};
    case kScatter:
      if (operand > ScatterArity(instruction)) break;
      return {MapIndexed(instruction, operand == ScatterArity(instruction), index, inner)};
    case kReduce:
      result.clear();
      for (int d = 0, kept = 0, reduced = 0; d < input.rank(); ++d) {
        result.push_back(Has(attributes.dimensions, d) ? inner[reduced++] : index[kept++]);
      }
      break;
    case kReduceWindow:
      return MapWindow(atoms, attributes.window, index, inner);
    case kSelectAndScatter:
      if (operand == 0) break;
      for (int d = 0; d < input.rank(); ++d) {
        const hlo::WindowDim& dim = attributes.window[d];
        const int64_t earlier = (dim.size - 1) * dim.window_dilation / dim.stride;
        result[d] = atoms.Quotient(index[d] + dim.padding_low, dim.stride) - earlier + inner[d];
      }
      return {result, true};
    case kDot:
      return {MapDot(instruction, operand, index, inner)};
    case kConvolution:
      return MapConvolution(atoms, instruction, operand, index, inner);
    default:
      break;
  }
  return {result};
}

}  // namespace chorus::compile
