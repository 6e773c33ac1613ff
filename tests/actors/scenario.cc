// A scenario's model, its faults and its ending.

#include "tests/actors/scenario.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <numeric>

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

RuntimeOptions RandomOptions(std::mt19937& random, const std::string& platform, int replicas) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  // A value takes 16 bytes, and "copy" 1 KiB more.
  const int64_t limit = std::array{0, 0, 2200, 1200, 160, 64}[below(6)];
  return {.platform = platform,
          .replicas = replicas,
          .compiler = MakeScriptedCompiler(),
          .kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }},
                      {"throws",
                       [](const KernelCall&) -> absl::Status {
                         throw std::runtime_error("scripted");
                       }}},
          .memory = below(4) == 0 ? MemoryKind::kUnified : MemoryKind::kDevice,
          .memory_limit = limit,
          .unified_memory_limit = limit,
          .pinned_memory_limit = limit,
          .reclaim_timeout = absl::Milliseconds(20),
          .staging_bytes = 1024,
          .force_staging = below(2) == 0,
          .feed_items = 1 + below(4),
          .pace_after_requests = 2 + below(10),
          .max_unfinished_requests = 4 + below(30)};
}

bool Touches(const std::vector<int>& replicas, int replica) {
  return std::ranges::count(replicas, replica) > 0;
}

}  // namespace

Scenario::Scenario(unsigned seed, const std::string& platform,
                   std::function<void(std::mt19937&)> break_device,
                   std::unique_ptr<SimulatedNetwork> network)
    : random_(seed),
      replicas_(1 + Below(4)),
      on_host_(platform == "host"),
      faulty_(Below(4) != 0),
      break_device_(std::move(break_device)),
      options_(RandomOptions(random_, platform, replicas_)),
      simulator_(random_, options_, std::move(network)),
      overseer_(simulator_.runtime()) {
  for (const char* text :
       {"copy", "fill", "pair", "sum", "sum-fails", "sum-skips", "endless", "relay"})
    programs_[text] = Unwrap(overseer_.Call(LoadProgram{text})).id;
  programs_["echo"] = Unwrap(overseer_.Call(LoadKernel{"identity", {Quad()}, Quad(), {{0, 0}}})).id;
  programs_["throws"] =
      Unwrap(overseer_.Call(LoadKernel{
                 .name = "throws", .parameters = {Quad()}, .result = Quad(), .brief = true}))
          .id;
  for (auto& client : clients_) client = std::make_unique<Client>(simulator_.runtime());
  actors_at_start_ = simulator_.CountActors();
}

Scenario::~Scenario() { EndVisitor(); }

int Scenario::Run() {
  for (int action = 0; action < 150; ++action) {
    const int who = Below(kClients);
    if (const int choice = Below(100); choice < 4) {
      PassTime(absl::Milliseconds(Below(20)));
    } else if (choice < 8 && faulty_ && simulator_.network() != nullptr) {
      UpsetNetwork();
    } else if (choice < 12 && faulty_) {
      InjectFault(who);
    } else {
      Act(who);
    }
    for (int steps = Below(Below(8) == 0 ? 100 : 12); steps > 0 && simulator_.Step(); --steps) {
    }
    Poll();
  }
  Below(4) == 0 ? EndByShutdown() : EndByCancellation();
  CheckAnswers();
  return values_checked_;
}

Control Scenario::RandomControl() {
  return {faulty_ && Below(5) == 0 ? absl::Milliseconds(1 + Below(30)) : absl::InfiniteDuration(),
          {static_cast<uint64_t>(Below(6))},
          Below(4) == 0 ? Below(3) - 1 : 0};
}

