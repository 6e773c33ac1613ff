#include "chorus/actors/client.h"

#include <atomic>
#include <exception>

#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/actors/service/service_actor.h"
#include "chorus/actors/support/caf_internals.h"
#include "chorus/actors/support/runtime_state.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// The runtime's actors fulfil a future themselves, so its answer is always the real one, and comes
// only when they are through with the caller's memory.
template <class T>
class Promise final : public Reply {
 public:
  ~Promise() override {
    if (state_ != nullptr) Set(RuntimeStopped());
  }

  Future<T> future() const { return Future<T>(state_); }
  void Send(ReplyValue value) override { Set(std::get<T>(std::move(value))); }
  void Fail(const absl::Status& error) override { Set(error); }

 private:
  template <class Result>
  void Set(Result&& result) {
    if (state_ == nullptr) return;
    state_->result = std::forward<Result>(result);
    std::exchange(state_, nullptr)->ready.Set();
  }

  std::shared_ptr<detail::FutureState<T>> state_ = std::make_shared<detail::FutureState<T>>();
};

template <class Actor>
const Actor* FeedOf(const std::vector<Actor>& feeds, int replica) {
  return replica >= 0 && replica < std::ssize(feeds) ? &feeds[replica] : nullptr;
}

}  // namespace

struct Client::State {
  // `Call` is the message that carries a request to `receiver`.
  template <class Call, class Actor, class Request>
  Future<typename Request::Reply> Ask(const Actor* receiver, Request request) {
    auto promise = std::make_shared<Promise<typename Request::Reply>>();
    Future<typename Request::Reply> future = promise->future();
    if (runtime->mark.inherited()) {
      promise->Fail(detail::InheritedRuntime());
    } else if (receiver == nullptr) {
      promise->Fail(InvalidArgument("the runtime has no such replica"));
    } else {
      if (std::is_same_v<Call, FeedCall> || detail::TypeList<Execute, RunOverFeeds>::kHas<Request>)
        may_use_feeds.store(true, std::memory_order_relaxed);
      Post(*receiver, Call{{}, id, std::move(request), std::move(promise)});
    }
    return future;
  }

  const std::shared_ptr<detail::RuntimeState> runtime;
  const ClientId id = NewClientId(*runtime->system);
  const int exceptions = std::uncaught_exceptions();
  std::atomic<bool> may_use_feeds = false;
};

Client::Client(const Runtime& runtime) : state_(new State{runtime.state_}) {}

Client::~Client() {
  if (state_->runtime->mark.inherited()) return;
  const Endpoints& endpoints = state_->runtime->endpoints;
  const ClientEnded ended = {{}, state_->id, std::uncaught_exceptions() > state_->exceptions};
  Post(endpoints.service, ended);
  if (!state_->may_use_feeds) return;
  for (const InfeedActor& infeed : endpoints.infeeds) Post(infeed, ended);
  for (const OutfeedActor& outfeed : endpoints.outfeeds) Post(outfeed, ended);
}

int Client::replica_count() const {
  return static_cast<int>(state_->runtime->endpoints.infeeds.size());
}

template <class Request>
  requires detail::ServiceRequests::kHas<Request>
Future<typename Request::Reply> Client::Send(Request request) {
  return state_->Ask<ServiceCall>(&state_->runtime->endpoints.service, std::move(request));
}

template <class Request>
  requires detail::InfeedRequests::kHas<Request>
Future<typename Request::Reply> Client::SendToInfeed(int replica, Request request) {
  return state_->Ask<FeedCall>(FeedOf(state_->runtime->endpoints.infeeds, replica),
                               std::move(request));
}

template <class Request>
  requires detail::OutfeedRequests::kHas<Request>
Future<typename Request::Reply> Client::SendToOutfeed(int replica, Request request) {
  return state_->Ask<FeedCall>(FeedOf(state_->runtime->endpoints.outfeeds, replica),
                               std::move(request));
}

// clang-format off
#define SERVICE(T) template Future<T::Reply> Client::Send(T);
#define INFEED(T) template Future<T::Reply> Client::SendToInfeed(int, T);
#define OUTFEED(T) template Future<T::Reply> Client::SendToOutfeed(int, T);
SERVICE(Execute) SERVICE(Release) SERVICE(Await) SERVICE(Upload) SERVICE(Download)
SERVICE(Register) SERVICE(Resolve) SERVICE(Deconstruct) SERVICE(Allocate) SERVICE(DownloadInto)
SERVICE(ReadShape) SERVICE(WriteBytes) SERVICE(ReadBytes) SERVICE(ReadBytesInto)
SERVICE(CopyBytes) SERVICE(AllocatePinned) SERVICE(Advise) SERVICE(RunOverFeeds)
SERVICE(LoadProgram) SERVICE(RegisterKernel) SERVICE(LoadKernel) SERVICE(Unload) SERVICE(Cancel)
SERVICE(GetStatistics) SERVICE(StartTrace) SERVICE(StopTrace) SERVICE(ResetDevice)
SERVICE(Shutdown) SERVICE(CopyValue) SERVICE(SplitByReplica) SERVICE(JoinByReplica)
INFEED(Enqueue) INFEED(EnqueueBytes) INFEED(Close) INFEED(Discard)
OUTFEED(Dequeue) OUTFEED(DequeueInto) OUTFEED(Close) OUTFEED(Discard)
// clang-format on

}  // namespace chorus
