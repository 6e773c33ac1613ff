#include <algorithm>

#include "chorus/runtime/hlo/attribute_text.h"
#include "chorus/runtime/hlo/shape_check.h"

namespace chorus::hlo {
namespace {

using enum Opcode;

absl::Status CheckBitcastConvert(const Instruction& it, const Shape& from) {
  const int from_bits = BitWidth(from.type()), to_bits = BitWidth(it.shape().type());
  Dims dims = from.dims();
  if (from_bits > to_bits) dims.push_back(from_bits / to_bits);
  if (from_bits < to_bits) {
    CHORUS_REQUIRE(!dims.empty() && dims.back() == to_bits / from_bits, "the last dimension of ",
                   from.ToString(), " should be ", to_bits / from_bits);
    dims.pop_back();
  }
  return ExpectResult(it, Shape(it.shape().type(), dims));
}

absl::Status CheckBroadcast(const Instruction& it, const Shape& from) {
  CHORUS_RETURN_IF_ERROR(ExpectCount("dimensions", it.dimensions().size(), from.rank()));
  CHORUS_RETURN_IF_ERROR(ExpectDims("dimensions", it.dimensions(), it.shape().rank()));
  Dims dims = it.shape().dims();
  for (int d = 0; d < from.rank(); ++d) dims[it.dimensions()[d]] = from.dim(d);
  return ExpectResult(it, Shape(from.type(), dims));
}

absl::Status CheckConcatenate(const Instruction& it, const Shape& first) {
  CHORUS_RETURN_IF_ERROR(ExpectOneDim(it, first.rank()));
  const int64_t axis = it.dimensions()[0];
  Dims dims = first.dims();
  Wide total = 0;
  for (int i = 0; i < it.operand_count(); ++i) {
    const Shape& part = it.operand(i)->shape();
    if (part.rank() == first.rank()) dims[axis] = part.dim(axis);
    CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, Shape(first.type(), dims)));
    total += dims[axis];
  }
  dims[axis] = Narrow(total);
  return ExpectResult(it, Shape(first.type(), dims));
}

// The operands from `first` on are scalar integers of one type, one per dimension.
absl::Status ExpectIndices(const Instruction& it, int first, int rank) {
  CHORUS_RETURN_IF_ERROR(ExpectCount("indices", it.operand_count() - first, rank));
  for (int i = first; i < it.operand_count(); ++i) {
    const ElementType type = it.operand(first)->shape().type();
    CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, Shape(IsInteger(type) ? type : ElementType::kS32)));
  }
  return absl::OkStatus();
}

absl::Status ExpectFits(const Dims& sizes, const Shape& array) {
  const auto fits = [](int64_t size, int64_t bound) { return size >= 0 && size <= bound; };
  CHORUS_REQUIRE(std::ranges::equal(sizes, array.dims(), fits), "a slice of ", Braced(sizes),
                 " does not fit in ", array.ToString());
  return absl::OkStatus();
}

absl::Status CheckPad(const Instruction& it, const Shape& from) {
  const std::vector<PaddingDim>& padding = it.attributes().padding;
  CHORUS_RETURN_IF_ERROR(ExpectOperand(it, 1, Shape(from.type())));
  CHORUS_RETURN_IF_ERROR(ExpectCount("padded dimensions", padding.size(), from.rank()));
  Dims dims = from.dims();
  for (int d = 0; d < from.rank(); ++d) {
    const auto [low, high, interior] = padding[d];
    const Wide spread = dims[d] + Wide{std::max<int64_t>(dims[d] - 1, 0)} * interior;
    dims[d] = Narrow(spread + low + high);
    CHORUS_REQUIRE(interior >= 0 && dims[d] >= 0 && spread <= Shape::kMaxBytes &&
                       std::max({low, high, interior}) <= Shape::kMaxBytes &&
                       std::min(low, high) >= -Shape::kMaxBytes,
                   "the padding of dimension ", d, " is out of range");
  }
  return ExpectResult(it, Shape(from.type(), dims));
}

