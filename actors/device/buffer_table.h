#pragma once

#include <absl/container/flat_hash_map.h>

#include "chorus/actors/device/task.h"

namespace chorus {

/// A device's buffers, and for each the jobs that the next one to use it must follow.
class BufferTable {
 public:
  void Add(command::BufferId id, BufferRef buffer) { entries_[id] = {std::move(buffer)}; }
  void Remove(command::BufferId id) { entries_.erase(id); }
  /// Null if there is no such buffer, as after a loss.
  BufferRef Find(command::BufferId id) const;

  /// Each puts `job` after the jobs that it must follow, and gives the buffer as Find() does.
  /// Awaiting is reading that later writers need not wait for.
  BufferRef Await(ScheduledJob& job, command::BufferId id, bool after_readers);
  BufferRef Read(ScheduledJob& job, command::BufferId id);
  BufferRef Write(ScheduledJob& job, command::BufferId id);
  /// Has later writers wait for `job`, which itself waits for nothing.
  void AddReader(ScheduledJob& job, command::BufferId id);

  /// Lets go of a job that has ended, where that is cheap.
  void Forget(const ScheduledJob& job, command::BufferId id);

 private:
  using Ref = std::shared_ptr<ScheduledJob>;
  struct Entry {
    BufferRef buffer;
    /// The latest write, unless it has succeeded.
    Ref definition;
    /// The reads since that write. Some may have ended.
    absl::InlinedVector<Ref, 1> readers;
  };

  Entry* Follow(ScheduledJob& job, command::BufferId id, bool after_readers);
  static void AddReader(ScheduledJob& job, Entry& entry);

  absl::flat_hash_map<command::BufferId, Entry> entries_;
};

}  // namespace chorus
