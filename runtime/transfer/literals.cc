#include "chorus/runtime/transfer/literals.h"

#include <algorithm>

#include "chorus/runtime/core/element_check.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/strided_copy.h"

namespace chorus {
namespace {

// Whether a value of the static shape `actual` can be held as `bounded`.
bool FitsWithin(const Shape& actual, const Shape& bounded) {
  if (!bounded.is_dynamic()) return actual.Compatible(bounded);
  if (actual.type() != bounded.type() || actual.rank() != bounded.rank()) return false;
  for (int i = 0; i < actual.rank(); ++i) {
    if (bounded.is_dynamic_dim(i) ? actual.dim(i) > bounded.dim(i)
                                  : actual.dim(i) != bounded.dim(i))
      return false;
  }
  return std::equal(actual.elements().begin(), actual.elements().end(), bounded.elements().begin(),
                    bounded.elements().end(), FitsWithin);
}

absl::Status CheckLeaves(const Literal& value) {
  for (const Literal& element : value.elements()) CHORUS_RETURN_IF_ERROR(CheckLeaves(element));
  return CheckElements(value.shape().type(), value.bytes());
}

}  // namespace

absl::StatusOr<Shape> DeviceShapeFor(const Literal& value, const std::optional<Shape>& requested) {
  CHORUS_RETURN_IF_ERROR(value.Validate());
  const Shape& shape = requested ? *requested : value.shape();
  CHORUS_RETURN_IF_ERROR(shape.Validate());
  if (!FitsWithin(value.shape(), shape)) {
    return InvalidArgument("a literal of shape ", value.shape().ToString(), " does not fit ",
                           shape.ToString());
  }
  CHORUS_RETURN_IF_ERROR(CheckLeaves(value));
  return shape.WithoutLayout();
}

bool IsPlain(const Shape& shape) {
  return shape.is_tuple() ? std::ranges::all_of(shape.elements(), IsPlain)
                          : !shape.is_dynamic() && !IsSubByte(shape.type());
}

bool Aligned(const HostBuffer& buffer) {
  return reinterpret_cast<uintptr_t>(buffer.data()) % HostBuffer::kAlignment == 0;
}

bool Borrows(const Literal& value) {
  return (value.buffer().size() > 0 && value.buffer().borrowed()) ||
         std::any_of(value.elements().begin(), value.elements().end(), Borrows);
}

absl::StatusOr<Literal> ViewFor(const Shape& actual, const Literal& destination) {
  CHORUS_RETURN_IF_ERROR(destination.Validate());
  const Shape& room = destination.shape();
  if (actual.Compatible(room)) return destination;
  if (actual.type() != room.type() || actual.elements().size() != room.elements().size() ||
      !std::equal(actual.dims().begin(), actual.dims().end(), room.dims().begin(),
                  room.dims().end(), std::less_equal())) {
    return InvalidArgument("a value of shape ", actual.ToString(),
                           " does not fit a destination of shape ", room.ToString());
  }
  if (!actual.is_tuple()) {
    return Literal(actual.WithLayout(room.minor_to_major()),
                   destination.buffer().Slice(0, actual.host_bytes()));
  }
  std::vector<Literal> elements(actual.elements().size());
  for (size_t i = 0; i < elements.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(elements[i], ViewFor(actual.elements()[i], destination.elements()[i]));
  }
  return Literal::Tuple(std::move(elements));
}

void CopyLiteral(const Literal& from, const Literal& to) {
  for (size_t i = 0; i < from.elements().size(); ++i)
    CopyLiteral(from.elements()[i], to.elements()[i]);
  const Shape& shape = from.shape();
  if (!shape.is_array()) return;
  if (shape.is_row_major() && to.shape().is_row_major()) {
    std::copy(from.bytes().begin(), from.bytes().end(), to.buffer().data());
  } else {
    StridedCopy(shape.dims(), HostByteWidth(shape.type()), from.buffer().data(), Strides(shape),
                to.buffer().data(), Strides(to.shape()));
  }
}

}  // namespace chorus
