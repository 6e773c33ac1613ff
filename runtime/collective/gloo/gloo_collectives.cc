#include "chorus/runtime/collective/gloo/gloo_collectives.h"

#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <future>

#include "chorus/runtime/collective/gloo/algorithms.h"
#include "chorus/runtime/collective/gloo/group.h"
#include "chorus/runtime/collective/gloo/stage.h"
#include "chorus/runtime/collective/wait_report.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

using mesh::Group;

// Placement can name any number of groups, and each has a connection to every member.
constexpr size_t kMaxGroups = 64;

absl::StatusOr<Group::Device> OpenTcp(const std::string& host, const std::string& interface) try {
  gloo::transport::tcp::attr where(host.c_str());
  where.iface = interface;
  if (host.empty() && interface.empty()) return nullptr;
  // Gloo's thread spins while ours holds a connection's lock, so it must not take our core when it
  // wakes. It inherits the policy and the name of the thread that makes it.
  return std::async(std::launch::async,
                    [&] {
                      const sched_param priority = {};
                      sched_setscheduler(0, SCHED_BATCH, &priority);
                      pthread_setname_np(pthread_self(), "gloo");
                      return gloo::transport::tcp::CreateDevice(where);
                    })
      .get();
} catch (const std::exception& error) {
  return InvalidArgument("collectives cannot listen on ", interface.empty() ? host : interface,
                         ": ", error.what());
}

// What a replica keeps from one launch to the next.
struct Station {
  Station(Group::Device tcp, const GlooCollectives::Member& member, const PeerOptions& options)
      : tcp(std::move(tcp)),
        fabric(member.fabric),
        stage(member.executor),
        endpoint(member.replica, options) {}

  Group& Meet(const std::vector<int>& members) {
    if (const auto known = groups.find(members); known != groups.end() && known->second->Greet())
      return *known->second;
    mesh::ThrowIfError(endpoint.cancellation().status());
    if (groups.size() >= kMaxGroups) {
      const auto oldest = std::ranges::min_element(
          groups, {}, [](const auto& entry) { return entry.second->last_launch(); });
      if (oldest->second->last_launch() < endpoint.launch()) groups.erase(oldest);
    }
    // The old connections go only now, when no member can be reading an earlier launch from them.
    auto made =
        std::make_unique<Group>(endpoint, members, tcp, fabric ? fabric->device() : "", abandoned);
    Group& group = *(groups[members] = std::move(made));
    if (!group.Greet()) throw std::runtime_error("a new connection does not lead to its replica");
    return group;
  }

  const Group::Device tcp;
  const std::shared_ptr<Fabric> fabric;
  mesh::Stage stage;
  mesh::Endpoint endpoint;
  std::vector<std::shared_ptr<void>> abandoned;
  std::map<std::vector<int>, std::unique_ptr<Group>> groups;
};
using Stations = std::map<int, Station>;

struct GlooCommunicator final : CallCommunicator {
  GlooCommunicator(Station& station, uint64_t launch, int rank, std::span<const Participant> all)
      : CallCommunicator(rank, all), station(station), launch(launch) {}

  absl::Status Run(const CollectiveCall& ranked) override {
    if (std::ranges::all_of(ranked.buffers, [](auto& buffer) { return buffer.input.size == 0; }))
      return absl::OkStatus();
    std::vector<int> members;
    for (const int rank : ranked.group) members.push_back(participants()[rank].replica);
    CollectiveCall call = ranked;
    call.group = members;
    station.endpoint.Begin(launch, *cancellation, call);
    Group* group = nullptr;
    CHORUS_RETURN_IF_ERROR(Guarded(call, nullptr, [&] { group = &station.Meet(members); }));
    if (station.fabric != nullptr) {
      CHORUS_ASSIGN_OR_RETURN(const bool done, RunOnFabric(call, *group));
      if (done) return absl::OkStatus();
    }
    return station.stage.Run(*call.queue, call.buffers, [&](std::span<const ReduceBuffer> host) {
      return Guarded(call, group, [&] { mesh::RunCollective(group->context(), call, host); });
    });
  }

