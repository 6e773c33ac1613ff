#include "chorus/actors/device/buffer_table.h"

#include <algorithm>

namespace chorus {
namespace {

template <class Jobs>
void AddOnce(Jobs& jobs, const std::shared_ptr<ScheduledJob>& job) {
  if (jobs.empty() || jobs.back() != job) jobs.push_back(job);
}

template <class Jobs>
void EraseEnded(Jobs& jobs) {
  jobs.erase(std::remove_if(jobs.begin(), jobs.end(), std::mem_fn(&ScheduledJob::ended)),
             jobs.end());
}

}  // namespace

BufferRef BufferTable::Find(command::BufferId id) const {
  const auto found = entries_.find(id);
  return found != entries_.end() ? found->second.buffer : nullptr;
}

BufferTable::Entry* BufferTable::Follow(ScheduledJob& job, command::BufferId id,
                                        bool after_readers) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  Entry& entry = found->second;
  if (entry.definition != nullptr && entry.definition.get() != &job)
    AddOnce(job.needs, entry.definition);
  for (size_t i = 0; after_readers && i < entry.readers.size(); ++i) {
    const Ref& reader = entry.readers[i];
    if (reader.get() != &job && !reader->ended()) AddOnce(job.follows, reader);
  }
  return &entry;
}

BufferRef BufferTable::Await(ScheduledJob& job, command::BufferId id, bool after_readers) {
  const Entry* entry = Follow(job, id, after_readers);
  return entry != nullptr ? entry->buffer : nullptr;
}

BufferRef BufferTable::Read(ScheduledJob& job, command::BufferId id) {
  Entry* entry = Follow(job, id, /*after_readers=*/false);
  if (entry == nullptr) return nullptr;
  if (entry->definition.get() != &job) AddReader(job, *entry);
  return entry->buffer;
}

BufferRef BufferTable::Write(ScheduledJob& job, command::BufferId id) {
  Entry* entry = Follow(job, id, /*after_readers=*/true);
  if (entry == nullptr) return nullptr;
  entry->readers.clear();
  if (entry->definition.get() != &job) entry->definition = job.shared_from_this();
  return entry->buffer;
}

void BufferTable::AddReader(ScheduledJob& job, command::BufferId id) {
  if (const auto found = entries_.find(id); found != entries_.end()) AddReader(job, found->second);
}

void BufferTable::AddReader(ScheduledJob& job, Entry& entry) {
  if (entry.readers.size() == entry.readers.capacity()) EraseEnded(entry.readers);
  AddOnce(entry.readers, job.shared_from_this());
}

void BufferTable::Forget(const ScheduledJob& job, command::BufferId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  if (entry.definition.get() == &job && job.event->succeeded()) entry.definition.reset();
  if (!entry.readers.empty() && entry.readers.back().get() == &job) EraseEnded(entry.readers);
}

}  // namespace chorus
