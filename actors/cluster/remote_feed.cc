#include "chorus/actors/cluster/remote_feed.h"

#include <absl/strings/match.h>

#include <deque>
#include <map>

#include "chorus/actors/feeds/reader_rules.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus::cluster {
namespace {

// The worker's feed has a lower limit, which a silent one cannot apply.
constexpr size_t kMaxQuestions = 1 << 14;

class RemoteFeed final : public Feed {
 public:
  RemoteFeed(FeedAddress id, caf::actor devices, std::shared_ptr<FeedInbox> inbox,
             std::shared_ptr<TaskThread> copier)
      : id_(id),
        devices_(std::move(devices)),
        inbox_(std::move(inbox)),
        copier_(std::move(copier)) {}

  void Connect(std::function<void()> wake) override { inbox_->Connect(std::move(wake)); }
  void Advance() override {
    inbox_->Drain([&](auto& news) { std::visit([&](auto& content) { Hear(content); }, news); });
  }
  void ExpectRun(RequestId run, ClientId owner) override { Send(last_run_ = {{}, run, owner}); }
  void Drain() override { Send(DrainFeed()); }
  bool Retire() override {
    if (!std::exchange(retiring_, true)) Send(RetireFeed());
    return questions_.empty() && !sink_;
  }

  void Serve(FeedRequest& request, const Caller& caller, ReplyPtr reply) override {
    Advance();
    if (const auto* grant = std::get_if<Grant>(&request); grant && sink_ && questions_.empty())
      return Credit(std::clamp<int64_t>(grant->credits, 0, kMaxCredits), 0);
    FeedQuestion sent = {++last_id_, caller.client};
    Question question = {caller, std::move(reply)};
    // The worker checks the rest, but what is unsound cannot even be sent.
    absl::Status refusal = health_;
    std::visit(
        [&]<class Request>(Request& content) {
          if constexpr (std::is_same_v<Request, Enqueue>) {
            for (size_t i = 0; i < content.items.size(); ++i)
              refusal.Update(WithContext(content.items[i].Validate(), "item ", i));
          } else if constexpr (std::is_same_v<Request, EnqueueBytes>) {
            for (const HostBuffer& leaf : content.leaves) refusal.Update(leaf.Validate());
          } else if constexpr (std::is_same_v<Request, Unsubscribe>) {
            question.sink.emplace();
          } else if constexpr (std::is_same_v<Request, Discard>) {
            unclaimed_.clear();
            for (auto& [id, earlier] : questions_) earlier.reads &= earlier.reply != nullptr;
          }
          if constexpr (std::is_same_v<Request, DequeueInto>) {
            refusal.Update(content.destination.Validate());
            sent.request = Dequeue{.shape = content.destination.shape()};
            question.destination = std::move(content.destination);
          } else if constexpr (std::is_same_v<Request, Subscriber>) {
            sent.request = Subscription{question.credits = content.credits};
            question.sink = std::move(content.sink);
          } else {
            sent.request = std::move(content);
          }
        },
        request);
    if (const auto* read = std::get_if<Dequeue>(&sent.request)) {
      question.reads = true;
      question.shape = read->shape;
    }
    if (question.reply != nullptr) {
      if (questions_.size() >= kMaxQuestions)
        refusal.Update(
            ResourceExhausted(kMaxQuestions, " requests are already waiting for the worker"));
      if (!refusal.ok()) return question.reply->Fail(refusal);
      if (Claim(question)) return;
      questions_.emplace(sent.id, std::move(question));
    }
    Send(std::move(sent));
  }

  // The worker answers, since only it knows how far a request got.
  TimePoint Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                  const absl::Status& cause) override {
    TimePoint earliest = kNever;
    for (auto& [id, question] : questions_) {
      if (question.stop.ok() && chosen(question.caller)) Stop(id, question.stop = cause);
      if (question.stop.ok()) earliest = std::min(earliest, question.caller.deadline);
    }
    // A run may have been stopped too, and this has the worker's feed catch up with its device.
    Stop(0, cause);
    return earliest;
  }

  void ForgetClient(ClientId client, bool crashed) override {
    if (subscriber_ == client) sink_ = nullptr;
    unclaimed_.erase(client);
    for (auto& [id, question] : questions_) {
      if (question.caller.client != client) continue;
      if (question.sink) question.sink.emplace();
      question.stop.Update(CancelledWithClient());
      question.reads = false;
    }
    Send(ClientEnded{{}, client, crashed});
  }

  void Reset(const absl::Status& cause) override {
    Advance();
    for (auto& [id, question] : questions_) GiveUp(id, question, cause);
    Hear(cause);
  }

 private:
  struct Question {
    Caller caller;
    /// Null if it has been answered without the worker.
    ReplyPtr reply;
    bool reads = false;
    std::optional<Shape> shape;
    std::optional<Literal> destination;
    /// Set if an OK answer changes the subscriber, and null if to nobody.
    std::optional<OutfeedSink> sink;
    int64_t credits = 0;
    /// Not OK once it has been stopped.
    absl::Status stop;
  };

  void Send(decltype(FeedOrder::content) content) const {
    Post(devices_, SendToFeed{{}, {id_, std::move(content)}});
  }
  void Stop(uint64_t id, const absl::Status& cause) const {
    Send(StopWaiting{{}, {Selector::kTicket, id}, cause});
  }
  void GiveUp(uint64_t id, Question& question, const absl::Status& cause) const {
    if (question.reply == nullptr) return;
    const StopWaiting stop = {{}, {Selector::kTicket, id}, cause};
    const bool keep = question.stop == CancelledWithClient();
    Post(devices_, SendToFeed{{}, {id_, stop}, std::move(question.reply), keep});
  }

