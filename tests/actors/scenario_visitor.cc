// The scenario's one client that is an actor, and the requests that only an actor can send.

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "chorus/actors/support/caf_support.h"
#include "tests/actors/scenario.h"
#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

struct Step : InternalMessage {
  std::function<void(caf::event_based_actor&)> run;
};

// Has `visitor` send `request`, and gives the answer as a Client would.
template <class Actor, class Request>
Future<typename Request::Reply> Ask(const caf::actor& visitor, const Actor& receiver,
                                    Request request) {
  using Answer = typename Request::Reply;
  const auto state = std::make_shared<detail::FutureState<Answer>>();
  state->result = absl::CancelledError("the visitor has ended");
  const std::shared_ptr<void> answered(nullptr, [state](void*) { state->ready.Set(); });
  Post(visitor,
       Step{{}, [=](caf::event_based_actor& self) {
              self.request(receiver, caf::infinite, request)
                  .then([state, answered](Answer& answer) { state->result = std::move(answer); },
                        [state, answered](const caf::error& error) {
                          state->result = ToStatus(error);
                        });
            }});
  return Future<Answer>(state);
}

}  // namespace

void Scenario::Visit() {
  if (!visitor_) {
    visitor_ =
        simulator_.runtime().system().spawn([this](caf::event_based_actor* self) -> caf::behavior {
          return {[self](const Step& step) { step.run(*self); },
                  [this](OutfeedItems& pushed) {
                    pending_.emplace_back([this, pushed] {
                      for (const Literal& item : pushed.items) NoteItem(pushed.replica, item);
                      return true;
                    });
                  },
                  [](const OutfeedEnd& /*end*/) {}};
        });
  }
  const Endpoints& endpoints = simulator_.runtime().endpoints();
  const int replica = Below(replicas_);
  const OutfeedActor& outfeed = endpoints.outfeeds[replica];
  const int choice = Below(8);
  if (choice < 1) {
    Expect(Begin(kVisitor, "GetEndpoints", {}), Ask(visitor_, endpoints.service, GetEndpoints()),
           [this](const Endpoints& found) { REQUIRE(std::ssize(found.infeeds) == replicas_); });
  } else if (choice < 3) {
    feed_errors_[replica].insert(Code::kFailedPrecondition);
    Expect(BeginOnFeed(kVisitor, "Subscribe", replica),
           Ask(visitor_, outfeed, Subscribe{caf::actor_cast<OutfeedSink>(visitor_), Below(3)}));
  } else if (choice < 4) {
    caf::anon_send(outfeed, Grant{1 + Below(3)});
  } else if (choice < 5) {
    Expect(BeginOnFeed(kVisitor, "Unsubscribe", replica), Ask(visitor_, outfeed, Unsubscribe()));
  } else if (choice < 7) {
    // A value that has been handed over to the runtime outlives the visitor, with its upload.
    Op& op = Begin(kVisitor, "Upload to hand over", All());
    op.answer_is_final = false;
    const int32_t number = Below(1000);
    const VersionRef version = Defines(op, [&op, number](Version& made) {
      for (const int holder : op.replicas) made.numbers[holder] = number;
    });
    Expect(op, Ask(visitor_, endpoints.service, Upload{{Repeat(number)}}),
           [this, &op, &endpoints, version](Handle handle) {
             if (op.client == kEnded) return;
             handed_over_.push_back(handle);
             Expect(Begin(kVisitor, "HandOver", {}),
                    Ask(visitor_, endpoints.service, HandOver{{handle}}),
                    [this, &op, version, handle](Done) {
                      AddValue(handle, op.replicas, version, kVisitor);
                      values_.back().owner = kEnded;
                    });
           });
  } else if (faulty_) {
    EndClient(kVisitor);
  }
}

void Scenario::EndVisitor() { Dismiss(std::exchange(visitor_, nullptr)); }

}  // namespace chorus::testing
