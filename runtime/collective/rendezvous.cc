#include "chorus/runtime/collective/rendezvous.h"

#include <algorithm>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "chorus/runtime/collective/wait_report.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

constexpr int kNobody = -1;

}  // namespace

/// A link in one member's list of its groups.
struct Rendezvous::Membership {
  Group* group = nullptr;
  Membership* next = nullptr;
};

/// An ordered set of ranks, and the state of its meetings, which happen one after another.
///
/// The counters run on from one meeting to the next. With n members, the k-th meeting is complete
/// when `arrivals` is k * n. The last member to arrive then sets `started` to that count, and
/// nobody returns before `exits` has reached it too.
struct Rendezvous::Group {
  explicit Group(ReplicaGroup members)
      : ranks(members.begin(), members.end()),
        payloads(members.size()),
        memberships(members.size(), {this}) {}

  /// The size of the group if `rank` is not in it.
  size_t IndexOf(int rank) const {
    if (rank < std::ssize(ranks) && ranks[rank] == rank) return rank;
    return std::ranges::find(ranks, rank) - ranks.begin();
  }

  const std::vector<int> ranks;
  /// Each member writes its own before it arrives.
  std::vector<const void*> payloads;
  std::vector<Membership> memberships;
  /// The next group with the same first member.
  Group* next = nullptr;

  /// A member that gives up takes its arrival back, which it may only do while the meeting is
  /// incomplete.
  std::atomic<uint64_t> arrivals = 0;
  std::atomic<uint64_t> started = 0;
  std::atomic<uint64_t> exits = 0;
  /// Whether the members of the latest meeting agree. It is written before `started`.
  absl::Status agreement;
  /// The first member to have finished, after which no further meeting can be complete.
  std::atomic<int> finished_rank = kNobody;
};

Rendezvous::Rendezvous(std::vector<Participant> participants)
    : participants_(std::move(participants)), seats_(participants_.size()) {}

Rendezvous::~Rendezvous() {
  for (const Seat& seat : seats_) {
    for (const Group* group = seat.led; group != nullptr;) delete std::exchange(group, group->next);
  }
}

absl::Status Rendezvous::Meet(int rank, ReplicaGroup ranks, const char* name, uint64_t size,
                              const void* payload,
                              absl::FunctionRef<absl::Status(const Meeting&)> work) {
  Seat& seat = seats_[rank];
  CHORUS_RETURN_IF_ERROR(seat.cancellation->status());
  CHORUS_ASSIGN_OR_RETURN(Group* const group, FindGroup(ranks, name));
  const size_t index = group->IndexOf(rank);
  if (index == ranks.size())
    return InvalidArgument("replica ", participants_[rank].replica, " is in no group of ", name);

  group->payloads[index] = payload;
  seat.size = size;
  seat.name.store(name, std::memory_order_relaxed);
  seat.group = group;
  const absl::StatusOr<uint64_t> complete = Arrive(rank, *group);
  seat.group = nullptr;
  CHORUS_RETURN_IF_ERROR(complete.status());

  absl::Status status = group->agreement;
  if (status.ok()) status = work({static_cast<int>(index), group->payloads});
  // The others may still be using this member's memory, so a cancellation cannot end this wait.
  if (++group->exits == *complete) Wake(&group->exits);
  WaitUntil(&group->exits, [&] { return group->exits.load() >= *complete; });
  return status;
}

absl::StatusOr<Rendezvous::Group*> Rendezvous::FindGroup(ReplicaGroup ranks, const char* name) {
  if (ranks.empty()) return InvalidArgument(name, " has an empty group");
  CHORUS_RETURN_IF_ERROR(CheckRank(name, ranks[0], seats_.size()));
  std::atomic<Group*>& list = seats_[ranks[0]].led;
  Group* head = list.load();
  std::unique_ptr<Group> made;
  do {
    for (Group* known = head; known != nullptr; known = known->next) {
      if (known->ranks.size() == ranks.size() &&
          std::equal(ranks.begin(), ranks.end(), known->ranks.begin())) {
        return known;
      }
    }
    if (made == nullptr) {
      for (const int rank : ranks) CHORUS_RETURN_IF_ERROR(CheckRank(name, rank, seats_.size()));
      made = std::make_unique<Group>(ranks);
    }
    made->next = head;
  } while (!list.compare_exchange_strong(head, made.get()));
  Enrol(*made);
  return made.release();
}