  void Answer(Question& question, FeedAnswer answer) const {
    const ReplyPtr reply = std::move(question.reply);
    if (!answer.status.ok() || answer.items.empty()) return reply->Finish(answer.status);
    if (!question.destination) return reply->Send(Items{std::move(answer.items)});
    FillDestination(*copier_, std::move(answer.items[0]), *question.destination,
                    [reply](absl::StatusOr<Literal> view) {
                      view.ok() ? reply->Send(*std::move(view)) : reply->Fail(view.status());
                    });
  }

  // Credits gather here while the worker has more than that, which spares a message for each item.
  void Credit(int64_t granted, int64_t spent) {
    withheld_ = std::min(withheld_ + granted, kMaxCredits);
    credits_ -= spent;
    if (withheld_ == 0 || withheld_ < credits_) return;
    credits_ += withheld_;
    Send(FeedQuestion{.request = Grant{std::exchange(withheld_, 0)}});
  }

  // Answers a read with what its client has left unclaimed, if anything.
  bool Claim(Question& question) {
    const auto left = unclaimed_.find(question.caller.client);
    if (!question.reads || question.reply == nullptr || left == unclaimed_.end()) return false;
    FeedAnswer& next = left->second.front();
    if (!next.items.empty() && !MayRead(question.shape, next.items[0].shape())) {
      Answer(question, {.status = ReaderMismatch(*question.shape, next.items[0].shape())});
      return true;
    }
    Answer(question, std::move(next));
    left->second.pop_front();
    if (left->second.empty()) unclaimed_.erase(left);
    return true;
  }

  void Hear(FeedAnswer& answer) {
    const auto entry = questions_.extract(answer.id);
    if (entry.empty()) return;
    Question& question = entry.mapped();
    const ClientId client = question.caller.client;
    if (answer.status.ok() && question.sink) {
      sink_ = *std::move(question.sink);
      subscriber_ = client;
      credits_ = question.credits;
      withheld_ = 0;
    }
    if (question.reply != nullptr) return Answer(question, std::move(answer));
    if (!question.reads || absl::StartsWith(answer.status.message(), question.stop.message()))
      return;
    if (!answer.status.ok()) unclaimed_[client].push_back(answer);
    for (Literal& item : answer.items) unclaimed_[client].push_back({.items = {std::move(item)}});
    for (auto entry = questions_.rbegin(); entry != questions_.rend(); ++entry) {
      auto& [id, later] = *entry;
      if (Claim(later) && later.stop.ok()) Stop(id, later.stop = CancelledOnRequest());
    }
  }
  void Hear(OutfeedItems& items) {
    Credit(0, std::ssize(items.items));
    Post(sink_, std::move(items));
  }
  void Hear(OutfeedEnd& end) { Post(std::exchange(sink_, nullptr), std::move(end)); }
  void Hear(Silence& silence) {
    for (auto& [id, question] : questions_) {
      const absl::Status& stop = question.stop;
      if (!stop.ok()) GiveUp(id, question, {stop.code(), Cat(stop.message(), silence.caveat)});
    }
  }
  void Hear(const absl::Status& health) {
    health_ = health;
    // A run that was requested while the worker was away may be admitted now.
    if (health.ok()) return Send(last_run_);
    for (auto& [id, question] : std::exchange(questions_, {})) GiveUp(id, question, health);
    Post(std::exchange(sink_, nullptr), OutfeedEnd{id_.replica, health});
  }

  const FeedAddress id_;
  const caf::actor devices_;
  const std::shared_ptr<FeedInbox> inbox_;
  const std::shared_ptr<TaskThread> copier_;
  // Newest first, so that a request behind a stopped one does not go on in its place.
  std::map<uint64_t, Question, std::greater<>> questions_;
  // What a silent worker had given to reads that ended meanwhile. The client's next reads get it.
  std::map<ClientId, std::deque<FeedAnswer>> unclaimed_;
  uint64_t last_id_ = 0;
  OutfeedSink sink_;
  // The subscriber's: at most what the worker has, and what it has not been told of.
  int64_t credits_ = 0;
  int64_t withheld_ = 0;
  ClientId subscriber_ = kNoClient;
  absl::Status health_;
  RunRequested last_run_;
  bool retiring_ = false;
};

}  // namespace

void FillDestination(TaskThread& copier, Literal value, const Literal& destination,
                     std::function<void(absl::StatusOr<Literal>)> done) {
  const absl::Status sound = value.Validate();
  absl::StatusOr<Literal> view = sound.ok() ? ViewFor(value.shape(), destination) : sound;
  if (!view.ok()) return done(std::move(view));
  const bool small = value.shape().host_bytes() <= kBriefBytes;
  const auto copy = [value = std::move(value), view = *std::move(view), done] {
    CopyLiteral(value, view);
    done(view);
  };
  if (small) return copy();
  if (absl::Status started = copier.Submit(copy); !started.ok()) done(std::move(started));
}

std::shared_ptr<Feed> MakeRemoteFeed(FeedAddress id, caf::actor devices,
                                     std::shared_ptr<FeedInbox> inbox,
                                     std::shared_ptr<TaskThread> copier) {
  return std::make_shared<RemoteFeed>(id, std::move(devices), std::move(inbox), std::move(copier));
}

}  // namespace chorus::cluster