Scenario::Replicas Scenario::All() const {
  Replicas all(replicas_);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Scenario::Replicas Scenario::SomeOf(Replicas replicas) {
  std::shuffle(replicas.begin(), replicas.end(), random_);
  replicas.resize(1 + Below(replicas.size()));
  return replicas;
}

// A client may use another's handle, also one that has just been released.
Scenario::Value* Scenario::Pick(int who, bool to_write) {
  std::vector<Value*> recent;
  for (auto value = values_.rbegin(); value != values_.rend() && recent.size() < 10; ++value) {
    const bool allowed = value->exclusive ? value->owner == who : !to_write;
    if (allowed && (!value->gone || Below(8) == 0)) recent.push_back(&*value);
  }
  return recent.empty() ? nullptr : recent[Below(recent.size())];
}

Scenario::Op& Scenario::Begin(int who, std::string name, Replicas replicas,
                              const Control& control) {
  Op& op = ops_.emplace_back(Op{std::move(name), who, control, now_, std::move(replicas)});
  const auto unfinished = std::ranges::count_if(ops_, [&](const Op& other) {
    return other.client == who && !(other.answer && (other.answer_is_final || !other.answer->ok()));
  });
  // Later requests can pass one that waits for memory, and so count against it.
  for (Op& other : ops_)
    other.crowded |=
        other.client == who && !other.answer && unfinished > options_.max_unfinished_requests;
  if (device_broken_) op.failures = {Code::kInternal, Code::kResourceExhausted, Code::kUnavailable};
  // A request with no replicas of its own, such as a load, needs every worker.
  for (const int worker : lost_workers_) {
    if (op.replicas.empty() || std::ranges::any_of(op.replicas, [&](int replica) {
          return replica % simulator_.network()->count() == worker;
        })) {
      op.failures.insert(Code::kUnavailable);
    }
  }
  return op;
}

void Scenario::Uses(Op& op, Value& value) {
  op.inputs.push_back(value.version->op);
  value.users.push_back(&op);
  if (value.gone) op.refusals.insert(Code::kInvalidArgument);
}

void Scenario::MayBeGone(Value& value) {
  value.gone = true;
  // Another client's earlier request may still be waiting for memory.
  for (Op* user : value.users) {
    if (options_.memory_limit != 0 && !user->answer) user->refusals.insert(Code::kInvalidArgument);
  }
}

Scenario::VersionRef Scenario::Defines(Op& op, std::function<void(Version&)> numbers) {
  const auto version = std::make_shared<Version>(Version{&op});
  op.settle = [earlier = op.settle, version, numbers = std::move(numbers)] {
    if (earlier) earlier();
    numbers(*version);
  };
  return version;
}

// A write that got an error either changed nothing, or left a value that nobody can read.
void Scenario::Rewrites(Op& op, Value& value, std::function<void(Version&)> change) {
  value.version =
      Defines(op, [&op, before = value.version, change = std::move(change)](Version& after) {
        after.numbers = before->numbers;
        after.known = before->known;
        if (op.succeeded()) change(after);
        // A failure on one replica can leave the write done on another.
        after.known &= op.succeeded() || op.replicas.size() == 1 || !op.answer_is_final;
        after.known &= !absl::StrContains(op.answer->message(), "may yet carry it out");
      });
}

void Scenario::AddValue(Handle handle, Replicas replicas, VersionRef version, int owner) {
  std::ranges::sort(replicas);
  const bool exclusive = owner != kEnded && owner != kVisitor && Below(3) == 0;
  values_.push_back(
      {handle, std::move(replicas), std::move(version), owner, exclusive, owner == kEnded});
}

void Scenario::ExpectNumber(Op& op, const VersionRef& version, int replica,
                            std::shared_ptr<Literal> seen) {
  op.settle = [this, &op, earlier = op.settle, version, replica, seen = std::move(seen)] {
    if (earlier) earlier();
    if (!op.succeeded() || !version->known || seen->shape().is_tuple()) return;
    REQUIRE(*seen == Repeat(version->numbers.at(replica)));
    ++values_checked_;
  };
}

void Scenario::Poll() {
  // A check may add others.
  for (auto check = pending_.begin(); check != pending_.end();)
    check = (*check)() ? pending_.erase(check) : std::next(check);
  if (loans_.size() > 2) {
    loans_.front()();
    loans_.pop_front();
  }
}

// Adds `code` to the errors of the requests that a fault reaches, unless they are known to be over.
void Scenario::Excuse(Code code, const std::function<bool(const Op&)>& reached) {
  for (Op& op : ops_) {
    if (!(op.answer && op.answer_is_final) && reached(op)) op.failures.insert(code);
  }
}

void Scenario::PassTime(absl::Duration duration) {
  now_ += duration;
  Excuse(Code::kDeadlineExceeded,
         [&](const Op& op) { return op.sent_at + op.control.timeout <= now_; });
  simulator_.AdvanceClock(duration);
}

void Scenario::InjectFault(int who) {
  const int choice = Below(16);
  if (choice < 11) {
    const Ticket ticket = RandomControl().ticket;
    Excuse(Code::kCancelled, [&](const Op& op) {
      return ticket.id != 0 ? op.control.ticket == ticket : op.client == who;
    });
    Op& op = Begin(who, "Cancel", {}, {.ticket = ticket});
    Expect(op, clients_[who]->Send(Cancel{ticket}));
  } else if (choice < 13) {
    EndClient(who);
  } else if (choice < 14 && break_device_) {
    break_device_(random_);
    device_broken_ = true;
    for (Op& op : ops_)
      op.failures.insert({Code::kInternal, Code::kResourceExhausted, Code::kUnavailable});
    for (const int replica : All())
      feed_errors_[replica].insert({Code::kDataLoss, Code::kCancelled});
  } else {
    const int replica = Below(replicas_);
    LoseValuesOn(replica);
    // A later reset stops an earlier one that waits for a silent worker.
    if (simulator_.network() != nullptr)
      Excuse(Code::kUnavailable, [](const Op& op) { return op.name == "ResetDevice"; });
    Expect(Begin(who, "ResetDevice", {}), clients_[who]->Send(ResetDevice{replica}));
  }
}

void Scenario::LoseValuesOn(int replica) {
  // Values that were finished are lost too.
  for (Op& op : ops_) {
    if (Touches(op.replicas, replica)) op.failures.insert(Code::kUnavailable);
  }
  feed_errors_[replica].insert({Code::kUnavailable, Code::kDataLoss});
}

void Scenario::UpsetNetwork() {
  SimulatedNetwork& network = *simulator_.network();
  const int worker = Below(network.count());
  if (const int choice = Below(12); choice < 1) {
    network.Break(worker);
    lost_workers_.insert(worker);
    for (int replica = worker; replica < replicas_; replica += network.count())
      LoseValuesOn(replica);
    Excuse(Code::kUnavailable, [](const Op& op) { return op.replicas.empty(); });
  } else if (choice < 6) {
    network.SetDelayed(worker, choice < 3);
  } else {
    // That is a heartbeat, at which a worker may count as silent, or be dialed again.
    PassTime(absl::Milliseconds(200));
  }
}

void Scenario::HealNetwork() {
  for (int worker = 0; worker < simulator_.network()->count(); ++worker)
    simulator_.network()->SetDelayed(worker, false);
  for (int beat = 0; beat < 2; ++beat) {
    simulator_.RunUntilQuiet();
    PassTime(absl::Milliseconds(200));
  }
}

void Scenario::EndClient(int who) {
  Excuse(Code::kCancelled, [&](const Op& op) { return op.client == who; });
  for (Op& op : ops_) {
    if (op.client != who) continue;
    if (op.to_feed && !op.answer) feed_errors_[op.replicas[0]].insert(Code::kAborted);
    op.client = kEnded;
  }
  for (Value& value : values_) {
    if (value.owner != who) continue;
    MayBeGone(value);
    value.owner = kEnded;
  }
  if (who == kVisitor) return EndVisitor();
  clients_[who] = std::make_unique<Client>(simulator_.runtime());
}

void Scenario::EndByCancellation() {
  if (simulator_.network() != nullptr) HealNetwork();
  // Every run has a timeout, so in time only requests to the feeds can still be waiting.
  for (int round = 0;
       round < 200 && std::ranges::any_of(
                          ops_, [](const Op& op) { return !op.answer && !op.to_feed; });
       ++round) {
    simulator_.RunUntilQuiet();
    Poll();
    PassTime(absl::Milliseconds(30));
  }
  for (const Op& op : ops_) {
    INFO(op.name);
    REQUIRE((op.answer || op.to_feed));
  }
  for (int who = 0; who <= kVisitor; ++who) EndClient(who);
  simulator_.RunUntilQuiet();
  Poll();
  REQUIRE(pending_.empty());
  for (; !loans_.empty(); loans_.pop_front()) loans_.front()();
  overseer_.Send(Release{handed_over_});
  PassTime(absl::Milliseconds(30));
  for (const int replica : All()) {
    overseer_.SendToInfeed(replica, Discard());
    overseer_.SendToOutfeed(replica, Discard());
  }
  simulator_.RunUntilQuiet();

  const Statistics statistics = Unwrap(overseer_.Call(GetStatistics()));
  REQUIRE(statistics.handles == 0);
  REQUIRE(statistics.programs == std::ssize(programs_));
  REQUIRE(statistics.unfinished_requests == 0);
  for (const ReplicaStatistics& replica : statistics.replicas) {
    for (const MemoryStatistics& memory :
         {replica.device_memory, replica.unified_memory, replica.pinned_memory}) {
      REQUIRE(memory.bytes_in_use == 0);
      // On a worker, staged items and work that was given up in a silence can pass the limit.
      if (simulator_.network() == nullptr) REQUIRE(memory.peak_bytes <= memory.limit_bytes);
    }
    REQUIRE(replica.queued_jobs == 0);
    if (simulator_.network() != nullptr) REQUIRE_OK(replica.health);
  }
  // A worker's figures are those of its present session. Any earlier one has ended, with its
  // devices.
  REQUIRE(simulator_.CountActors() == actors_at_start_);
}

void Scenario::EndByShutdown() {
  for (const Code code : {Code::kCancelled, Code::kUnavailable})
    Excuse(code, [](const Op&) { return true; });
  for (const int replica : All()) feed_errors_[replica].insert(Code::kOutOfRange);
  const size_t sent = ops_.size();
  const Future<Done> stopped = overseer_.Send(Shutdown{absl::Milliseconds(Below(2) * 10)});
  simulator_.RunUntilQuiet();
  PassTime(absl::Milliseconds(10));
  // It does not wait for a silent worker.
  for (int beat = 0; beat < 10 && simulator_.network() != nullptr; ++beat) {
    simulator_.RunUntilQuiet();
    PassTime(absl::Milliseconds(200));
  }
  REQUIRE_OK(stopped.Get());
  for (int round = 0; round < 3; ++round) {
    simulator_.RunUntilQuiet();
    Poll();
  }
  REQUIRE(pending_.empty());
  for (size_t i = sent; i < ops_.size(); ++i) ops_[i].refusals.insert(Code::kUnavailable);
  for (; !loans_.empty(); loans_.pop_front()) loans_.front()();
}

void Scenario::CheckAnswers() {
  for (const Op& op : ops_) {
    for (size_t i = 0; op.is_run && !op.failures.empty() && i < op.replicas.size(); ++i) {
      feed_errors_[op.replicas[i]].insert(op.failures.begin(), op.failures.end());
      feed_errors_[op.replicas[i]].insert(Code::kCancelled);
    }
  }
  // A run on several replicas takes one's trouble to the others' feeds.
  for (int round = 0; round < replicas_; ++round) {
    for (const Op& op : ops_) {
      for (size_t i = 1; op.is_run && i <= op.replicas.size(); ++i) {
        const std::set<Code> errors = feed_errors_[op.replicas[i - 1]];
        for (const int replica : op.replicas)
          feed_errors_[replica].insert(errors.begin(), errors.end());
      }
    }
  }

  int64_t sent = 0;
  for (Op& op : ops_) {
    for (const Op* input : op.inputs)
      op.failures.insert(input->failures.begin(), input->failures.end());
    if (op.to_feed || op.is_run) {
      for (const int replica : op.replicas)
        op.failures.insert(feed_errors_[replica].begin(), feed_errors_[replica].end());
    }
    const absl::Status& answer = op.answer.value();
    INFO(op.name << ", request " << sent++ << ", got " << answer);
    const bool short_of_memory =
        options_.memory_limit != 0 && absl::StrContains(answer.message(), "out of");
    const bool too_many =
        op.crowded && absl::StrContains(answer.message(), "max_unfinished_requests");
    REQUIRE((answer.ok() || op.failures.contains(answer.code()) ||
             op.refusals.contains(answer.code()) ||
             (absl::IsResourceExhausted(answer) && (short_of_memory || too_many))));
    if (op.settle) op.settle();
  }
}

}  // namespace chorus::testing