absl::Status CheckSlice(const Instruction& it, const Shape& from) {
  const std::vector<SliceDim>& slice = it.attributes().slice;
  CHORUS_RETURN_IF_ERROR(ExpectCount("sliced dimensions", slice.size(), from.rank()));
  Dims dims;
  for (int d = 0; d < from.rank(); ++d) {
    const auto [start, limit, stride] = slice[d];
    CHORUS_REQUIRE(0 <= start && start <= limit && limit <= from.dim(d) && stride >= 1 &&
                       stride <= Shape::kMaxBytes,
                   "[", start, ":", limit, ":", stride, "] is not within dimension ", d, " of ",
                   from.ToString());
    dims.push_back(start == limit ? 0 : (limit - start - 1) / stride + 1);
  }
  return ExpectResult(it, Shape(from.type(), dims));
}

// What gather and scatter have in common. Gives the sizes of the indices' batch dimensions.
absl::StatusOr<Dims> CheckIndexing(const IndexingDims& dims, const Shape& operand,
                                   const Shape& indices) {
  const int64_t vector_dim = dims.index_vector_dim;
  CHORUS_REQUIRE(IsInteger(indices.type()), "its indices are ", indices.ToString(),
                 ", not integers");
  CHORUS_REQUIRE(vector_dim >= 0 && vector_dim <= indices.rank(), "index_vector_dim ", vector_dim,
                 " is out of range for ", indices.ToString());
  CHORUS_RETURN_IF_ERROR(ExpectCount("indexed dimensions", dims.index_map.size(),
                                     vector_dim == indices.rank() ? 1 : indices.dim(vector_dim)));
  CHORUS_RETURN_IF_ERROR(ExpectDims("the indexed and batching dimensions",
                                    Concatenated(dims.index_map, dims.operand_batching),
                                    operand.rank()));
  const Dims absent = Concatenated(dims.collapsed, dims.operand_batching);
  CHORUS_RETURN_IF_ERROR(
      ExpectDims("the collapsed and batching dimensions", absent, operand.rank()));
  CHORUS_RETURN_IF_ERROR(
      ExpectCount("window dimensions", dims.window.size(), operand.rank() - std::ssize(absent)));
  CHORUS_RETURN_IF_ERROR(
      ExpectDims("the indices' batching dimensions", dims.indices_batching, indices.rank()));
  CHORUS_RETURN_IF_ERROR(ExpectCount("batching dimensions of the indices",
                                     dims.indices_batching.size(),
                                     std::ssize(dims.operand_batching)));
  for (size_t i = 0; i < dims.indices_batching.size(); ++i) {
    CHORUS_REQUIRE(
        dims.indices_batching[i] != vector_dim &&
            indices.dim(dims.indices_batching[i]) == operand.dim(dims.operand_batching[i]),
        "the batching dimensions of ", operand.ToString(), " and ", indices.ToString(),
        " do not match");
  }
  Dims batch = SizesWithout(indices, {vector_dim});
  CHORUS_RETURN_IF_ERROR(ExpectDims("the window dimensions", dims.window,
                                    std::ssize(batch) + std::ssize(dims.window)));
  CHORUS_REQUIRE(std::ranges::is_sorted(dims.window), "the window dimensions must be in order");
  return batch;
}

// `batch` with the `window` sizes inserted at the window dimensions.
Dims Interleaved(Dims batch, const IndexingDims& dims, const Dims& window) {
  for (size_t i = 0; i < window.size(); ++i)
    batch.insert(batch.begin() + dims.window[i], window[i]);
  return batch;
}

absl::Status CheckGather(const Instruction& it, const Shape& from) {
  const IndexingDims& dims = it.attributes().indexing;
  const Dims& sizes = it.attributes().slice_sizes;
  CHORUS_ASSIGN_OR_RETURN(const Dims batch, CheckIndexing(dims, from, it.operand(1)->shape()));
  CHORUS_RETURN_IF_ERROR(ExpectFits(sizes, from));
  const Dims absent = Concatenated(dims.collapsed, dims.operand_batching);
  for (const int64_t d : absent) {
    CHORUS_REQUIRE(sizes[d] <= 1, "dimension ", d, " is collapsed, so its slice size should be 1");
  }
  const Dims window = SizesWithout(Shape(from.type(), sizes), absent);
  return ExpectResult(it, Shape(from.type(), Interleaved(batch, dims, window)));
}

