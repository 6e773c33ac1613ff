#pragma once

// Requests from an actor that is written as a coroutine.
//
//   Future<float> Score(caf::event_based_actor* self, ServiceActor service, ProgramId model) {
//     auto asked = Ask(self, service, Invoke{.program = model, .fetch = {0}});
//     co_return (co_await asked).values[0].data<float>()[0];
//   }

#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "chorus/actors/future.h"      // IWYU pragma: export
#include "chorus/actors/owned.h"       // IWYU pragma: export
#include "chorus/messages/protocol.h"  // IWYU pragma: export

namespace chorus {

/// Sends `request` from the event-based actor `self` to any actor that answers it with its `Reply`.
/// What waits for the answer goes on as a handler of `self`, which takes other messages meanwhile.
/// If `self` ends first, the coroutines that were waiting are destroyed, and their futures get
/// Cancelled. An actor must not block on this future, nor await one from a Client.
template <class Self, class Receiver, class Request>
Future<typename Request::Reply> Ask(Self* self, const Receiver& receiver, Request request) {
  using Answer = typename Request::Reply;
  const auto resolver = std::make_shared<detail::Resolver<Answer>>();
  self->request(receiver, caf::infinite, std::move(request))
      .then([resolver](Answer& answer) { resolver->Set(std::move(answer)); },
            [resolver](const caf::error& error) { resolver->Set(ToStatus(error)); });
  return resolver->future();
}

/// Takes a Handle, a ProgramId or a FeedId. What it gives must not outlive the actor system.
template <class Id>
Owned<Id> Own(const ServiceActor& service, Id id) {
  return {id, [service](Id owned) { caf::anon_send(service, detail::ReleaseOf(owned)); }};
}

}  // namespace chorus
