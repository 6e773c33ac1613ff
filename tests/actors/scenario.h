#pragma once

#include <array>
#include <caf/actor.hpp>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>

#include "chorus/actors/client.h"
#include "tests/actors/simulator.h"

namespace chorus::testing {

/// One seed's worth of random clients, which send every kind of request while faults are injected.
/// Every value and item is a Repeat().
///
/// Each request is recorded with the errors that it may get. It starts with none; a fault adds its
/// own to the requests that it can reach, and a failure passes from a request to those that use its
/// results. At the end every answer is checked: an error against that, a value against the model.
class Scenario {
 public:
  /// `break_device` injects one of the platform's own faults. With a `network` the replicas are on
  /// its workers, whose connections are delayed and broken too.
  Scenario(unsigned seed, const std::string& platform,
           std::function<void(std::mt19937&)> break_device,
           std::unique_ptr<SimulatedNetwork> network = nullptr);
  ~Scenario();

  Simulator& simulator() { return simulator_; }
  /// Gives how many values were checked against the model.
  int Run();

 private:
  static constexpr int kClients = 3;
  /// Stands for the one client that is an actor.
  static constexpr int kVisitor = kClients;
  /// Stands for any client that has ended.
  static constexpr int kEnded = -1;
  using Code = absl::StatusCode;
  using Replicas = std::vector<int>;

  struct Op {
    std::string name;
    int client = 0;
    Control control;
    absl::Duration sent_at;
    Replicas replicas;
    bool to_feed = false;
    /// An execution that uses feeds.
    bool is_run = false;
    /// Whether its client may have had too many requests unfinished.
    bool crowded = false;
    /// Errors that its work may end with, and so pass on; and those that can only refuse it.
    std::set<Code> failures;
    std::set<Code> refusals;
    /// The requests whose failures it inherits.
    std::vector<const Op*> inputs;
    /// Whether its answer comes only when its work has ended.
    bool answer_is_final = true;
    std::optional<absl::Status> answer;
    /// Run at the end, in the order of the requests.
    std::function<void()> settle;

    bool succeeded() const { return answer && answer->ok(); }
  };

  /// What a handle holds after some request. The numbers are known once that has been settled.
  struct Version {
    const Op* op = nullptr;
    std::map<int, int32_t> numbers;
    bool known = true;
  };
  using VersionRef = std::shared_ptr<Version>;

  struct Value {
    Handle handle;
    Replicas replicas;
    VersionRef version;
    int owner = 0;
    /// Only its owner uses it, and so may write to it.
    bool exclusive = false;
    /// It may have been released or donated.
    bool gone = false;
    std::vector<Op*> users;
  };

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  Control RandomControl();
  ReplyWhen RandomReplyWhen() { return Below(4) == 0 ? ReplyWhen::kDone : ReplyWhen::kAccepted; }
  Replicas All() const;
  Replicas SomeOf(Replicas replicas);
  /// A value that `who` may use, or null.
  Value* Pick(int who, bool to_write = false);

  Op& Begin(int who, std::string name, Replicas replicas, const Control& control = {});
  void Uses(Op& op, Value& value);
  void MayBeGone(Value& value);
  VersionRef Defines(Op& op, std::function<void(Version&)> numbers);
  void Rewrites(Op& op, Value& value, std::function<void(Version&)> change);
  void AddValue(Handle handle, Replicas replicas, VersionRef version, int owner);
  void ExpectNumber(Op& op, const VersionRef& version, int replica, std::shared_ptr<Literal> seen);
  template <class T, class Then>
  void Expect(Op& op, Future<T> future, Then on_success);
  template <class T>
  void Expect(Op& op, Future<T> future);
  void Poll();

  // In scenario_requests.cc.
  void Act(int who);
  void MakeValue(int who);
  void ExecuteOne(int who);
  void InvokeOne(int who);
  void ReadValue(int who);
  void WriteValue(int who);
  void Regroup(int who);
  void Lend(int who);
  void Manage(int who);
  void Produce(int who, int replica);
  void Consume(int who, int replica);
  void StartRun(int who);
  Op& BeginOnFeed(int who, std::string name, int replica, const Control& control = {});
  void NoteItem(int replica, const Literal& item);
  // In scenario_visitor.cc.
  void Visit();
  void EndVisitor();

  void InjectFault(int who);
  void UpsetNetwork();
  void HealNetwork();
  void LoseValuesOn(int replica);
  void Excuse(Code code, const std::function<bool(const Op&)>& reached);
  void EndClient(int who);
  void PassTime(absl::Duration duration);
  void EndByCancellation();
  void EndByShutdown();
  void CheckAnswers();

  std::mt19937 random_;
  const int replicas_;
  const bool on_host_;
  /// Whether faults are injected at all.
  const bool faulty_;
  const std::function<void(std::mt19937&)> break_device_;
  const RuntimeOptions options_;
  // The callers' own memory, which must outlive the runtime's use of it.
  std::deque<std::array<int32_t, 4>> memory_;
  Simulator simulator_;
  Client overseer_;
  std::array<std::unique_ptr<Client>, kClients> clients_;
  caf::actor visitor_;
  std::map<std::string, ProgramId> programs_;

  absl::Duration now_;
  bool device_broken_ = false;
  std::set<int> lost_workers_;
  size_t actors_at_start_ = 0;
  std::deque<Op> ops_;
  std::deque<Value> values_;
  /// Each gives whether its answer has come.
  std::list<std::function<bool()>> pending_;
  /// Each lets go of a lease or of pinned memory.
  std::deque<std::function<void()>> loans_;
  /// By replica, the errors that its feeds' clients and runs may have caused one another.
  std::map<int, std::set<Code>> feed_errors_;
  std::set<std::pair<int, int32_t>> unread_;
  std::vector<Handle> handed_over_;
  int32_t last_item_ = 0;
  int values_checked_ = 0;
};

template <class T, class Then>
void Scenario::Expect(Op& op, Future<T> future, Then on_success) {
  pending_.emplace_back([&op, future, on_success] {
    if (!future.ready()) return false;
    const absl::StatusOr<T> answer = future.Get();
    op.answer = answer.status();
    if (answer.ok()) on_success(*answer);
    return true;
  });
}

template <class T>
void Scenario::Expect(Op& op, Future<T> future) {
  Expect(op, std::move(future), [](const T&) {});
}

}  // namespace chorus::testing
