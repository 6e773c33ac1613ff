#include "chorus/actors/client.h"

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <functional>

#include "chorus/actors/support/caf_support.h"
#include "chorus/actors/support/runtime_state.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Fulfils a future exactly once, also if its request is dropped.
template <class T>
class Promise {
 public:
  Promise() = default;
  Promise(const Promise&) = delete;
  Promise& operator=(const Promise&) = delete;
  ~Promise() {
    if (state_ != nullptr) Set(RuntimeStopped());
  }

  Future<T> future() const { return Future<T>(state_); }
  void Set(absl::StatusOr<T> result) {
    state_->result = std::move(result);
    std::exchange(state_, nullptr)->ready.Set();
  }

 private:
  std::shared_ptr<detail::FutureState<T>> state_ = std::make_shared<detail::FutureState<T>>();
};

struct Errand : InternalMessage {
  std::function<void(caf::event_based_actor&)> run;
};

// The actor on whose behalf a client's requests are made. It ends with the client or the service.
caf::behavior Agent(caf::event_based_actor* self, const caf::actor& service) {
  self->monitor(service);
  self->set_down_handler([self](caf::down_msg&) { self->quit(); });
  self->set_exit_handler([self, watched = service.address()](caf::exit_msg&) {
    // The service would otherwise keep a record of every client that it ever had.
    self->demonitor(watched);
    self->quit();
  });
  return {[self](const Errand& errand) { errand.run(*self); }};
}

template <class T>
Future<T> Ask(const caf::actor& agent, caf::actor receiver, caf::message request) {
  auto promise = std::make_shared<Promise<T>>();
  Future<T> future = promise->future();
  if (!receiver) {
    promise->Set(InvalidArgument("the runtime has no such replica"));
    return future;
  }
  caf::anon_send(
      agent,
      Errand{{},
             [promise, receiver = std::move(receiver),
              request = std::move(request)](caf::event_based_actor& self) mutable {
               self.request(receiver, caf::infinite, std::move(request))
                   .then([promise](T& reply) { promise->Set(std::move(reply)); },
                         [promise](const caf::error& error) { promise->Set(ToStatus(error)); });
             }});
  return future;
}

template <class Actor>
caf::actor FeedOf(const std::vector<Actor>& feeds, int replica) {
  return replica >= 0 && replica < std::ssize(feeds) ? caf::actor_cast<caf::actor>(feeds[replica])
                                                     : nullptr;
}

}  // namespace

struct Client::State {
  std::shared_ptr<detail::RuntimeState> runtime;
  caf::actor service = caf::actor_cast<caf::actor>(runtime->endpoints.service);
  caf::actor agent = runtime->system->spawn(Agent, service);
};

Client::Client(const Runtime& runtime) : state_(new State{runtime.state_}) {}

Client::~Client() { caf::anon_send_exit(state_->agent, caf::exit_reason::user_shutdown); }

template <class Request>
  requires detail::ServiceRequests::kHas<Request>
Future<typename Request::Reply> Client::Send(Request request) {
  return Ask<typename Request::Reply>(state_->agent, state_->service,
                                      caf::make_message(std::move(request)));
}

template <class Request>
  requires detail::InfeedRequests::kHas<Request>
Future<typename Request::Reply> Client::SendToInfeed(int replica, Request request) {
  return Ask<typename Request::Reply>(state_->agent,
                                      FeedOf(state_->runtime->endpoints.infeeds, replica),
                                      caf::make_message(std::move(request)));
}

template <class Request>
  requires detail::OutfeedRequests::kHas<Request>
Future<typename Request::Reply> Client::SendToOutfeed(int replica, Request request) {
  return Ask<typename Request::Reply>(state_->agent,
                                      FeedOf(state_->runtime->endpoints.outfeeds, replica),
                                      caf::make_message(std::move(request)));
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
SERVICE(Shutdown)
INFEED(Enqueue) INFEED(EnqueueBytes) INFEED(Close) INFEED(Discard)
OUTFEED(Dequeue) OUTFEED(DequeueInto) OUTFEED(Close) OUTFEED(Discard)
// clang-format on

}  // namespace chorus
