#include "demo/train/producer.h"

#include <algorithm>
#include <caf/event_based_actor.hpp>
#include <numeric>
#include <random>

#include "chorus/messages/protocol.h"

namespace demo {
namespace {

// A client actor. The infeed answers an Enqueue once the items have room, so sending the next one
// from the answer's handler is all the back-pressure that it takes.
class Producer final : public caf::event_based_actor {
 public:
  Producer(caf::actor_config& config, chorus::InfeedActor infeed,
           std::shared_ptr<const Dataset> data, Schedule schedule, int replica, int replicas)
      : caf::event_based_actor(config),
        infeed_(std::move(infeed)),
        data_(std::move(data)),
        schedule_(schedule),
        replicas_(replicas),
        next_batch_(schedule.first_batch + replica),
        random_(schedule.seed),
        order_(data_->size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  // With no behavior, the actor ends when it has no request outstanding.
  caf::behavior make_behavior() override {
    SendMore();
    return {};
  }

 private:
  static constexpr size_t kBatchesPerMessage = 16;

  void SendMore() {
    std::vector<chorus::Literal> items;
    while (items.size() < kBatchesPerMessage && next_batch_ < schedule_.batches)
      items.push_back(NextBatch());
    // An error ends this actor, which in turn fails the program that is reading its stream.
    const auto on_error = [this](caf::error& error) { quit(error); };
    if (items.empty()) {
      request(infeed_, caf::infinite, chorus::Close()).then([](chorus::Done) {}, on_error);
    } else {
      request(infeed_, caf::infinite, chorus::Enqueue{std::move(items)})
          .then([this](chorus::Done) { SendMore(); }, on_error);
    }
  }

  chorus::Literal NextBatch() {
    for (; passes_ <= next_batch_ / schedule_.batches_per_pass; ++passes_)
      std::ranges::shuffle(order_, random_);
    const int64_t first = next_batch_ % schedule_.batches_per_pass * schedule_.batch_size;
    next_batch_ += replicas_;
    return data_->Batch(std::span(order_).subspan(first, schedule_.batch_size));
  }

  const chorus::InfeedActor infeed_;
  const std::shared_ptr<const Dataset> data_;
  const Schedule schedule_;
  const int replicas_;
  int64_t next_batch_;
  int64_t passes_ = 0;
  std::mt19937 random_;
  std::vector<int32_t> order_;
};

}  // namespace

void SpawnProducers(chorus::Runtime& runtime, const std::shared_ptr<const Dataset>& data,
                    const Schedule& schedule) {
  for (int replica = 0; replica < runtime.replica_count(); ++replica) {
    runtime.system().spawn<Producer>(runtime.endpoints().infeeds[replica], data, schedule, replica,
                                     runtime.replica_count());
  }
}

}  // namespace demo
