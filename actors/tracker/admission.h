#pragma once

#include <functional>
#include <optional>

#include "chorus/actors/support/fleet.h"
#include "chorus/actors/tracker/handle_table.h"
#include "chorus/actors/tracker/submission.h"

namespace chorus {

/// The allocation tracker's lasting state.
struct Ledger {
  /// The last time that a replica's device actor died.
  struct Loss {
    int64_t epoch = 0;
    int count = 0;
    absl::Status cause;
  };

  Fleet& fleet;
  /// Has the tracker take a submission later. Safe on any thread.
  std::function<void(Submission)> submit_later;
  HandleTable handles{fleet.first_id};
  std::vector<Loss> losses{fleet.replicas.size()};
  int64_t epoch = 0;
  /// By replica, the temporary memory of unfinished executions.
  std::vector<std::vector<std::weak_ptr<Buffer>>> scratch{fleet.replicas.size()};
};

/// Turns one request into jobs, in two phases. The first finds values and reserves memory on every
/// replica; it can fail, and changes nothing. Commit() starts the second, which cannot fail: it
/// orders the jobs after earlier work, consumes donations and registers handles.
class Admission {
 public:
  /// What a request lacked.
  struct Shortage {
    int replica = 0;
    const Allocator* allocator = nullptr;
    /// With what the request had already reserved there.
    int64_t bytes = 0;
  };

  Admission(Ledger& ledger, const Submission& submission)
      : ledger_(ledger), submission_(submission) {}

  Ledger& ledger() const { return ledger_; }
  HandleTable& handles() const { return ledger_.handles; }
  Fleet& fleet() const { return ledger_.fleet; }
  Replica& replica(int index) const { return *ledger_.fleet.replicas[index]; }
  Request& request() const { return *submission_.request; }
  ClientId owner() const { return submission_.owner; }

  // The first phase.

  /// A live value that is intact on `replica`, or on all of its replicas.
  absl::StatusOr<Value*> Find(Handle handle, std::optional<int> replica) const;
  /// A value without buffers yet, on one replica or all.
  absl::StatusOr<Value> NewValue(const Shape& shape, std::optional<int> replica) const;
  absl::StatusOr<BufferRef> Reserve(int replica, MemoryKind kind, int64_t size);
  /// As Reserve, but shared with the executions before this one, since they run one at a time.
  absl::StatusOr<BufferRef> ReserveScratch(int replica, MemoryKind kind, int64_t size);
  /// Set once Reserve() has run into a limit.
  const std::optional<Shortage>& shortage() const { return shortage_; }

  /// False if the request has been cancelled.
  bool Commit() { return committed_ = request().Admit(); }
  bool committed() const { return committed_; }

  // The second phase.

  /// `bytes` is how much the job moves, if it is a transfer.
  Job& AddJob(int replica, Lane lane, const char* name,
              std::optional<int64_t> bytes = std::nullopt);
  static void Awaits(Job& job, Buffer& buffer);
  static void Reads(Job& job, Buffer& buffer);
  static void Writes(Job& job, Buffer& buffer);
  Handle Add(Value value, const std::string& tag) {
    if (uint64_t& id = request().next_handle; id != 0) handles().SetNextId(id++);
    return handles().Add(std::move(value), owner(), tag);
  }
  /// Answers now or when the jobs end. Without this the answer is request().value, at the end.
  void Answer(ReplyValue value, ReplyWhen when);

  std::span<const JobRef> jobs() const { return jobs_; }

 private:
  absl::Status CheckHealth(int replica) const;

  Ledger& ledger_;
  const Submission& submission_;
  absl::InlinedVector<std::pair<const Allocator*, int64_t>, 2> reserved_;
  std::optional<Shortage> shortage_;
  bool committed_ = false;
  absl::InlinedVector<JobRef, 2> jobs_;
};

// One for each kind of submission. An error is the request's answer. Until it commits, each leaves
// its request as it was, so that it can be tried again when there is more memory.

// admit_launch.cc
absl::Status Admit(Admission& admission, Launch& launch);
// admit_transfers.cc
absl::Status Admit(Admission& admission, Upload& upload);
absl::Status Admit(Admission& admission, Allocate& allocate);
absl::Status Admit(Admission& admission, Download& download);
absl::Status Admit(Admission& admission, DownloadInto& download);
absl::Status Admit(Admission& admission, ReadShape& read);
absl::Status Admit(Admission& admission, AllocatePinned& allocate);
absl::Status Admit(Admission& admission, Advise& advise);
// admit_bytes.cc
absl::Status Admit(Admission& admission, WriteBytes& write);
absl::Status Admit(Admission& admission, ReadBytes& read);
absl::Status Admit(Admission& admission, ReadBytesInto& read);
absl::Status Admit(Admission& admission, CopyBytes& copy);
// admit_handles.cc
absl::Status Admit(Admission& admission, Register& registration);
absl::Status Admit(Admission& admission, Resolve& resolve);
absl::Status Admit(Admission& admission, IndexAddresses& index);
absl::Status Admit(Admission& admission, Await& await);
absl::Status Admit(Admission& admission, Deconstruct& deconstruct);
absl::Status Admit(Admission& admission, Release& release);
absl::Status Admit(Admission& admission, Reassign& reassign);
absl::Status Admit(Admission& admission, ReleaseOwned& release);
// report.cc
absl::Status Admit(Admission& admission, Report& report);

}  // namespace chorus
