#pragma once

#include <memory>
#include <vector>

#include "chorus/actors/future.h"      // IWYU pragma: export
#include "chorus/actors/runtime.h"     // IWYU pragma: export
#include "chorus/messages/requests.h"  // IWYU pragma: export

namespace chorus {

/// Sends the protocol's requests for code that is not an actor, and needs no CAF header. Safe on
/// any thread; an actor should send messages instead, since waiting would hold up the scheduler.
///
/// A client owns what it asks for: destroying it releases its handles and programs, and cancels its
/// work. Its futures still get their answers, so wait for any request that was given the caller's
/// own memory. In a forked child, every request for the parent's runtime gets FailedPrecondition.
class Client {
 public:
  explicit Client(const Runtime& runtime);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  /// Sends a request to the service.
  template <class Request>
    requires detail::ServiceRequests::kHas<Request>
  Future<typename Request::Reply> Send(Request request);

  /// Sends a request to the service and waits for its answer.
  template <class Request>
    requires detail::ServiceRequests::kHas<Request>
  absl::StatusOr<typename Request::Reply> Call(Request request) {
    return Send(std::move(request)).Get();
  }

  /// Sends a request to one replica's feed. InvalidArgument for an unknown replica.
  template <class Request>
    requires detail::InfeedRequests::kHas<Request>
  Future<typename Request::Reply> SendToInfeed(int replica, Request request);
  template <class Request>
    requires detail::OutfeedRequests::kHas<Request>
  Future<typename Request::Reply> SendToOutfeed(int replica, Request request);

  /// Uploads `arguments`, executes, and downloads the elements of the result, leaving nothing on
  /// the devices. A `pmap` or `shard_map` export takes and gives its global arrays. Any other
  /// program gets the same arguments on every replica, and gives the results of replica 0.
  /// One for fewer replicas than the runtime has runs on the first. The timeout is for the whole
  /// call.
  absl::StatusOr<std::vector<Literal>> Run(const Program& program,
                                           const std::vector<Literal>& arguments,
                                           const Control& control = {});

 private:
  struct State;

  int replica_count() const;

  std::unique_ptr<State> state_;
};

}  // namespace chorus
