#include "demo/cli/stacking.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus::cli {

std::vector<Literal> Unstack(const Literal& stacked) {
  const std::vector<int64_t>& dims = stacked.shape().dims();
  const Shape part(stacked.shape().type(), {dims.begin() + 1, dims.end()});
  std::vector<Literal> parts;
  parts.reserve(dims[0]);
  for (int64_t i = 0; i < dims[0]; ++i)
    parts.emplace_back(part, stacked.buffer().Slice(i * part.host_bytes(), part.host_bytes()));
  return parts;
}

absl::StatusOr<Literal> Stack(const std::vector<Literal>& parts, const Shape& if_none) {
  const Shape& part = parts.empty() ? if_none : parts[0].shape();
  std::vector<int64_t> dims = part.dims();
  dims.insert(dims.begin(), std::ssize(parts));
  CHORUS_ASSIGN_OR_RETURN(Literal stacked, Literal::Uninitialized(Shape(part.type(), dims)));
  std::byte* next = stacked.mutable_bytes().data();
  for (const Literal& array : parts) {
    if (!array.shape().Compatible(part)) {
      return InvalidArgument("one file cannot hold both ", part.ToString(), " and ",
                             array.shape().ToString());
    }
    next = std::ranges::copy(array.bytes(), next).out;
  }
  return stacked;
}

}  // namespace chorus::cli
