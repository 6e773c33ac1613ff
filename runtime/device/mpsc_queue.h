#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace chorus {

/// A lock-free queue with many producers and one consumer, which can be closed.
template <class T>
class MpscQueue {
 public:
  MpscQueue() = default;
  MpscQueue(const MpscQueue&) = delete;
  MpscQueue& operator=(const MpscQueue&) = delete;
  ~MpscQueue() {
    Drain([](T&) {});
  }

  /// False, with `value` left as it was, once the queue is closed.
  bool Push(T&& value) {
    uintptr_t head = head_.load(std::memory_order_acquire);
    if ((head & kClosed) != 0) return false;
    Node* node = new Node{std::move(value), nullptr};
    while ((head & kClosed) == 0) {
      node->next = reinterpret_cast<Node*>(head);
      if (head_.compare_exchange_weak(head, reinterpret_cast<uintptr_t>(node))) return true;
    }
    value = std::move(node->value);
    delete node;
    return false;
  }

  /// Calls `consume` on each value that is queued now, oldest first, destroying each in turn.
  template <class Consume>
  void Drain(Consume&& consume) {
    if (empty()) return;
    Node* newest = reinterpret_cast<Node*>(head_.fetch_and(kClosed) & ~kClosed);
    Node* oldest = nullptr;
    while (newest != nullptr) oldest = std::exchange(newest, std::exchange(newest->next, oldest));
    while (oldest != nullptr) {
      const std::unique_ptr<Node> node(std::exchange(oldest, oldest->next));
      consume(node->value);
    }
  }

  /// Refuses later pushes. What is queued can still be drained.
  void Close() { head_.fetch_or(kClosed); }

  bool closed() const { return (head_.load() & kClosed) != 0; }
  bool empty() const { return (head_.load() & ~kClosed) == 0; }

 private:
  struct Node {
    T value;
    Node* next;
  };
  static constexpr uintptr_t kClosed = 1;

  std::atomic<uintptr_t> head_ = 0;  // The newest node, and the closed bit.
};

}  // namespace chorus
