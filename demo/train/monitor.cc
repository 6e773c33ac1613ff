#include "demo/train/monitor.h"

#include <caf/typed_event_based_actor.hpp>

#include "chorus/messages/protocol.h"
#include "demo/train/progress.h"

namespace demo {
namespace {

// A typed client actor. An outfeed pushes one item for each credit that it has been granted, so a
// slow monitor slows the program down, and its mailbox never overflows.
class Monitor final : public chorus::OutfeedSink::base {
 public:
  Monitor(caf::actor_config& config, std::vector<chorus::OutfeedActor> outfeeds, int64_t steps,
          std::vector<float> earlier, std::promise<std::vector<float>> outcome)
      : chorus::OutfeedSink::base(config),
        outfeeds_(std::move(outfeeds)),
        progress_(steps, std::ssize(earlier)),
        outcome_(std::move(outcome)),
        losses_(std::move(earlier)) {}

  behavior_type make_behavior() override {
    for (const chorus::OutfeedActor& outfeed : outfeeds_) {
      request(outfeed, caf::infinite, chorus::Subscribe{.sink = this, .credits = 256})
          .then([](chorus::Done) {});
    }
    return {[this](const chorus::OutfeedItems& pushed) { OnLosses(pushed); },
            // How training ended is for whoever asked for it to report.
            [this](const chorus::OutfeedEnd&) {
              if (++streams_ended_ == outfeeds_.size()) quit();
            }};
  }

  void on_exit() override {
    progress_.Finish();
    outcome_.set_value(std::move(losses_));
  }

 private:
  void OnLosses(const chorus::OutfeedItems& pushed) {
    send(outfeeds_[pushed.replica], chorus::Grant{std::ssize(pushed.items)});
    // The loss is all-reduced, so every replica reports the same.
    if (pushed.replica != 0) return;
    for (const chorus::Literal& loss : pushed.items) losses_.push_back(loss.data<float>()[0]);
    progress_.Show(losses_);
  }

  const std::vector<chorus::OutfeedActor> outfeeds_;
  Progress progress_;
  std::promise<std::vector<float>> outcome_;
  std::vector<float> losses_;
  size_t streams_ended_ = 0;
};

}  // namespace

std::future<std::vector<float>> SpawnMonitor(chorus::Runtime& runtime, int64_t steps,
                                             std::vector<float> earlier) {
  std::promise<std::vector<float>> outcome;
  std::future<std::vector<float>> losses = outcome.get_future();
  runtime.system().spawn<Monitor>(runtime.endpoints().outfeeds, steps, std::move(earlier),
                                  std::move(outcome));
  return losses;
}

}  // namespace demo
