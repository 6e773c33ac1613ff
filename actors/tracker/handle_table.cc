#include "chorus/actors/tracker/handle_table.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr size_t kFatesRemembered = 4096;

int64_t TotalBytes(const Value& value) {
  return value.shape.device_bytes() * (value.end_replica - value.first_replica);
}

const char* Describe(HandleTable::Fate fate) {
  switch (fate) {
    case HandleTable::Fate::kDonated:
      return "was donated to an execution; use the result that took its place";
    case HandleTable::Fate::kOwnerEnded:
      return "was released when its owner ended; use HandOver to keep it";
    default:
      return "was released";
  }
}

}  // namespace

Handle HandleTable::Add(Value value, ClientId owner, const std::string& tag) {
  const Handle handle = {next_id_++};
  for (const BufferRef& buffer : value.buffers) Retain(*buffer);
  const TagTotals::iterator totals = tags_.try_emplace(tag).first;
  ++totals->second.handles;
  totals->second.bytes += TotalBytes(value);
  if (owner != kNoClient) owned_[owner].insert(handle.id);
  entries_.emplace(handle.id, Entry{std::move(value), owner, totals});
  return handle;
}

absl::StatusOr<Value*> HandleTable::Find(Handle handle) {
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
  const Entry& entry = found->second;
  for (const BufferRef& buffer : entry.value.buffers) Drop(*buffer);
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
  for (const uint64_t id : owned.mapped()) Remove({id}, Fate::kOwnerEnded);
}

void HandleTable::SetOwner(Handle handle, ClientId owner) {
  Entry& entry = entries_.at(handle.id);
  if (entry.owner != kNoClient) owned_[entry.owner].erase(handle.id);
  if (owner != kNoClient) owned_[owner].insert(handle.id);
  entry.owner = owner;
}

void HandleTable::Replace(BufferRef& leaf, BufferRef fresh) {
  Retain(*fresh);
  Drop(*leaf);
  leaf = std::move(fresh);
}

void HandleTable::Retain(Buffer& buffer) {
  if (buffer.uses.handles++ == 0 && !buffer.adopted())
    held_bytes_[&buffer.allocator()] += buffer.size();
}

void HandleTable::Drop(Buffer& buffer) {
  if (--buffer.uses.handles > 0) return;
  if (!buffer.adopted()) held_bytes_[&buffer.allocator()] -= buffer.size();
  if (std::exchange(buffer.uses.indexed_by_address, false))
    by_address_.erase(addresses_.extract(&buffer).mapped());
}

void HandleTable::Index(int replica, const BufferRef& buffer) {
  if (buffer->size() == 0 || buffer->uses.handles == 0 || buffer->uses.indexed_by_address) return;
  const Address address = {replica, buffer->memory().address};
  if (!by_address_.emplace(address, buffer).second) return;
  addresses_.emplace(buffer.get(), address);
  buffer->uses.indexed_by_address = true;
}

BufferRef HandleTable::FindByAddress(int replica, const void* address) const {
  const auto found = by_address_.find(Address{replica, address});
  return found != by_address_.end() ? found->second : nullptr;
}

int64_t HandleTable::HeldBytes(const Allocator& allocator) const {
  const auto found = held_bytes_.find(&allocator);
  return found != held_bytes_.end() ? found->second : 0;
}

std::vector<TagStatistics> HandleTable::Tags() const {
  std::vector<TagStatistics> tags;
  tags.reserve(tags_.size());
  for (const auto& [tag, totals] : tags_) tags.push_back({tag, totals.handles, totals.bytes});
  std::ranges::stable_sort(tags, std::greater(), &TagStatistics::bytes);
  return tags;
}

std::string HandleTable::DescribeLargest(const Allocator& allocator) const {
  constexpr size_t kShown = 5;
  std::map<std::pair<int64_t, uint64_t>, const Entry*> largest;  // By negated size, then id.
  for (const auto& [id, entry] : entries_) {
    int64_t bytes = 0;
    for (const BufferRef& buffer : entry.value.buffers) {
      if (&buffer->allocator() == &allocator && !buffer->adopted()) bytes += buffer->size();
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
