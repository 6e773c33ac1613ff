#pragma once

#include <functional>
#include <utility>

#include "chorus/messages/requests.h"

namespace chorus {

namespace detail {
inline Release ReleaseOf(Handle handle) { return {{handle}}; }
inline Unload ReleaseOf(ProgramId program) { return {program}; }
inline ReleaseFeed ReleaseOf(FeedId feed) { return {feed}; }
}  // namespace detail

/// A handle, a program or a feed that is released when this is destroyed or assigned to. It comes
/// from Client::Own() or from Own(), and can stand wherever its id does. It does no harm if that
/// has been donated or released already.
template <class Id>
class Owned {
 public:
  Owned() = default;
  Owned(Id id, std::function<void(Id)> releaser) : id_(id), releaser_(std::move(releaser)) {}
  Owned(Owned&& other) noexcept : id_(other.release()), releaser_(std::move(other.releaser_)) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(id_, other.id_);
    releaser_.swap(other.releaser_);
    return *this;
  }
  ~Owned() {
    if (id_ != Id()) releaser_(id_);
  }

  Id get() const { return id_; }
  operator Id() const { return id_; }  // NOLINT(google-explicit-constructor)
  /// Gives the id, which is then the caller's to release.
  Id release() { return std::exchange(id_, Id()); }

 private:
  Id id_;
  std::function<void(Id)> releaser_;
};

}  // namespace chorus
