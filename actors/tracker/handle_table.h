#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/node_hash_map.h>
#include <absl/status/statusor.h>

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "chorus/actors/support/reply.h"
#include "chorus/runtime/device/buffer.h"

namespace chorus {

/// What a handle names: the same shape on a run of replicas, with a buffer for each leaf on each.
struct Value {
  bool Covers(int replica) const { return replica >= first_replica && replica < end_replica; }
  std::span<BufferRef> On(int replica) {
    return std::span(buffers).subspan((replica - first_replica) * shape.leaf_count(),
                                      shape.leaf_count());
  }

  Shape shape;
  int first_replica = 0;
  int end_replica = 0;
  BufferList buffers;
  /// How many device losses came before it.
  int64_t epoch = 0;
};

/// The live handles, their owners and tags, and how many refer to each buffer.
class HandleTable {
 public:
  enum class Fate : uint8_t { kReleased, kDonated, kOwnerEnded };

  explicit HandleTable(uint64_t first_id) : first_id_(first_id), next_id_(first_id) {}

  Handle Add(Value value, ClientId owner, const std::string& tag);
  void SetNextId(uint64_t id) { next_id_ = id; }
  /// The value stays where it is until its handle is removed.
  absl::StatusOr<Value*> Find(Handle handle);
  /// False if the handle is not live.
  bool Remove(Handle handle, Fate fate);
  void RemoveOwnedBy(ClientId owner);

  /// These take a live handle.
  void SetOwner(Handle handle, ClientId owner);
  const std::string& TagOf(Handle handle) const { return entries_.at(handle.id).tag->first; }
  /// Points one leaf of a live value at another buffer.
  void Replace(BufferRef& leaf, BufferRef fresh);

  /// Buffers whose address the application knows, so that it can register them again.
  void Index(int replica, const BufferRef& buffer);
  BufferRef FindByAddress(int replica, const void* address) const;

  int64_t size() const { return std::ssize(entries_); }
  /// The bytes of `allocator` that some handle refers to.
  int64_t HeldBytes(const Allocator& allocator) const;
  std::vector<TagStatistics> Tags() const;
  /// The handles that take most of `allocator`, with their tags.
  std::string DescribeLargest(const Allocator& allocator) const;

 private:
  struct Totals {
    int64_t handles = 0;
    int64_t bytes = 0;
  };
  using TagTotals = std::map<std::string, Totals>;
  struct Entry {
    Value value;
    ClientId owner = kNoClient;
    TagTotals::iterator tag;
  };
  using Address = std::pair<int, const void*>;

  void Retain(Buffer& buffer);
  void Drop(Buffer& buffer);

  const uint64_t first_id_;
  uint64_t next_id_;
  absl::node_hash_map<uint64_t, Entry> entries_;
  absl::flat_hash_map<ClientId, absl::flat_hash_set<uint64_t>> owned_;
  TagTotals tags_;
  absl::flat_hash_map<const Allocator*, int64_t> held_bytes_;
  absl::flat_hash_map<Address, BufferRef> by_address_;
  absl::flat_hash_map<const Buffer*, Address> addresses_;
  std::deque<std::pair<uint64_t, Fate>> recently_dead_;
};

}  // namespace chorus
