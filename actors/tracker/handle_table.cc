#include "chorus/actors/tracker/handle_table.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr size_t kFatesRemembered = 4096;

int64_t TotalBytes(const ReplicatedValue& value) {
  return value.shape.device_bytes() * std::ssize(value.replicas);
}

const char* Describe(HandleTable::Fate fate) {
  switch (fate) {
    case HandleTable::Fate::kDonated:
      return "was donated to an execution, which used it up whether or not it then finished";
    case HandleTable::Fate::kOwnerEnded:
      return "was released when its owner ended; use HandOver to keep it";
    default:
      return "was released";
  }
}

}  // namespace

ReplicatedValue ReplicatedValue::Blank(const Shape& shape, ReplicaList replicas) {
  std::ranges::sort(replicas);
  const size_t buffers = replicas.size() * shape.leaf_count();
  return {shape, std::move(replicas), AllocationList(buffers)};
}

ReplicatedValue ReplicatedValue::Slice(const Shape& part, int64_t first_leaf) {
  ReplicatedValue slice = Blank(part, replicas);
  for (const int replica : replicas)
    std::ranges::copy(On(replica).subspan(first_leaf, part.leaf_count()),
                      slice.On(replica).begin());
  return slice;
}

Handle HandleTable::Add(ReplicatedValue&& value, ClientId owner, const std::string& tag) {
  const Handle handle = {next_id_++};
  for (const AllocationRef& buffer : value.buffers) {
    if (buffer != nullptr) buffer->Hold(Allocation::kHandle);
  }
  const TagTotals::iterator totals = tags_.try_emplace(tag).first;
  ++totals->second.handles;
  totals->second.bytes += TotalBytes(value);
  if (owner != kNoClient) owned_[owner].insert(handle.id);
  entries_.emplace(handle.id, Entry{std::move(value), owner, totals});
  return handle;
}

absl::StatusOr<ReplicatedValue*> HandleTable::Find(Handle handle) {
  if (const auto entry = entries_.find(handle.id); entry != entries_.end())
    return &entry->second.value;
  if (handle.id < first_id_ || handle.id >= next_id_)
    return NotFound("handle ", handle.id, " is unknown to this runtime");
  for (const auto& [id, fate] : recently_dead_) {
    if (id == handle.id) return InvalidArgument("handle ", id, " ", Describe(fate));
  }
  return InvalidArgument("handle ", handle.id, " is no longer live");
}

bool HandleTable::Remove(Handle handle, Fate fate) {
  const auto found = entries_.find(handle.id);
  if (found == entries_.end()) return false;
  Entry& entry = found->second;
  for (AllocationRef& buffer : entry.value.buffers) Replace(buffer, nullptr);
  entry.tag->second.bytes -= TotalBytes(entry.value);
  if (--entry.tag->second.handles == 0) tags_.erase(entry.tag);
  if (const auto owned = owned_.find(entry.owner); owned != owned_.end())
    owned->second.erase(handle.id);
  entries_.erase(found);
  if (recently_dead_.size() == kFatesRemembered) recently_dead_.pop_front();
  recently_dead_.emplace_back(handle.id, fate);
  return true;
}

void HandleTable::RemoveOwnedBy(ClientId owner) {
  const auto owned = owned_.extract(owner);
  if (owned.empty()) return;
  // A hash table's order would keep a seed from replaying.
  std::vector<uint64_t> ids(owned.mapped().begin(), owned.mapped().end());
  std::ranges::sort(ids);
  for (const uint64_t id : ids) Remove({id}, Fate::kOwnerEnded);
}

void HandleTable::DropBuffersOn(int replica) {
  for (auto& [id, entry] : entries_) {
    if (!entry.value.IsOn(replica)) continue;
    for (AllocationRef& leaf : entry.value.On(replica)) Replace(leaf, nullptr);
  }
}

void HandleTable::SetOwner(Handle handle, ClientId owner) {
  Entry& entry = entries_.at(handle.id);
  if (entry.owner != kNoClient) owned_[entry.owner].erase(handle.id);
  if (owner != kNoClient) owned_[owner].insert(handle.id);
  entry.owner = owner;
}

void HandleTable::Assign(Handle handle, ReplicatedValue&& value) {
  AllocationList& buffers = entries_.at(handle.id).value.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) Replace(buffers[i], std::move(value.buffers[i]));
}

void HandleTable::Replace(AllocationRef& leaf, AllocationRef fresh) {
  if (fresh != nullptr) fresh->Hold(Allocation::kHandle);
  if (leaf != nullptr) leaf->Drop(Allocation::kHandle);
  leaf = std::move(fresh);
}

std::vector<TagStatistics> HandleTable::Tags() const {
  std::vector<TagStatistics> tags;
  tags.reserve(tags_.size());
  for (const auto& [tag, totals] : tags_) tags.push_back({tag, totals.handles, totals.bytes});
  std::ranges::stable_sort(tags, std::greater(), &TagStatistics::bytes);
  return tags;
}

std::string HandleTable::DescribeLargest(int replica, MemoryKind kind) {
  constexpr size_t kShown = 5;
  std::map<std::pair<int64_t, uint64_t>, const Entry*> largest;  // By negated size, then id.
  for (auto& [id, entry] : entries_) {
    if (!entry.value.IsOn(replica)) continue;
    int64_t bytes = 0;
    for (const AllocationRef& leaf : entry.value.On(replica)) {
      if (leaf != nullptr && leaf->kind == kind && !leaf->registered) bytes += leaf->size;
    }
    if (bytes > 0) largest.emplace(std::pair(-bytes, id), &entry);
    if (largest.size() > kShown) largest.erase(std::prev(largest.end()));
  }
  std::string text;
  for (const auto& [key, entry] : largest) {
    const std::string& tag = entry->tag->first;
    const Shape& shape = entry->value.shape;
    absl::StrAppend(&text, text.empty() ? "" : "; ", -key.first, " bytes in handle ", key.second,
                    tag.empty() ? "" : Cat(" '", tag, "'"), ", ",
                    shape.is_tuple() ? "a tuple" : shape.ToString());
  }
  return text;
}

}  // namespace chorus
