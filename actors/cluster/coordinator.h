#pragma once

#include <functional>
#include <set>

#include "chorus/actors/cluster/directory.h"
#include "chorus/actors/cluster/dispatcher.h"

namespace chorus {
class Worker;
}

namespace chorus::cluster {

/// A cluster service's state, with no actor in it: it turns each request into a task, checks it
/// against the directory in its turn, and says which workers get what.
///
/// Replica r is number `r / workers` of worker `r % workers`.
class Coordinator {
 public:
  struct Hooks {
    Dispatcher::Clock clock;
    /// Has OnRejoined() called once the worker is back.
    std::function<void(int worker)> redial;
    /// For copies that are too long for a handler.
    std::shared_ptr<Worker> copier;
  };
  /// A Subscribe, with its sink as callbacks.
  struct Subscriber {
    ClientId client = kNoClient;
    int64_t credits = 0;
    std::function<void(OutfeedItems)> push;
    std::function<void(OutfeedEnd)> end;
    int replica = 0;
  };
  using Request = detail::ServiceRequests::Apply<std::variant>;

  Coordinator(const RuntimeOptions& options, std::vector<Link> links, Hooks hooks);
  /// Answers what is unanswered, and closes the links.
  ~Coordinator();

  // From clients.
  void On(Request& request, const Caller& caller, ReplyPtr reply);
  void HandOver(const std::vector<Handle>& handles, const std::vector<ProgramId>& programs,
                ClientId from, ClientId to, ReplyPtr reply);
  void ForgetClient(ClientId client, bool crashed);

  // From clients of the feeds, in coordinator_feeds.cc.
  void OnFeed(int replica, bool infeed, FeedRequest request, const Caller& caller, ReplyPtr reply);
  void OnFeed(int replica, DequeueInto& dequeue, const Caller& caller, ReplyPtr reply);
  void OnFeed(int replica, Subscriber subscriber, ReplyPtr reply);
  void OnFeed(int replica, Grant grant);

  // From the network.
  void On(int worker, ToService& message);
  void OnRecalled(int worker, uint64_t id) { dispatcher_.OnRecalled(worker, id); }
  void OnLost(int worker, const absl::Status& cause);
  void OnRejoined(int worker, Link link);

  void OnAlarm();
  /// Whether a Shutdown has been carried out, so that this should be destroyed.
  bool finished() const { return !shutdown_replies_.empty() && dispatcher_.idle(); }

 private:
  struct Member {
    /// Not OK from its loss until it has every program again.
    absl::Status health;
    /// Values from before this epoch went with its last loss.
    int64_t epoch = 0;
    absl::Status loss;
    int rejoins = 0;
    size_t programs_missing = 0;
  };

  int workers() const { return dispatcher_.worker_count(); }
  int WorkerOf(int replica) const { return replica % workers(); }
  int IndexOf(int replica) const { return replica / workers(); }
  /// Those that hold `replica`, or else all.
  std::vector<int> WorkersOf(std::optional<int> replica) const;
  /// The replica exists and its worker is there. Without one, every worker is.
  absl::Status CheckHealth(std::optional<int> replica) const;
  /// A live value that is intact on `replica`, or on all of its replicas.
  absl::StatusOr<const Directory::Value*> Find(Handle handle, std::optional<int> replica) const;

  // Each of these is a task's `start`.

  // coordinator.cc
  absl::Status Start(Task& task, GetStatistics& get);
  absl::Status Start(Task& task, StartTrace& start);
  absl::Status Start(Task& task, StopTrace& stop);
  absl::Status Start(Task& task, ResetDevice& reset);
  // coordinator_values.cc
  absl::Status Start(Task& task, Upload& upload);
  absl::Status Start(Task& task, Allocate& allocate);
  absl::Status Start(Task& task, Download& download);
  absl::Status Start(Task& task, DownloadInto& download);
  absl::Status Start(Task& task, ReadShape& read);
  absl::Status Start(Task& task, WriteBytes& write);
  absl::Status Start(Task& task, ReadBytes& read);
  absl::Status Start(Task& task, ReadBytesInto& read);
  absl::Status Start(Task& task, CopyBytes& copy);
  absl::Status Start(Task& task, Advise& advise);
  absl::Status Start(Task& task, Await& await);
  absl::Status Start(Task& task, Deconstruct& deconstruct);
  absl::Status Start(Task& task, Release& release);
  absl::Status Start(Task& task, AllocatePinned& allocate);
  absl::Status Start(Task& task, Register& registration);
  absl::Status Start(Task& task, Resolve& resolve);
  // coordinator_programs.cc
  absl::Status Start(Task& task, LoadProgram& load);
  absl::Status Start(Task& task, LoadKernel& load);
  absl::Status Start(Task& task, RegisterKernel& registration);
  absl::Status Start(Task& task, Unload& unload);
  absl::Status Start(Task& task, Execute& execute);
  absl::Status Start(Task& task, RunOverFeeds& run);

  template <class Message>
  void Serve(Message& message, const Caller& caller, ReplyPtr reply);
  void Serve(Cancel& cancel, const Caller& caller, ReplyPtr reply);
  void Serve(Shutdown& shutdown, const Caller& caller, ReplyPtr reply);
  void RefuseWhileDraining(ReplyPtr reply);
  /// Runs `start` in its turn, as a task that cannot be stopped.
  void InTurn(ReplyPtr reply, std::function<absl::Status(Task&)> start);
  void SendToHealthy(Task& task, const ServiceRequest& request);
  Statistics Merge(const Task& task) const;

  /// Sends `request` to the worker of `replica`, a field of it, if `handle` is intact there.
  template <class Message>
  absl::Status SendToOwner(Task& task, Message& request, Handle handle, int& replica);
  /// Has the task answered as `when` says.
  static void AnswerWhen(Task& task, ReplyWhen when);
  /// Has the task's answer enter its handles in the directory.
  void MakesHandles(Task& task, std::optional<int> replica, std::string tag, int64_t epoch);
  /// Releases those that are live, and gives the first error.
  absl::Status Remove(const std::vector<Handle>& handles, Directory::Fate fate);
  /// A reply that copies the literal, or the bytes, that it is sent into `destination`.
  ReplyPtr Filling(Literal destination, ReplyPtr reply) const;

  absl::Status Load(Task& task, const ServiceRequest& source);
  void Reload(int worker, ProgramId id);
  template <class Message>
  absl::Status Launch(Task& task, Message& launch);
  template <class Message>
  void SendLaunch(Task& task, Message launch, const std::vector<ProgramId>& ids, int64_t results);

  Task FeedTask(int replica, bool infeed, FeedRequest request, const Caller& caller,
                ReplyPtr reply);
  void On(int worker, Pushed& pushed);
  void ForgetFeedClient(ClientId client, bool crashed);
  void EndSubscriptions(std::optional<int> worker, const absl::Status& cause);

  const int replicas_;
  const Hooks hooks_;
  Directory directory_;
  Dispatcher dispatcher_;
  std::vector<Member> members_;
  int64_t epoch_ = 0;
  /// By the id of their task.
  std::map<uint64_t, Subscriber> subscribers_;
  /// The feeds that each client has used, by replica and whether it is the infeed.
  std::map<ClientId, std::set<std::pair<int, bool>>> feeds_used_;
  std::vector<ReplyPtr> shutdown_replies_;
  TimePoint drain_deadline_ = kNever;
};

}  // namespace chorus::cluster
