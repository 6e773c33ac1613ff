#pragma once

// Gloo 0.5 installs headers that include this one, but not this one. They need only the layout of
// its pointers, since the code that makes, uses and destroys them is all inside the library.

#include <memory>

namespace gloo {

template <class T>
struct NonOwningPtr;

template <class T>
struct ShareableNonOwningPtr {
  std::shared_ptr<T> pointer;
};

template <class T>
struct WeakNonOwningPtr {
  WeakNonOwningPtr() = default;
  explicit WeakNonOwningPtr(const ShareableNonOwningPtr<T>& shareable);

  std::weak_ptr<T> pointer;
};

}  // namespace gloo
