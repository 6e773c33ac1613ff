#pragma once

// The tracker's books: a record of each buffer, and an account for each replica.

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <memory>
#include <vector>

#include "chorus/actors/device/replica_info.h"
#include "chorus/messages/commands.h"

namespace chorus {

class Account;

/// The tracker's record of one buffer. Handles, leases and unfinished commands refer to it. With
/// the last of them its bytes return to the budget, and the device is told to free it.
class Allocation {
 public:
  /// Who can see a buffer, and so keeps it from being written or reclaimed.
  enum Holder : uint8_t { kHandle, kReadLease, kWriteLease };

  Allocation(Account& account, MemoryKind kind, int64_t size, bool registered);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  int count(Holder holder) const { return holders_[holder]; }
  bool held() const { return holders_ != std::array{0, 0, 0}; }
  bool leased() const { return count(kReadLease) + count(kWriteLease) > 0; }
  void Hold(Holder holder);
  void Drop(Holder holder);
  /// Whether a write through its handle would change what must not change, and so needs a copy.
  bool copy_on_write() const { return count(kHandle) > 1 || count(kReadLease) > 0 || read_only; }

  Account& account;
  const command::BufferId id;
  const MemoryKind kind;
  const int64_t size;
  /// The application's own memory, which no budget counts.
  const bool registered;
  /// The losses that its device had had before it.
  const int generation;

  /// Whether a command has made it on the device.
  bool created = false;
  bool read_only = false;
  bool has_owner = false;
  /// Other replicas may have the same memory, in which case the device moves it at its first write.
  bool may_move = false;
  /// Null until the application knows it.
  const void* address = nullptr;
  /// How often the execution being admitted names it.
  int mentions = 0;

 private:
  std::array<int, 3> holders_ = {};
};

using AllocationRef = std::shared_ptr<Allocation>;
using AllocationList = absl::InlinedVector<AllocationRef, 3>;

/// What the tracker knows of one replica. It outlives its allocations.
class Account {
 public:
  /// An account adds itself to `unsent` when it comes to have orders for its device.
  Account(int replica, const ReplicaInfo& info, std::vector<Account*>& unsent)
      : replica(replica),
        facts(info.facts),
        worker(info.worker),
        budgets_(info.budgets),
        unsent_(unsent) {}

  bool on_host() const { return facts.name.starts_with("host:"); }
  Budget& budget(MemoryKind kind) const { return *budgets_[static_cast<int>(kind)]; }
  /// The bytes that handles and leases hold, which no unfinished work will give back.
  int64_t held_bytes(MemoryKind kind) const { return held_bytes_[static_cast<int>(kind)]; }

  /// Null if the budget has no room.
  AllocationRef Reserve(MemoryKind kind, int64_t size);
  /// Temporary memory of this size that an unfinished execution already has, or null.
  AllocationRef FindScratch(MemoryKind kind, int64_t size);
  void AddScratch(const AllocationRef& scratch) { scratch_.push_back(scratch); }

  /// Notes an address that the application knows, so that it can register it again.
  void Index(const AllocationRef& allocation, const void* address);
  AllocationRef FindByAddress(const void* address) const;

  /// The device has lost its buffers.
  void Lose(absl::Status cause);

  command::Orders& orders();
  void TakeOrders(command::Orders& to);

  const int replica;
  const DeviceFacts facts;
  const std::optional<int> worker;

  absl::Status health;
  absl::Status last_loss;
  int restarts = 0;

 private:
  friend class Allocation;

  const Budgets budgets_;
  std::vector<Account*>& unsent_;
  std::array<int64_t, kMemoryKinds> held_bytes_ = {};
  command::BufferId last_id_ = 0;
  int losses_ = 0;
  std::vector<std::weak_ptr<Allocation>> scratch_;
  absl::flat_hash_map<const void*, std::weak_ptr<Allocation>> by_address_;
  command::Orders orders_;
  bool has_orders_ = false;
};

}  // namespace chorus
