// What every implementation of Collectives owes to executions on ordered lists of replicas.

#include <absl/strings/match.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "chorus/runtime/collective/shared_memory_collectives.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/wait.h"
#include "chorus/runtime/host/host_platform.h"
#include "tests/support/status.h"

#ifdef CHORUS_HAS_GLOO
#include "chorus/runtime/collective/gloo/gloo_collectives.h"
#endif

namespace chorus::testing {
namespace {

enum class Transport : uint8_t { kSharedMemory, kGlooOverTcp, kGlooOverMessages };

Transport EachTransport() {
#ifdef CHORUS_HAS_GLOO
  return GENERATE(Transport::kSharedMemory, Transport::kGlooOverTcp, Transport::kGlooOverMessages);
#else
  return Transport::kSharedMemory;
#endif
}

/// Host replicas. With Gloo, the even and the odd ones act as two processes.
class Replicas {
 public:
  Replicas(Transport transport, int count)
      : executors_(Unwrap(MakeHostPlatform()->CreateExecutors(count))) {
    if (transport == Transport::kSharedMemory) processes_ = {MakeSharedMemoryCollectives()};
#ifdef CHORUS_HAS_GLOO
    std::signal(SIGPIPE, SIG_IGN);
    if (transport == Transport::kSharedMemory) return;
    const PeerOptions options = {.host = transport == Transport::kGlooOverTcp ? "127.0.0.1" : "",
                                 .replicas = count,
                                 .silence_limit = absl::Seconds(60),
                                 .send = [this](PeerMessage message) {
                                   messages_.Push(std::move(message));
                                   Wake(&messages_);
                                 }};
    for (int process = 0; process < 2; ++process) {
      std::vector<GlooCollectives::Member> members;
      for (int replica = process; replica < count; replica += 2)
        members.push_back({replica, executors_[replica]});
      processes_.push_back(
          Unwrap(GlooCollectives::Create(options, members, MakeSharedMemoryCollectives())));
    }
    carrier_ = std::jthread([this](const std::stop_token& stop) { Carry(stop); });
#endif
  }

  /// One execution, with a cancellation for each member.
  class Launch {
   public:
    using Body = absl::FunctionRef<absl::Status(Communicator&, CommandQueue&)>;

    Launch(Replicas& owner, uint64_t number, std::vector<int> list)
        : replicas(std::move(list)), cancellations(replicas.size()), owner_(owner) {
      for (size_t process = 0; process < owner.processes_.size(); ++process) {
        std::vector<Participant> participants;
        participants.reserve(replicas.size());
        for (const int replica : replicas)
          participants.push_back({replica, owner.ProcessOf(replica) == process ? replica : -1});
        // A session that loses the race to be the launch's is thrown away.
        owner.processes_[process]->Begin(number, participants);
        sessions_.push_back(owner.processes_[process]->Begin(number, participants));
      }
    }

    absl::Status Run(int rank, Body body) {
      const std::shared_ptr<Executor> executor = owner_.executors_[replicas[rank]]->Clone();
      const auto queue = *executor->CreateQueue();
      absl::Status status = body(SessionOf(rank).Join(rank, cancellations[rank]), *queue);
      SessionOf(rank).Leave(rank, status.ok());
      return status;
    }

    /// The sum of the members' replica numbers, by an all-reduce of all ranks.
    absl::StatusOr<int32_t> Sum(int rank) {
      int32_t sum = replicas[rank];
      std::vector<int> everyone(replicas.size());
      std::iota(everyone.begin(), everyone.end(), 0);
      CHORUS_RETURN_IF_ERROR(Run(rank, [&](Communicator& peers, CommandQueue& queue) {
        const ReduceBuffer buffer = {ElementType::kS32, {&sum, 4}, {&sum, 4}};
        return peers.AllReduce(queue, everyone, Reduction::kSum, {&buffer, 1});
      }));
      return sum;
    }

    void AwaitWaits(int rank, std::string_view text) {
      while (SessionOf(rank).DescribeWaits() != text) std::this_thread::yield();
    }
    CollectiveSession& SessionOf(int rank) { return *sessions_[owner_.ProcessOf(replicas[rank])]; }

    const std::vector<int> replicas;
    std::vector<Cancellation> cancellations;

   private:
    Replicas& owner_;
    std::vector<std::unique_ptr<CollectiveSession>> sessions_;
  };

  /// Called while nothing runs.
  Launch& Add(uint64_t number, std::vector<int> list) {
    return launches_.try_emplace(number, *this, number, std::move(list)).first->second;
  }