  absl::StatusOr<bool> RunOnFabric(const CollectiveCall& call, Group& group) {
    const std::vector<std::string_view> devices(group.fabrics().begin(), group.fabrics().end());
    const auto meet = [&](std::string_view said) -> absl::StatusOr<std::string> {
      std::string own(said);
      std::string all(own.size() * call.group.size(), '\0');
      const ReduceBuffer words = {{}, {own.data(), std::ssize(own)}, {all.data(), std::ssize(all)}};
      CollectiveCall gather = call;
      gather.kind = CollectiveCall::kAllGather;
      CHORUS_RETURN_IF_ERROR(Guarded(
          call, &group, [&] { mesh::RunCollective(group.context(), gather, {&words, 1}); }));
      return all;
    };
    return station.fabric->Run(call, {group.context()->rank, devices, meet, *cancellation});
  }

  absl::Status Guarded(const CollectiveCall& call, Group* group, absl::FunctionRef<void()> work) {
    absl::Status failure;
    try {
      work();
      return absl::OkStatus();
    } catch (const absl::BadStatusOrAccess& error) {
      failure = error.status();
    } catch (const std::exception& error) {
      failure = Unavailable(call.name(), " cannot reach the other replicas: ", error.what());
    }
    if (group != nullptr) group->Spoil();
    // A connection usually breaks because of some other failure, whose news is on its way.
    if (absl::IsUnavailable(failure))
      CHORUS_RETURN_IF_ERROR(WaitUntilCancelled(*cancellation, absl::Seconds(2)));
    return failure;
  }

  Station& station;
  const uint64_t launch;
  const Cancellation* cancellation = nullptr;
};

class GlooSession final : public CollectiveSession {
 public:
  GlooSession(std::shared_ptr<Stations> stations, uint64_t launch, std::vector<Participant> all)
      : stations_(std::move(stations)), participants_(std::move(all)) {
    for (int rank = 0; rank < std::ssize(participants_); ++rank) {
      if (const auto own = stations_->find(participants_[rank].replica); own != stations_->end())
        members_.try_emplace(rank, own->second, launch, rank, participants_);
    }
  }

  Communicator& Join(int rank, const Cancellation& cancellation) override {
    members_.at(rank).cancellation = &cancellation;
    return members_.at(rank);
  }
  void Leave(int rank, bool succeeded) override {
    members_.at(rank).station.endpoint.End(members_.at(rank).launch, succeeded);
  }

  std::string DescribeWaits() const override {
    // A member that is itself waiting is not the cause, unless they all wait for each other.
    WaitReport causes;
    WaitReport others;
    for (const auto& [rank, member] : members_) {
      const auto wait = member.station.endpoint.waiting();
      if (wait == nullptr || wait->launch != member.launch) continue;
      const auto awaited = stations_->find(wait->peer);
      const bool stuck = awaited != stations_->end() && awaited->second.endpoint.waiting();
      if (wait->peer != member.station.endpoint.replica)
        (stuck ? others : causes).Add(wait->collective, wait->peer);
    }
    const std::string text = causes.ToString();
    return text.empty() ? others.ToString() : text;
  }

 private:
  const std::shared_ptr<Stations> stations_;
  const std::vector<Participant> participants_;
  // Those of this process, by rank.
  std::map<int, GlooCommunicator> members_;
};

struct Mesh final : GlooCollectives {
  std::unique_ptr<CollectiveSession> Begin(uint64_t launch, std::vector<Participant> all) override {
    if (std::ranges::count(all, -1, &Participant::executor) == 0)
      return local->Begin(launch, std::move(all));
    return std::make_unique<GlooSession>(stations, launch, std::move(all));
  }
  void Deliver(PeerMessage message, TimePoint now) override {
    stations->at(message.to).endpoint.Deliver(std::move(message), now);
  }
  void Poll() override {
    for (auto& [replica, station] : *stations) station.endpoint.Poll();
  }

  const std::shared_ptr<Stations> stations = std::make_shared<Stations>();
  std::shared_ptr<Collectives> local;
};

}  // namespace

absl::Status CheckInterface(const std::string& interface) {
  return OpenTcp("", interface).status();
}

absl::StatusOr<std::shared_ptr<GlooCollectives>> GlooCollectives::Create(
    const PeerOptions& options, const std::vector<Member>& members,
    std::shared_ptr<Collectives> local) {
  CHORUS_ASSIGN_OR_RETURN(const Group::Device tcp, OpenTcp(options.host, options.interface));
  auto mesh = std::make_shared<Mesh>();
  mesh->local = std::move(local);
  for (const Member& member : members)
    mesh->stations->try_emplace(member.replica, tcp, member, options);
  return mesh;
}

}  // namespace chorus
