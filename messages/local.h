#pragma once

namespace chorus::detail {

/// A field that means something in this process only. It arrives in another as its default.
template <class T>
struct Local {
  static constexpr bool kLocal = true;

  T value = {};
};

}  // namespace chorus::detail
