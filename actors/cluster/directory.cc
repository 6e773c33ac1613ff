#include "chorus/actors/cluster/directory.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

constexpr size_t kFatesRemembered = 4096;
constexpr const char* kFates[] = {"was released",
                                  "was donated to an execution; use the result that took its place",
                                  "was released when its owner ended; use HandOver to keep it"};

}  // namespace

void Directory::Add(Handle handle, Value value) {
  owned_[value.owner].insert(handle.id);
  ++handles_by_tag_[value.tag];
  values_.emplace(handle.id, std::move(value));
}

absl::StatusOr<const Directory::Value*> Directory::Find(Handle handle) const {
  if (const auto found = values_.find(handle.id); found != values_.end()) return &found->second;
  if (handle.id < first_id_ || handle.id >= next_handle_)
    return NotFound("handle ", handle.id, " is unknown to this runtime");
  for (const auto& [id, fate] : recently_dead_) {
    if (id == handle.id) return InvalidArgument("handle ", id, " ", kFates[static_cast<int>(fate)]);
  }
  return InvalidArgument("handle ", handle.id, " is no longer live");
}

std::optional<Directory::Value> Directory::Remove(Handle handle, Fate fate) {
  auto entry = values_.extract(handle.id);
  if (entry.empty()) return std::nullopt;
  Value& value = entry.mapped();
  Disown(handle, value.owner);
  if (--handles_by_tag_[value.tag] == 0) handles_by_tag_.erase(value.tag);
  if (recently_dead_.size() == kFatesRemembered) recently_dead_.pop_front();
  recently_dead_.emplace_back(handle.id, fate);
  return std::move(value);
}

void Directory::Disown(Handle handle, ClientId owner) {
  std::unordered_set<uint64_t>& owned = owned_[owner];
  owned.erase(handle.id);
  if (owned.empty()) owned_.erase(owner);
}

ProgramId Directory::Add(Loaded program) {
  programs_.emplace(next_program_, std::move(program));
  return {next_program_++};
}

absl::StatusOr<Directory::Loaded*> Directory::Find(ProgramId id) {
  if (const auto found = programs_.find(id.id); found != programs_.end()) return &found->second;
  if (id.id < first_id_ || id.id >= next_program_)
    return NotFound("program ", id.id, " is unknown to this runtime");
  return InvalidArgument("program ", id.id, " was unloaded, or its owner has ended");
}

std::vector<Handle> Directory::HandlesOf(ClientId owner) const {
  std::vector<Handle> handles;
  if (const auto owned = owned_.find(owner); owned != owned_.end()) {
    for (const uint64_t id : owned->second) handles.push_back({id});
  }
  return handles;
}

std::vector<ProgramId> Directory::ProgramsOf(ClientId owner) const {
  std::vector<ProgramId> ids;
  for (const auto& [id, program] : programs_) {
    if (program.owner == owner) ids.push_back({id});
  }
  return ids;
}

absl::Status Directory::SetOwner(const std::vector<Handle>& handles,
                                 const std::vector<ProgramId>& programs, ClientId owner) {
  for (const ProgramId id : programs) CHORUS_RETURN_IF_ERROR(Find(id).status());
  for (const Handle handle : handles) CHORUS_RETURN_IF_ERROR(Find(handle).status());
  for (const ProgramId id : programs) programs_.at(id.id).owner = owner;
  for (const Handle handle : handles) {
    Disown(handle, std::exchange(values_.at(handle.id).owner, owner));
    owned_[owner].insert(handle.id);
  }
  return absl::OkStatus();
}

void Directory::Count(const std::map<std::string, int64_t>& bytes, Statistics& statistics) const {
  statistics.handles = std::ssize(values_);
  statistics.programs = std::ssize(programs_);
  for (const auto& [tag, handles] : handles_by_tag_) {
    const auto found = bytes.find(tag);
    statistics.tags.push_back({tag, handles, found != bytes.end() ? found->second : 0});
  }
  std::ranges::stable_sort(statistics.tags, std::greater(), &TagStatistics::bytes);
}

}  // namespace chorus::cluster