// This links the group before it reads `finished`, and Leave sets that before it reads the links,
// so one of the two abandons the group.
void Rendezvous::Enrol(Group& group) {
  for (size_t i = 0; i < group.ranks.size(); ++i) {
    Seat& seat = seats_[group.ranks[i]];
    Membership& link = group.memberships[i];
    link.next = seat.memberships.load();
    while (!seat.memberships.compare_exchange_weak(link.next, &link)) {
    }
    if (seat.finished) Abandon(group, group.ranks[i]);
  }
}

void Rendezvous::Leave(int rank, bool succeeded) {
  // After a failure the peers wait on, so that what they report is its cause.
  if (!succeeded) return;
  Seat& seat = seats_[rank];
  seat.finished = true;
  for (const Membership* link = seat.memberships; link != nullptr; link = link->next)
    Abandon(*link->group, rank);
}

void Rendezvous::Abandon(Group& group, int finished_rank) {
  int nobody = kNobody;
  if (!group.finished_rank.compare_exchange_strong(nobody, finished_rank)) return;
  for (const int rank : group.ranks) {
    if (seats_[rank].group == &group) Wake(&seats_[rank]);
  }
}

absl::StatusOr<uint64_t> Rendezvous::Arrive(int rank, Group& group) {
  CHORUS_RETURN_IF_ERROR(CheckForDeadlock(rank, group));
  const Seat& seat = seats_[rank];
  const uint64_t members = group.ranks.size();
  const uint64_t earlier = group.arrivals++;
  const uint64_t complete = (earlier / members + 1) * members;
  if (earlier + 1 == complete) Start(group, complete);

  const auto started = [&] { return group.started.load() == complete; };
  WaitUntil(&seat, *seat.cancellation, [&] { return started() || group.finished_rank != kNobody; });
  for (uint64_t count = group.arrivals; count < complete;) {
    if (!group.arrivals.compare_exchange_weak(count, count - 1)) continue;
    CHORUS_RETURN_IF_ERROR(seat.cancellation->status());
    return FailedPrecondition("replica ", participants_[group.finished_rank].replica,
                              " finished without joining the ", seat.name.load(), " that replica ",
                              participants_[rank].replica, " has reached");
  }
  // It is too late to give up, since the last member has arrived and counts on this one.
  WaitUntil(&seat, started);
  return complete;
}

void Rendezvous::Start(Group& group, uint64_t complete) {
  const Seat& first = seats_[group.ranks[0]];
  const std::string_view name = first.name.load();
  const auto differing = std::ranges::find_if(group.ranks, [&](int rank) {
    return seats_[rank].size != first.size || seats_[rank].name.load() != name;
  });
  group.agreement =
      differing == group.ranks.end() ? absl::OkStatus() : Mismatch(group.ranks[0], *differing);
  group.started = complete;
  for (const int rank : group.ranks) Wake(&seats_[rank]);
}

// Two members that wait for each other in different groups never meet. The first member looks at
// all the others and they look only at it, which keeps the cost linear. Each has set its own
// `group` before it looks, so the later of the two sees the earlier.
absl::Status Rendezvous::CheckForDeadlock(int rank, const Group& group) const {
  const ReplicaGroup ranks = group.ranks;
  for (const int other : rank == ranks[0] ? ranks : ranks.first(1)) {
    const Group* const theirs = seats_[other].group;
    if (theirs != nullptr && theirs != &group && theirs->IndexOf(rank) < theirs->ranks.size())
      return Mismatch(rank, other);
  }
  return absl::OkStatus();
}

absl::Status Rendezvous::Mismatch(int rank, int other) const {
  return FailedPrecondition("replicas ", participants_[rank].replica, " and ",
                            participants_[other].replica,
                            " have reached different collectives: ", seats_[rank].name.load(),
                            " and ", seats_[other].name.load(), ", or other sizes or groups");
}

std::string Rendezvous::DescribeWaits() const {
  WaitReport report;
  std::set<const Group*> seen;
  for (const Seat& seat : seats_) {
    const Group* const group = seat.group;
    if (group == nullptr || !seen.insert(group).second) continue;
    // A meeting that has started waits for nobody.
    if (group->started == group->arrivals) continue;
    for (const int rank : group->ranks) {
      if (seats_[rank].group != group) report.Add(seat.name.load(), participants_[rank].replica);
    }
  }
  return report.ToString();
}

}  // namespace chorus
