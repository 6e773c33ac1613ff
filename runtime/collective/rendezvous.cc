#include "chorus/runtime/collective/rendezvous.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <set>
#include <string_view>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {

Rendezvous::Rendezvous(int replicas, const Cancellation& cancellation)
    : cancellation_(cancellation), seats_(replicas) {}

absl::Status Rendezvous::Meet(int replica, ReplicaGroup group, const char* name, uint64_t size,
                              const void* payload,
                              absl::FunctionRef<absl::Status(const Meeting&)> work) {
  const auto index =
      static_cast<int>(std::find(group.begin(), group.end(), replica) - group.begin());
  uint64_t fingerprint = size * 31 + std::hash<std::string_view>()(name);
  uint64_t members = 0;
  for (const int member : group) {
    if (member < 0 || member >= std::ssize(seats_)) {
      return InvalidArgument(name, " names replica ", member, ", but there are ", seats_.size());
    }
    fingerprint = fingerprint * 1000003 + member;
    if (member < 64) members |= uint64_t{1} << member;
  }
  if (index == std::ssize(group))
    return InvalidArgument("replica ", replica, " is in no group of ", name);

  Seat& seat = seats_[replica];
  Seat& leader = seats_[group[0]];
  seat.fingerprint = fingerprint;
  seat.payload = payload;
  seat.leader.store(group[0], std::memory_order_relaxed);
  seat.name.store(name, std::memory_order_relaxed);
  seat.members.store(members, std::memory_order_relaxed);
  seat.state = kPosted;
  Wake(&leader);
  if (absl::Status status = index == 0 ? Lead(replica, group) : Follow(replica, group[0]);
      !status.ok()) {
    seat.state = kAway;
    return status;
  }

  absl::InlinedVector<const void*, 16> payloads;
  for (const int member : group) payloads.push_back(seats_[member].payload);
  absl::Status status = work({index, payloads});
  const uint64_t exit_count = seat.exit_count;
  seat.state = kAway;
  if (++leader.exits == exit_count) Wake(&leader.exits);
  WaitUntil(&leader.exits, [&] { return leader.exits.load() >= exit_count; });
  return status;
}

bool Rendezvous::PostedFor(int member, int leader) const {
  // The leader is read on both sides of the state, so that it belongs to this post.
  const Seat& seat = seats_[member];
  return seat.leader == leader && seat.state == kPosted && seat.leader == leader;
}

absl::Status Rendezvous::Lead(int replica, ReplicaGroup group) {
  Seat& own = seats_[replica];
  int departed = -1;
  WaitUntil(&own, [&] {
    bool complete = true;
    for (const int member : group) {
      if (seats_[member].state == kLeft) departed = member;
      complete = complete && PostedFor(member, replica);
    }
    return complete || departed >= 0 || cancellation_.cancelled();
  });
  CHORUS_RETURN_IF_ERROR(cancellation_.status());
  if (departed >= 0) return Departed(departed, replica);

  absl::Status status;
  size_t held = 0;
  for (; held < group.size() && status.ok(); ++held) {
    Seat& seat = seats_[group[held]];
    State posted = kPosted;
    if (!seat.state.compare_exchange_strong(posted, kHeld)) {
      status = cancellation_.cancelled() ? cancellation_.status() : Departed(group[held], replica);
      break;
    }
    if (seat.fingerprint != own.fingerprint) {
      status = FailedPrecondition("replicas ", replica, " and ", group[held],
                                  " have reached different collectives: ", own.name.load(), " and ",
                                  seat.name.load(), ", or other sizes or groups");
    }
  }
  const uint64_t exit_count = own.exits.load() + group.size();
  for (const int member : group.first(held)) {
    seats_[member].exit_count = exit_count;
    seats_[member].state = status.ok() ? kStarted : kPosted;
    if (member != replica) Wake(&seats_[member]);
  }
  return status;
}

absl::Status Rendezvous::Follow(int replica, int leader) {
  Seat& own = seats_[replica];
  while (true) {
    WaitUntil(&own, [&] {
      const State state = own.state;
      return state == kStarted ||
             (state == kPosted && (cancellation_.cancelled() || seats_[leader].state == kLeft));
    });
    State state = kPosted;
    if (own.state.compare_exchange_strong(state, kAway)) {
      return cancellation_.cancelled() ? cancellation_.status() : Departed(leader, replica);
    }
    if (state == kStarted) return absl::OkStatus();
  }
}

absl::Status Rendezvous::Departed(int member, int replica) const {
  return FailedPrecondition("replica ", member, " finished without joining the ",
                            seats_[replica].name.load(), " that replica ", replica, " has reached");
}

void Rendezvous::Leave(int replica) {
  seats_[replica].state = kLeft;
  for (const Seat& seat : seats_) Wake(&seat);
}

std::string Rendezvous::DescribeWaits() const {
  std::set<std::string> waits;
  for (const Seat& seat : seats_) {
    if (seat.state != kPosted) continue;
    std::string missing;
    int count = 0;
    for (uint64_t members = seat.members; members != 0; members &= members - 1) {
      const int member = std::countr_zero(members);
      if (!PostedFor(member, seat.leader))
        absl::StrAppend(&missing, count++ > 0 ? ", " : "", member);
    }
    if (count > 0)
      waits.insert(
          Cat(seat.name.load(), " is waiting for replica", count > 1 ? "s " : " ", missing));
  }
  std::string text;
  for (const std::string& wait : waits) absl::StrAppend(&text, text.empty() ? "" : "; ", wait);
  return text;
}

}  // namespace chorus