  /// Returns once a waiting member has asked after its peer, where the transport does that.
  void AwaitStallNotice() {
    const int before = stall_notices_;
    if (processes_.size() > 1) WaitUntil(this, [&] { return stall_notices_ > before; });
  }

 private:
  size_t ProcessOf(int replica) const { return replica % processes_.size(); }

#ifdef CHORUS_HAS_GLOO
  Peers& PeersOf(int replica) {
    return static_cast<GlooCollectives&>(*processes_[ProcessOf(replica)]);
  }

  // Does what the workers' sessions and the application do between them.
  void Carry(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      WaitUntil(&messages_, [&] { return !messages_.empty(); }, absl::Milliseconds(1));
      for (int process = 0; process < 2; ++process) PeersOf(process).Poll();
      messages_.Drain([&](PeerMessage& message) {
        if (message.verdict.ok()) {
          PeersOf(message.to).Deliver(message, std::chrono::steady_clock::now());
        } else {
          for (Cancellation& member : launches_.at(message.launch).cancellations)
            member.Cancel(message.verdict);
        }
        stall_notices_ += message.stall ? 1 : 0;
        Wake(this);
      });
    }
  }

  MpscQueue<PeerMessage> messages_;
#endif

  const std::vector<std::shared_ptr<Executor>> executors_;
  std::vector<std::shared_ptr<Collectives>> processes_;
  std::map<uint64_t, Launch> launches_;
  std::atomic<int> stall_notices_ = 0;
  std::jthread carrier_;
};
using Launch = Replicas::Launch;

absl::Status Succeed(Communicator& /*peers*/, CommandQueue& /*queue*/) { return absl::OkStatus(); }
absl::Status Fail(Communicator& /*peers*/, CommandQueue& /*queue*/) { return Aborted("it broke"); }

// Gathers the members' replica numbers, and passes them round the ring of ranks.
absl::Status CheckOrder(Launch& launch, int rank) {
  const int size = static_cast<int>(launch.replicas.size());
  std::vector<int> everyone(size), gathered(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  std::vector<std::pair<int, int>> ring(size);
  for (const int source : everyone) ring[source] = {source, (source + 1) % size};
  int own = launch.replicas[rank], passed = -1;
  CHORUS_RETURN_IF_ERROR(launch.Run(rank, [&](Communicator& peers, CommandQueue& queue) {
    CHORUS_RETURN_IF_ERROR(
        peers.AllGather(queue, everyone, {&own, 4}, {gathered.data(), 4 * std::ssize(gathered)}));
    return peers.Permute(queue, ring, {&own, 4}, {&passed, 4});
  }));
  if (gathered == launch.replicas && passed == launch.replicas[(rank + size - 1) % size])
    return absl::OkStatus();
  return Internal("rank ", rank, " got the wrong data");
}

TEST_CASE("sessions of overlapping lists in any order run at once, around members that fail") {
  constexpr int kCount = 5;
  const Transport transport = EachTransport();
  std::mt19937 random(GENERATE(1, 2, 3));
  Replicas replicas(transport, kCount);
  // Each launch, and the rank that fails in it without calling a collective, if it has that rank.
  std::vector<std::pair<Launch*, size_t>> launches;
  for (uint64_t number = 1; number < 100; number += 1 + random() % 3) {
    std::vector<int> list(kCount);
    std::iota(list.begin(), list.end(), 0);
    std::ranges::shuffle(list, random);
    list.resize(1 + random() % kCount);
    launches.emplace_back(&replicas.Add(number, list), random() % 20);
  }
  std::vector<absl::Status> surprises(kCount);
  const auto serve = [&](int replica) {
    for (const auto& [launch, failing] : launches) {
      const std::vector<int>& list = launch->replicas;
      const auto rank = static_cast<int>(std::ranges::find(list, replica) - list.begin());
      if (rank == std::ssize(list)) continue;
      const absl::Status status =
          std::cmp_equal(rank, failing) ? launch->Run(rank, Fail) : CheckOrder(*launch, rank);
      if (failing < list.size() ? !absl::IsAborted(status) : !status.ok())
        surprises[replica].Update(Internal("unexpected ", status.ToString()));
      if (status.ok()) continue;
      for (Cancellation& member : launch->cancellations) member.Cancel(status);
    }
  };
  std::deque<std::jthread> threads;
  for (int replica = 0; replica < kCount; ++replica) threads.emplace_back(serve, replica);
  threads.clear();
  for (const absl::Status& surprise : surprises) REQUIRE_OK(surprise);
}

TEST_CASE("a member waits for a peer that failed or never joined until it is cancelled itself") {
  Replicas replicas(EachTransport(), 4);
  Launch& launch = replicas.Add(5, {3, 2});
  if (GENERATE(true, false)) CHECK(!launch.Run(1, Fail).ok());
  // The peer's later success says nothing of the earlier launch.
  REQUIRE_OK(replicas.Add(7, {2}).Run(0, Succeed));

  absl::StatusOr<int32_t> sum;
  std::jthread member([&] { sum = launch.Sum(0); });
  launch.AwaitWaits(0, "all-reduce is waiting for replica 2");
  replicas.AwaitStallNotice();
  launch.cancellations[0].Cancel(Aborted("the first cause"));
  member.join();
  REQUIRE_ERROR(sum, kAborted, "the first cause");
  CHECK(launch.SessionOf(0).DescribeWaits().empty());
}

TEST_CASE("a peer that succeeds without joining is named by its runtime-wide number") {
  Replicas replicas(EachTransport(), 4);
  Launch& launch = replicas.Add(5, {3, 2});
  Launch& later = replicas.Add(7, {2});
  const bool peer_is_first = GENERATE(true, false);
  const auto finish = [&] {
    REQUIRE_OK(launch.Run(1, Succeed));
    REQUIRE_OK(later.Run(0, Succeed));
  };
  if (peer_is_first) finish();
  absl::StatusOr<int32_t> sum;
  std::jthread member([&] { sum = launch.Sum(0); });
  if (!peer_is_first) {
    launch.AwaitWaits(0, "all-reduce is waiting for replica 2");
    finish();
  }
  member.join();
  REQUIRE_ERROR(sum, kFailedPrecondition,
                "replica 2 finished without joining the all-reduce that replica 3 has reached");
}

TEST_CASE("a meeting does not start with a member that has given up") {
  Replicas replicas(Transport::kSharedMemory, 3);
  Launch& launch = replicas.Add(1, {0, 1, 2});
  const int quitter = GENERATE(0, 1);
  std::vector<absl::StatusOr<int32_t>> sums(3);
  std::jthread first([&] { sums[quitter] = launch.Sum(quitter); });
  launch.AwaitWaits(0, Cat("all-reduce is waiting for replicas ", 1 - quitter, ", 2"));
  launch.cancellations[quitter].Cancel(Aborted("enough"));
  first.join();
  {
    const std::jthread second([&] { sums[1 - quitter] = launch.Sum(1 - quitter); });
    const std::jthread third([&] { sums[2] = launch.Sum(2); });
    launch.AwaitWaits(0, Cat("all-reduce is waiting for replica ", quitter));
    for (Cancellation& member : launch.cancellations) member.Cancel(Aborted("enough"));
  }
  for (const auto& sum : sums) REQUIRE_ERROR(sum, kAborted, "enough");
}

TEST_CASE("members that wait for each other in different groups do not hang") {
  Replicas replicas(Transport::kSharedMemory, 8);
  Launch& launch = replicas.Add(1, {7, 5, 6});
  std::vector<absl::Status> statuses(2);
  const auto run = [&](int rank, const std::vector<int>& group) {
    statuses[rank] = launch.Run(rank, [&](Communicator& peers, CommandQueue& queue) {
      return peers.AllGather(queue, group, {}, {});
    });
    for (Cancellation& member : launch.cancellations) member.Cancel(statuses[rank]);
  };
  {
    const std::jthread first(run, 0, std::vector{0, 1}), second(run, 1, std::vector{0, 1, 2});
  }
  for (const absl::Status& status : statuses) {
    REQUIRE_ERROR(status, kFailedPrecondition, "have reached different collectives");
    CHECK((absl::StrContains(status.message(), "7 and 5") ||
           absl::StrContains(status.message(), "5 and 7")));
  }
}

TEST_CASE("hundreds of members meet, and a missing one of any number is named") {
  constexpr int kCount = 200;
  Replicas replicas(Transport::kSharedMemory, kCount);
  std::vector<int> list(kCount);
  std::iota(list.rbegin(), list.rend(), 0);
  Launch& launch = replicas.Add(1, list);
  std::vector<absl::StatusOr<int32_t>> sums(kCount);
  std::deque<std::jthread> threads;
  for (int rank = 0; rank < kCount; ++rank) {
    if (rank != 100) threads.emplace_back([&, rank] { sums[rank] = launch.Sum(rank); });
  }
  launch.AwaitWaits(0, "all-reduce is waiting for replica 99");
  sums[100] = launch.Sum(100);
  threads.clear();
  for (const auto& sum : sums) REQUIRE(Unwrap(sum) == kCount * (kCount - 1) / 2);
}

}  // namespace
}  // namespace chorus::testing