absl::Status CheckScatter(const Instruction& it, const Shape& first) {
  CHORUS_REQUIRE(it.operand_count() % 2 == 1, "it needs arrays, indices and an update per array");
  const int count = it.operand_count() / 2;
  const IndexingDims& dims = it.attributes().indexing;
  CHORUS_ASSIGN_OR_RETURN(const Dims batch, CheckIndexing(dims, first, it.operand(count)->shape()));
  const Shape& update = it.operand(count + 1)->shape();
  Dims window = SizesWithout(first, Concatenated(dims.collapsed, dims.operand_batching));
  for (size_t i = 0; i < window.size() && dims.window[i] < update.rank(); ++i) {
    window[i] = std::min(window[i], update.dim(dims.window[i]));
  }
  const Dims update_dims = Interleaved(batch, dims, window);
  for (int i = 0; i < count; ++i) {
    const ElementType type = it.operand(i)->shape().type();
    CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, Shape(type, first.dims())));
    CHORUS_RETURN_IF_ERROR(ExpectOperand(it, count + 1 + i, Shape(type, update_dims)));
  }
  const auto arrays = std::span(it.operands()).first(count);
  CHORUS_RETURN_IF_ERROR(ExpectCombiner(*it.callee(), arrays));
  return ExpectResult(it, OneEach(arrays, first.dims()));
}

}  // namespace

absl::Status CheckMovement(const Instruction& it) {
  const Shape& from = it.operand(0)->shape();
  const Shape& shape = it.shape();
  if (it.opcode() == kScatter) return CheckScatter(it, from);
  CHORUS_REQUIRE(shape.is_array(), "its shape is ", shape.ToString(), ", not an array");
  switch (it.opcode()) {
    case kBitcast:
      CHORUS_REQUIRE(shape.device_bytes() == from.device_bytes(), from.ToString(), " and ",
                     shape.ToString(), " differ in size");
      return absl::OkStatus();
    case kBitcastConvert:
      return CheckBitcastConvert(it, from);
    case kBroadcast:
      return CheckBroadcast(it, from);
    case kConcatenate:
      return CheckConcatenate(it, from);
    case kDynamicReshape:
      CHORUS_RETURN_IF_ERROR(ExpectIndices(it, 1, shape.rank()));
      [[fallthrough]];
    case kReshape:
      CHORUS_REQUIRE(shape.type() == from.type() && shape.element_count() == from.element_count(),
                     from.ToString(), " cannot be reshaped to ", shape.ToString());
      return absl::OkStatus();
    case kDynamicSlice:
      CHORUS_RETURN_IF_ERROR(ExpectIndices(it, 1, from.rank()));
      CHORUS_RETURN_IF_ERROR(ExpectFits(it.attributes().slice_sizes, from));
      return ExpectResult(it, Shape(from.type(), it.attributes().slice_sizes));
    case kDynamicUpdateSlice: {
      const Dims& sizes = it.operand(1)->shape().dims();
      CHORUS_RETURN_IF_ERROR(ExpectIndices(it, 2, from.rank()));
      CHORUS_RETURN_IF_ERROR(ExpectFits(sizes, from));
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, 1, Shape(from.type(), sizes)));
      return ExpectResult(it, from);
    }
    case kGather:
      return CheckGather(it, from);
    case kGetDimensionSize:
      CHORUS_RETURN_IF_ERROR(ExpectOneDim(it, from.rank()));
      return ExpectResult(it, Shape(ElementType::kS32));
    case kSetDimensionSize:
      CHORUS_RETURN_IF_ERROR(ExpectOneDim(it, from.rank()));
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, 1, Shape(ElementType::kS32)));
      return ExpectResult(it, from);
    case kPad:
      return CheckPad(it, from);
    case kReverse:
      CHORUS_RETURN_IF_ERROR(ExpectDims("dimensions", it.dimensions(), from.rank()));
      return ExpectResult(it, from);
    case kSlice:
      return CheckSlice(it, from);
    case kTranspose: {
      CHORUS_RETURN_IF_ERROR(ExpectCount("dimensions", it.dimensions().size(), from.rank()));
      CHORUS_RETURN_IF_ERROR(ExpectDims("dimensions", it.dimensions(), from.rank()));
      Dims dims;
      for (const int64_t d : it.dimensions()) dims.push_back(from.dim(d));
      return ExpectResult(it, Shape(from.type(), dims));
    }
    default:
      return Internal("it has no rule");
  }
}

}  // namespace chorus::hlo
