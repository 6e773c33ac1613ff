#pragma once

#include <functional>
#include <memory>

#include "chorus/actors/tracker/account.h"
#include "chorus/runtime/device/news_queue.h"

namespace chorus {

/// The buffers whose addresses the application holds.
class LeaseTable {
 public:
  /// `wake` has the tracker call Collect().
  explicit LeaseTable(std::function<void()> wake);

  /// Holds `buffers`, which are on one replica, until the owner that this gives is dropped.
  std::shared_ptr<void> Open(AllocationList buffers, Allocation::Holder holder);
  /// Gives `buffer`, whose owner came from Open(), the memory that its device has lent.
  void Fill(ShapedBuffer& buffer, const command::Loan& loan);
  static bool IsLease(const std::shared_ptr<void>& owner);
  static bool IsReadLease(const std::shared_ptr<void>& owner);

  /// Ends the leases whose owners have been dropped. The tracker calls this before each admission,
  /// so a request never meets a lease that its sender had already dropped.
  void Collect();

 private:
  struct Token;
  struct TokenDeleter;
  struct Entry {
    AllocationList buffers;
    Allocation::Holder holder;
  };
  // Shared with the owners, which any thread may drop, also after the tracker has ended.
  using Returns = NewsQueue<uint64_t>;

  const std::shared_ptr<Returns> returns_ = std::make_shared<Returns>();
  absl::flat_hash_map<uint64_t, Entry> entries_;
  uint64_t last_id_ = 0;
};

}  // namespace chorus
