#pragma once

#include <absl/cleanup/cleanup.h>

#include <cstddef>
#include <memory>
#include <utility>

namespace chorus {

/// An allocator for the records of requests, which an actor makes and destroys hundreds at a time.
///
/// The C library caches only seven blocks of a size per thread, and its slow path takes a tenth of
/// a tiny execution. Here each thread that allocates keeps a turn's worth until it ends. Any thread
/// may deallocate.
template <class T>
class RecyclingAllocator {
 public:
  using value_type = T;

#ifdef __SANITIZE_ADDRESS__
  static constexpr int kMaxKept = 0;  // A kept block would hide a use after free.
#else
  static constexpr int kMaxKept = 512;
#endif

  RecyclingAllocator() = default;
  template <class Other>
  explicit RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    if (count == 1 && first_ != nullptr) return Pop();
    thread_local const absl::Cleanup at_thread_end = StartKeeping();
    return std::allocator<T>().allocate(count);
  }

  void deallocate(T* block, size_t count) {
    static_assert(sizeof(T) >= sizeof(Kept) && alignof(T) >= alignof(Kept));
    if (count != 1 || room_ == 0) return std::allocator<T>().deallocate(block, count);
    first_ = new (block) Kept{first_};
    --room_;
  }

  bool operator==(const RecyclingAllocator&) const = default;

 private:
  struct Kept {
    Kept* next;
  };

  static T* Pop() {
    ++room_;
    return reinterpret_cast<T*>(std::exchange(first_, first_->next));
  }

  // Gives the function that stops it.
  static auto StartKeeping() {
    room_ = kMaxKept;
    return [] {
      while (first_ != nullptr) std::allocator<T>().deallocate(Pop(), 1);
      room_ = 0;
    };
  }

  // These have no destructors, so other thread-local objects may still deallocate in theirs.
  static inline thread_local Kept* first_ = nullptr;
  static inline thread_local int room_ = 0;
};

template <class T, class... Arguments>
std::shared_ptr<T> MakeRecycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(RecyclingAllocator<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace chorus
