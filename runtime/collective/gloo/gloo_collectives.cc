#include "chorus/runtime/collective/gloo/gloo_collectives.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <map>
#include <set>

#include "chorus/runtime/collective/gloo/algorithms.h"
#include "chorus/runtime/collective/gloo/stage.h"
#include "chorus/runtime/collective/wait_report.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// What a replica keeps from one launch to the next.
struct Station {
  Station(const mesh::Device& device, const GlooCollectives::Member& member,
          const GlooCollectives::Options& options)
      : fabric(member.fabric),
        stage(member.executor),
        endpoint(device, member.replica, options.replica_count, fabric ? fabric->device() : "",
                 options.notify) {}

  const std::shared_ptr<Fabric> fabric;
  mesh::Stage stage;
  HostBuffer landing;
  HostBuffer bundle;
  mesh::Endpoint endpoint;
};
using Stations = std::map<int, Station>;

class GlooCommunicator final : public CallCommunicator {
 public:
  GlooCommunicator(Station& station, uint64_t launch, int rank,
                   std::span<const Participant> participants)
      : CallCommunicator(rank, participants), station_(station), launch_(launch) {}

  void Join(const Cancellation& cancellation) { cancellation_ = &cancellation; }
  void Finish() { station_.endpoint.Finish(launch_); }

  int replica() const { return station_.endpoint.replica(); }
  const mesh::Endpoint::Stall& stall() const { return stall_; }

 private:
  int ReplicaOf(int rank) const { return participants()[rank].replica; }

  // Endpoints go by runtime-wide numbers, so this translates the ranks of the call.
  absl::Status Run(const CollectiveCall& ranked) override {
    if (std::ranges::all_of(ranked.buffers, [](auto& buffer) { return buffer.input.size == 0; }))
      return absl::OkStatus();
    group_.clear();
    for (const int rank : ranked.group) group_.push_back(ReplicaOf(rank));
    CollectiveCall call = ranked;
    call.group = group_;
    mesh::Endpoint::Call step = {launch_,     cancellation_,      &stall_,
                                 call.name(), call.Fingerprint(), call.group};
    CHORUS_RETURN_IF_ERROR(station_.endpoint.Join(step));
    if (station_.fabric != nullptr) {
      CHORUS_ASSIGN_OR_RETURN(const bool done, RunOnFabric(call, step));
      if (done) return absl::OkStatus();
    }
    pairs_.clear();
    for (const auto& [source, target] : ranked.pairs)
      pairs_.emplace_back(ReplicaOf(source), ReplicaOf(target));
    call.pairs = pairs_;
    // In a permute, a replica waits only for those that it sends to or receives from.
    absl::InlinedVector<int, 3> partners = {replica()};
    for (const auto& [source, target] : call.pairs) {
      const int other = source == replica() ? target : target == replica() ? source : replica();
      if (std::ranges::count(partners, other) == 0) partners.push_back(other);
    }
    if (call.kind == CollectiveCall::kPermute) step.group = partners;
    return station_.stage.Run(*call.queue, call.buffers, [&](std::span<const ReduceBuffer> host) {
      return station_.endpoint.Run(
          step, [&] { return mesh::RunCollective(MemberOf(step.group), call, host); });
    });
  }

  absl::StatusOr<bool> RunOnFabric(const CollectiveCall& call, const mesh::Endpoint::Call& step) {
    const mesh::Member member = MemberOf(call.group);
    absl::InlinedVector<std::string_view, 16> devices;
    for (const int other : call.group) devices.push_back(station_.endpoint.fabric_device(other));
    const auto meet = [&](std::string_view said) -> absl::StatusOr<std::string> {
      std::string own(said);
      std::string all(own.size() * call.group.size(), '\0');
      CHORUS_RETURN_IF_ERROR(station_.endpoint.Run(step, [&] {
        mesh::AllGather(member, {own.data(), std::ssize(own)}, {all.data(), std::ssize(all)});
        return absl::OkStatus();
      }));
      return all;
    };
    return station_.fabric->Run(call, {member.index, devices, meet, *cancellation_});
  }

  mesh::Member MemberOf(ReplicaGroup group) const {
    const auto index = static_cast<int>(std::ranges::find(group, replica()) - group.begin());
    return {station_.endpoint, group, index, station_.landing, station_.bundle};
  }

  Station& station_;
  const uint64_t launch_;
  const Cancellation* cancellation_ = nullptr;
  mesh::Endpoint::Stall stall_;
  // Those of the current call.
  std::vector<int> group_;
  std::vector<std::pair<int, int>> pairs_;
};

class GlooSession final : public CollectiveSession {
 public:
  GlooSession(std::shared_ptr<Stations> stations, uint64_t launch,
              std::vector<Participant> participants)
      : stations_(std::move(stations)), participants_(std::move(participants)) {
    for (int rank = 0; rank < std::ssize(participants_); ++rank) {
      const auto station = stations_->find(participants_[rank].replica);
      if (station != stations_->end())
        communicators_.try_emplace(rank, station->second, launch, rank, participants_);
    }
  }

  Communicator& Join(int rank, const Cancellation& cancellation) override {
    GlooCommunicator& communicator = communicators_.at(rank);
    communicator.Join(cancellation);
    return communicator;
  }
  void Leave(int rank, bool succeeded) override {
    if (succeeded) communicators_.at(rank).Finish();
  }

  std::string DescribeWaits() const override {
    std::set<int> stalled;
    for (const auto& [rank, member] : communicators_) {
      if (member.stall().awaited >= 0) stalled.insert(member.replica());
    }
    // A member that is itself stalled is not the cause, unless they all wait for each other.
    WaitReport causes;
    WaitReport others;
    for (const auto& [rank, member] : communicators_) {
      if (const int awaited = member.stall().awaited; awaited >= 0)
        (stalled.contains(awaited) ? others : causes).Add(member.stall().name.load(), awaited);
    }
    const std::string text = causes.ToString();
    return text.empty() ? others.ToString() : text;
  }

 private:
  const std::shared_ptr<Stations> stations_;
  const std::vector<Participant> participants_;
  // Of this process's members, by rank.
  std::map<int, GlooCommunicator> communicators_;
};

class Mesh final : public GlooCollectives {
 public:
  Mesh(const mesh::Device& device, const Options& options) {
    for (const Member& member : options.members)
      stations_->try_emplace(member.replica, device, member, options);
  }

  std::unique_ptr<CollectiveSession> Begin(uint64_t launch,
                                           std::vector<Participant> participants) override {
    return std::make_unique<GlooSession>(stations_, launch, std::move(participants));
  }

  absl::Status Deliver(PeerNotice notice) override {
    const auto station = stations_->find(notice.to);
    if (station == stations_->end())
      return InvalidArgument("replica ", notice.to, " is not in this process");
    return station->second.endpoint.Deliver(std::move(notice));
  }

 private:
  const std::shared_ptr<Stations> stations_ = std::make_shared<Stations>();
};

}  // namespace

absl::StatusOr<std::shared_ptr<GlooCollectives>> GlooCollectives::Create(const Options& options) {
  CHORUS_ASSIGN_OR_RETURN(const mesh::Device device,
                          mesh::OpenDevice(options.host, options.interface));
  return std::make_shared<Mesh>(device, options);
}

}  // namespace chorus
