#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

/// Where the members of one execution, in one process, meet for each collective.
///
/// A meeting either starts for all of its members or for none, so no member ever reads the memory
/// of one that has given up. Its cost is in proportion to the size of its group.
class Rendezvous {
 public:
  /// What a member sees once all have arrived.
  struct Meeting {
    /// This member's place in the group.
    int index = 0;
    /// What each member brought, in the group's order.
    std::span<const void* const> payloads;

    int size() const { return static_cast<int>(payloads.size()); }
    template <class T>
    const T& payload(int member) const {
      return *static_cast<const T*>(payloads[member]);
    }
  };

  explicit Rendezvous(std::vector<Participant> participants);
  ~Rendezvous();

  /// By rank.
  std::span<const Participant> participants() const { return participants_; }

  /// See CollectiveSession.
  void Join(int rank, const Cancellation& cancellation) {
    seats_[rank].cancellation = &cancellation;
  }
  void Leave(int rank, bool succeeded);
  std::string DescribeWaits() const;

  /// Waits for `ranks`, runs `work`, which must not wait on anything unbounded, and returns its
  /// status once every member has run theirs. `name` is a constant. Members that disagree on it or
  /// on `size` all fail with FailedPrecondition. So does at least one of those that wait for each
  /// other in different groups with the same first member.
  absl::Status Meet(int rank, ReplicaGroup ranks, const char* name, uint64_t size,
                    const void* payload, absl::FunctionRef<absl::Status(const Meeting&)> work);

 private:
  struct Group;
  struct Membership;

  /// One member's state. The member sleeps on its seat's address until its meeting starts.
  struct alignas(64) Seat {
    const Cancellation* cancellation = nullptr;
    /// The group that the member is meeting, or null. It is cleared before the meeting can end for
    /// anyone, so a member that finds a peer here in a group of its own knows that the peer waits.
    std::atomic<const Group*> group = nullptr;
    /// Those of the member's latest call.
    std::atomic<const char*> name = nullptr;
    uint64_t size = 0;
    /// The member's program has succeeded, so it will come to no more meetings.
    std::atomic<bool> finished = false;
    /// Lists that only grow: the groups whose first member this is, which the seat owns, and all
    /// the groups that it is in.
    std::atomic<Group*> led = nullptr;
    std::atomic<Membership*> memberships = nullptr;
  };

  /// The one Group of `ranks`, which is made by the first member that asks.
  absl::StatusOr<Group*> FindGroup(ReplicaGroup ranks, const char* name);
  void Enrol(Group& group);
  void Abandon(Group& group, int finished_rank);

  /// Waits for a meeting of `group` to start, and gives the count at which it is complete. After
  /// an error the member is no longer counted.
  absl::StatusOr<uint64_t> Arrive(int rank, Group& group);
  void Start(Group& group, uint64_t complete);
  absl::Status CheckForDeadlock(int rank, const Group& group) const;
  absl::Status Mismatch(int rank, int other) const;

  const std::vector<Participant> participants_;
  std::vector<Seat> seats_;
};

}  // namespace chorus
