#pragma once

#include <optional>
#include <span>

#include "chorus/actors/tracker/request_table.h"
#include "chorus/actors/tracker/submission.h"

namespace chorus {

/// Turns one request into commands, in two phases. The first finds values, reserves memory on every
/// replica and drafts the commands; it can fail, and changes nothing. The second, after Commit(),
/// cannot fail: it consumes donations and registers handles.
class Admission {
 public:
  /// The memory that a request lacked.
  struct Shortage {
    int replica = 0;
    MemoryKind kind = MemoryKind::kDevice;
    /// With what the request had already reserved there.
    int64_t bytes = 0;
  };

  Admission(Ledger& ledger, RequestTable& requests, const Caller& caller)
      : ledger_(ledger), requests_(requests), request_(std::make_unique<Request>(caller)) {}

  Ledger& ledger() const { return ledger_; }
  HandleTable& handles() const { return ledger_.handles; }
  Account& account(int replica) const { return ledger_.accounts[replica]; }
  RequestTable& requests() const { return requests_; }
  Request& request() { return *request_; }

  // The first phase.

  absl::Status CheckExists(int replica) const;
  /// That the replica exists and its device is not lost.
  absl::Status CheckUsable(int replica) const;
  /// The usable replicas that a request names, or all of them.
  absl::StatusOr<ReplicaList> Choose(std::optional<int> one, const std::vector<int>& several) const;
  /// That `value`, which `handle` names, has its buffers on `replica`.
  absl::Status CheckIntact(Handle handle, ReplicatedValue& value, int replica) const;
  /// A live value that is intact on `replica`, or on all of its replicas.
  absl::StatusOr<ReplicatedValue*> Find(Handle handle, std::optional<int> replica) const;

  /// The request's command for a replica that has none yet. Valid until the next call.
  template <class Operation>
  Part& AddPart(int replica, Operation&& operation) {
    Part& part = request_->parts.emplace_back(replica);
    part.command->operation = std::forward<Operation>(operation);
    return part;
  }
  /// A further command, which uploads for the request's launch or downloads after it.
  Part& AddTransfer(int replica, command::Operation operation);
  std::span<Part> parts() { return {request_->parts.data(), request_->parts.size()}; }
  /// A buffer that the part's command creates.
  absl::StatusOr<AllocationRef> Reserve(Part& part, MemoryKind kind, int64_t size);
  /// Reserves `value`'s buffers on the part's replica, as the outputs of its command.
  absl::Status ReserveOutputs(Part& part, ReplicatedValue& value, const std::vector<Shape>& leaves,
                              std::optional<MemoryKind> memory);
  /// A new buffer that the part's command first fills from `original`.
  absl::StatusOr<AllocationRef> Duplicate(Part& part, const AllocationRef& original);
  /// A buffer with the value of `leaf` that another handle or a lease for reading may share.
  absl::StatusOr<AllocationRef> Share(Part& part, const AllocationRef& leaf);
  absl::Status ShareAll(Part& part, std::span<const AllocationRef> leaves,
                        std::span<AllocationRef> to);
  /// Where a leaf lives: in the memory space of its shape, if it names one, or else by default.
  MemoryKind KindFor(const Shape& leaf) const;
  /// Has Commit() point a leaf of a live value at `fresh`.
  void ReplaceOnCommit(AllocationRef& leaf, AllocationRef fresh);

  /// ResourceExhausted if the client has too many unfinished requests on one of the replicas.
  absl::Status Commit();

  /// Why the first phase failed, if it is worth trying again.
  const std::optional<Shortage>& shortage() const { return shortage_; }
  std::optional<int> replica_at_limit() const { return replica_at_limit_; }

  // The second phase.

  Handle Add(ReplicatedValue&& value, const std::string& tag);
  /// Without this the answer is request().value, when the commands have completed.
  template <class Value>
  void Answer(Value value, ReplyWhen when) {
    request_->value.emplace<Value>(std::move(value));
    when_ = when;
  }
  void Start(ReplyPtr reply);

 private:
  Ledger& ledger_;
  RequestTable& requests_;
  std::unique_ptr<Request> request_;
  ReplyWhen when_ = ReplyWhen::kDone;
  std::vector<std::pair<AllocationRef*, AllocationRef>> replacements_;
  std::optional<Shortage> shortage_;
  std::optional<int> replica_at_limit_;
};

absl::Status CheckMemoryKind(MemoryKind kind);

// One for each kind of request. An error is the request's answer. Until it commits, each leaves its
// request as it was, so that it can be tried again.

// admit_execution.cc
absl::Status Admit(Admission& admission, Execution& execution);
// admit_items.cc
absl::Status Admit(Admission& admission, Invocation& invocation);
absl::Status Admit(Admission& admission, StageStep& step);
absl::Status Admit(Admission& admission, StageStart& start);
// admit_transfers.cc
absl::Status Admit(Admission& admission, Upload& upload);
absl::Status Admit(Admission& admission, Allocate& allocate);
absl::Status Admit(Admission& admission, Download& download);
absl::Status Admit(Admission& admission, DownloadInto& download);
absl::Status Admit(Admission& admission, ReadShape& read);
absl::Status Admit(Admission& admission, CopyValue& copy);
absl::Status Admit(Admission& admission, Advise& advise);
// admit_bytes.cc
absl::Status Admit(Admission& admission, WriteBytes& write);
absl::Status Admit(Admission& admission, ReadBytes& read);
absl::Status Admit(Admission& admission, ReadBytesInto& read);
absl::Status Admit(Admission& admission, CopyBytes& copy);
// admit_addresses.cc
absl::Status Admit(Admission& admission, Register& registration);
absl::Status Admit(Admission& admission, Resolve& resolve);
absl::Status Admit(Admission& admission, AllocatePinned& allocate);
// admit_handles.cc
absl::Status Admit(Admission& admission, Await& await);
absl::Status Admit(Admission& admission, Deconstruct& deconstruct);
absl::Status Admit(Admission& admission, SplitByReplica& split);
absl::Status Admit(Admission& admission, JoinByReplica& join);
absl::Status Admit(Admission& admission, Release& release);
absl::Status Admit(Admission& admission, Reassign& reassign);
// admit_management.cc
absl::Status Admit(Admission& admission, Survey& survey);
absl::Status Admit(Admission& admission, Probe& probe);
absl::Status Admit(Admission& admission, StartTrace& start);
absl::Status Admit(Admission& admission, StopTrace& stop);
absl::Status Admit(Admission& admission, ResetDevice& reset);

/// Stops a replica's requests, and takes its buffers from every handle.
void LoseDevice(Ledger& ledger, RequestTable& requests, int replica, const absl::Status& cause);

}  // namespace chorus
