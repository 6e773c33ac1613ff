// Random pipelines of opened feeds, with one fault each, in every order of messages that a seed
// gives.

#include <algorithm>
#include <numeric>

#include "tests/actors/seeds.h"
#include "tests/actors/simulator.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

#ifdef CHORUS_TEST_NETWORK
#include "tests/actors/simulated_network.h"
#endif
#ifdef CHORUS_TEST_STAND_IN
#include "tests/cuda_stand_in/fixture.h"
#endif

namespace chorus::testing {
namespace {

class RandomPipeline {
 public:
  RandomPipeline(unsigned seed, const std::string& platform,
                 std::unique_ptr<SimulatedNetwork> network = nullptr)
      : random_(seed),
        fault_(static_cast<Fault>(Below(kFaults))),
        simulator_(random_,
                   {.platform = platform,
                    .replicas = kReplicas,
                    .compiler = MakeScriptedCompiler(),
                    .kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }},
                                {"breaks",
                                 [this](const KernelCall&) {
                                   return --calls_left_ == 0 ? DataLoss("planted")
                                                             : absl::OkStatus();
                                 }}},
                    .max_unfinished_requests = Below(4) == 0 ? 1 : 100},
                   std::move(network)) {}

  int Run() {
    Build();
    std::vector<Literal> items(kItems);
    for (int32_t i = 0; i < kItems; ++i) items[i] = Repeat(i);
    const Future<Done> written = owner_->Send(WriteFeed{feeds_.front(), items});
    owner_->Send(CloseFeed{feeds_.front()});
    const absl::Status end = Consume();
    CheckItems(end);
    simulator_.RunUntilQuiet();

    // Whatever has not ended by now would wait for ever.
    REQUIRE(written.ready());
    for (const Future<Handles>& run : runs_) REQUIRE(run.ready());
    for (const absl::Status& status : {end, written.Get().status()}) CheckCode(status);
    for (const Future<Handles>& run : runs_) CheckCode(run.Get().status());
    if (fault_ != kShutdown) CheckNothingIsLeft();
    return static_cast<int>(read_.size());
  }

 private:
  enum Fault : uint8_t { kNone, kKernel, kCancel, kDeadline, kReset, kOwner, kRelease, kShutdown };
  static constexpr int kFaults = kShutdown + 1;
  static constexpr int kReplicas = 3;
  static constexpr int32_t kItems = 24;

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  void Build() {
    const ProgramId copy = Unwrap(reader_.Call(LoadProgram{"copy"})).id;
    const ProgramId in_place =
        Unwrap(reader_.Call(LoadKernel{"identity", {Quad()}, Quad(), {{0, 0}}})).id;
    const ProgramId breaks =
        Unwrap(reader_.Call(LoadKernel{"breaks", {Quad()}, Quad(), {{0, 0}}})).id;
    const int stages = 1 + Below(3);
    const int victim = Below(stages);
    for (int i = 0; i <= stages; ++i) {
      const OpenFeed feed = {.max_items = 1 + Below(4), .ordered = Below(4) != 0};
      ordered_ &= feed.ordered;
      feeds_.push_back(Unwrap(reader_.Call(feed)));
    }
    for (int i = 0; i < stages; ++i) {
      for (int left = 1 + Below(3); left > 0; --left) {
        RunOverFeeds run = {.program = Below(2) == 0 ? copy : in_place,
                            .infeed_parameters = {0},
                            .outfeed_results = {0},
                            .reply = ReplyWhen::kDone,
                            .replicas = {Below(kReplicas)},
                            .input = feeds_[i],
                            .output = feeds_[i + 1]};
        if (Below(5) == 0) run.replicas.push_back((run.replicas[0] + 1) % kReplicas);
        if (i == victim && left == 1) {
          if (fault_ == kKernel) run.program = breaks;
          run.control = {.timeout = absl::Seconds(1) / (fault_ == kDeadline ? 100 : 1),
                         .ticket = {1}};
        }
        runs_.push_back(owner_->Send(run));
      }
    }
  }

  void Inject() {
    if (fault_ == kCancel) reader_.Send(Cancel{{1}});
    if (fault_ == kDeadline) simulator_.AdvanceClock(absl::Milliseconds(20));
    if (fault_ == kReset) reader_.Send(ResetDevice{Below(kReplicas)});
    if (fault_ == kOwner) owner_.reset();
    if (fault_ == kRelease) reader_.Send(ReleaseFeed{feeds_.back()});
    if (fault_ == kShutdown) reader_.Send(Shutdown());
  }

  // Some reads are cancelled on the way, which must lose nothing.
  absl::Status Consume() {
    for (int turn = 0, fault_turn = Below(12);; ++turn) {
      const Future<Items> next =
          reader_.Send(ReadFeed{feeds_.back(), 1 + Below(3), {.ticket = {2}}});
      for (int steps = Below(100); steps > 0 && simulator_.Step(); --steps) {
      }
      if (turn == fault_turn) Inject();
      const bool withdrawn = Below(4) == 0;
      if (withdrawn) reader_.Send(Cancel{{2}});
      const absl::StatusOr<Items> answer = next.Get();
      if (!answer.ok() && !(withdrawn && absl::IsCancelled(answer.status())))
        return absl::IsOutOfRange(answer.status()) ? absl::OkStatus() : answer.status();
      for (const Literal& item : answer.value_or(Items()).items) {
        REQUIRE(item == Repeat(read_.emplace_back(item.data<int32_t>()[0])));
      }
    }
  }

  // A stream that ends well is whole. One that fails has no item twice, and in order no gap.
  void CheckItems(const absl::Status& end) {
    if (end.ok()) REQUIRE(read_.size() == kItems);
    if (!ordered_) std::ranges::sort(read_);
    REQUIRE(std::ranges::adjacent_find(read_, std::greater_equal()) == read_.end());
    if (ordered_ && !read_.empty()) REQUIRE(read_.back() + 1 == std::ssize(read_));
  }

  void CheckCode(const absl::Status& status) const {
    using enum absl::StatusCode;
    const std::vector<absl::StatusCode> allowed[] = {{},
                                                     {kDataLoss},
                                                     {kCancelled},
                                                     {kDeadlineExceeded},
                                                     {kUnavailable},
                                                     {kCancelled, kAborted},
                                                     {kCancelled, kInvalidArgument},
                                                     {kCancelled, kUnavailable}};
    INFO("fault " << int{fault_} << " gave " << status);
    REQUIRE((status.ok() || std::ranges::count(allowed[fault_], status.code()) > 0));
  }

  void CheckNothingIsLeft() {
    for (const FeedId feed : feeds_) reader_.Send(ReleaseFeed{feed});
    simulator_.RunUntilQuiet();
    const Statistics statistics = Unwrap(reader_.Call(GetStatistics()));
    REQUIRE(
        (statistics.handles == 0 && statistics.feeds == 0 && statistics.unfinished_requests == 0));
    for (const ReplicaStatistics& replica : statistics.replicas)
      REQUIRE(replica.device_memory.bytes_in_use == 0);
  }

  std::mt19937 random_;
  const Fault fault_;
  int calls_left_ = 1 + Below(8);
  Simulator simulator_;
  Client reader_{simulator_.runtime()};
  std::unique_ptr<Client> owner_ = std::make_unique<Client>(simulator_.runtime());
  std::vector<FeedId> feeds_;
  std::vector<Future<Handles>> runs_;
  bool ordered_ = true;
  std::vector<int32_t> read_;
};

TEST_CASE("a pipeline delivers its stream or a cause, and leaves nothing behind", "[host]") {
  ForEachSeed([](unsigned seed) { return RandomPipeline(seed, "host").Run(); });
}

#ifdef CHORUS_TEST_NETWORK
TEST_CASE("a pipeline does the same across workers", "[workers]") {
  ForEachSeed([](unsigned seed) {
    return RandomPipeline(seed, "host", MakeSimulatedNetwork(1 + seed % 3)).Run();
  });
}
#endif

#ifdef CHORUS_TEST_STAND_IN
TEST_CASE("a pipeline does the same on the CUDA stand-in", "[cuda]") {
  ForEachSeed([](unsigned seed) {
    const FreshStandIn stand_in({.devices = 3});
    return RandomPipeline(seed, "cuda").Run();
  });
}
#endif

}  // namespace
}  // namespace chorus::testing
