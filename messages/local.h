#pragma once

namespace chorus::detail {

/// A field that means something in this process only. It arrives in another as its default.
template <class T>
struct Local {
  T value = {};
};

}  // namespace chorus::detail
