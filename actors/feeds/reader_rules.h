#pragma once

// What an outfeed and its stand-in for a worker both hold their readers to.

#include <optional>

#include "chorus/runtime/core/shape.h"
#include "chorus/runtime/core/status.h"

namespace chorus {

/// A subscriber's credits stop growing here, so that adding two amounts cannot overflow.
inline constexpr int64_t kMaxCredits = int64_t{1} << 60;

/// Whether a reader that expects this shape, or none in particular, may take the item.
inline bool MayRead(const std::optional<Shape>& expected, const Shape& item) {
  return !expected || item.AtBounds().Compatible(expected->AtBounds());
}

inline absl::Status ReaderMismatch(const Shape& expected, const Shape& item) {
  return InvalidArgument("the outfeed's reader expects ", expected.ToString(), ", but the item is ",
                         item.ToString());
}

}  // namespace chorus
