#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

/// Where the replicas of one execution, in one process, meet for each collective.
///
/// A meeting either starts for all of its members or for none, so no member ever reads the memory
/// of one that has given up.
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

  Rendezvous(int replicas, const Cancellation& cancellation);

  /// Waits for `group`, runs `work`, which must not wait on anything unbounded, and returns its
  /// status once every member has run theirs. `name` is a constant. Members must agree on it, the
  /// group and `size`, or all fail with FailedPrecondition.
  absl::Status Meet(int replica, ReplicaGroup group, const char* name, uint64_t size,
                    const void* payload, absl::FunctionRef<absl::Status(const Meeting&)> work);

  /// See CollectiveSession.
  void Leave(int replica);
  std::string DescribeWaits() const;

 private:
  // A member posts; the group's first member holds every post, then starts them all.
  enum State : int { kAway, kPosted, kHeld, kStarted, kLeft };

  struct alignas(64) Seat {
    std::atomic<State> state = kAway;
    std::atomic<int> leader = -1;
    std::atomic<const char*> name = nullptr;
    // The members, for DescribeWaits, of which only the first 64 replicas show.
    std::atomic<uint64_t> members = 0;
    uint64_t fingerprint = 0;
    const void* payload = nullptr;
    uint64_t exit_count = 0;
    // Members that have finished the meetings which this replica has led.
    std::atomic<uint64_t> exits = 0;
  };

  bool PostedFor(int member, int leader) const;
  absl::Status Lead(int replica, ReplicaGroup group);
  absl::Status Follow(int replica, int leader);
  absl::Status Departed(int member, int replica) const;

  const Cancellation& cancellation_;
  std::vector<Seat> seats_;
};

}  // namespace chorus
