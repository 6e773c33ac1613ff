#include "demo/generate/batcher.h"

#include <algorithm>
#include <caf/actor_system.hpp>
#include <chrono>
#include <deque>
#include <set>

namespace demo {
namespace {

// A replica has waited long enough for the clients of its last batch.
struct Impatience {
  int replica = 0;
  int64_t batches = 0;
};

}  // namespace
}  // namespace demo

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(demo::Impatience)

namespace demo {
namespace {

using chorus::Literal;

// Each client has a cache, so this bounds the memory.
constexpr size_t kClientsPerReplica = 16;

class Batcher final : public caf::event_based_actor {
 public:
  Batcher(caf::actor_config& config, chorus::ServiceActor service, int replicas, Model model)
      : caf::event_based_actor(config),
        service_(std::move(service)),
        model_(std::move(model)),
        replicas_(replicas) {}

  caf::behavior make_behavior() override {
    set_down_handler([this](caf::down_msg& down) { Forget(down.source); });
    return {
        [this](Join /*request*/) {
          monitor(current_sender());
          joining_.push_back({current_sender()->address(), make_response_promise()});
          Seat();
        },
        [this](Decode step) {
          Replica& replica = replicas_.at(step.replica);
          replica.expected.erase(current_sender()->address());
          replica.waiting.push_back({{current_sender()->address(), make_response_promise()}, step});
          StartBatch(step.replica);
        },
        [this](Impatience timer) {
          if (replicas_[timer.replica].batches == timer.batches)
            replicas_[timer.replica].expected.clear();
          StartBatch(timer.replica);
        }};
  }

  void on_exit() override {
    replicas_.clear();
    joining_.clear();
  }

 private:
  struct Caller {
    caf::actor_addr client;
    caf::response_promise reply;
  };
  struct Step : Caller {
    Decode request;
  };
  struct Replica {
    std::set<caf::actor_addr> clients;
    std::deque<Step> waiting;
    /// The clients of the last batch that have not sent their next step yet.
    std::set<caf::actor_addr> expected;
    /// Caches for the rows of a batch that no client fills.
    std::vector<chorus::Owned<chorus::Handle>> spares;
    int64_t batches = 0;
    bool busy = false;
  };

  void Seat() {
    for (; !joining_.empty(); joining_.pop_front()) {
      const auto emptiest = std::ranges::min_element(
          replicas_, {}, [](const Replica& replica) { return replica.clients.size(); });
      if (emptiest->clients.size() == kClientsPerReplica) return;
      emptiest->clients.insert(joining_.front().client);
      joining_.front().reply.deliver(static_cast<int>(emptiest - replicas_.begin()));
    }
  }

  void Forget(const caf::actor_addr& client) {
    const auto is_theirs = [&](const Caller& caller) { return caller.client == client; };
    std::erase_if(joining_, is_theirs);
    for (int index = 0; index < std::ssize(replicas_); ++index) {
      Replica& replica = replicas_[index];
      if (replica.clients.erase(client) == 0) continue;
      replica.expected.erase(client);
      std::erase_if(replica.waiting, is_theirs);
      StartBatch(index);
    }
    Seat();
  }

  void StartBatch(int index) {
    Replica& replica = replicas_[index];
    if (replica.busy) return;
    if (replica.clients.empty()) replica.spares.clear();
    const size_t most = model_.decoders.rbegin()->first;
    if (replica.waiting.empty() || (replica.waiting.size() < most && !replica.expected.empty()))
      return;
    const auto end = replica.waiting.begin() + std::min(most, replica.waiting.size());
    std::vector<Step> batch(replica.waiting.begin(), end);
    replica.waiting.erase(replica.waiting.begin(), end);
    replica.busy = true;
    RunBatch(index, std::move(batch));
  }

  chorus::Future<chorus::Done> RunBatch(int index, std::vector<Step> batch) {
    const auto start = std::chrono::steady_clock::now();
    const chorus::Future<Literal> decoded = DecodeAll(index, batch);
    const absl::StatusOr<Literal> logits = co_await decoded.Try();
    Replica& replica = replicas_[index];
    replica.expected.clear();
    if (logits.ok()) {
      const chorus::Shape row = chorus::Shape::Of<float>({logits->shape().dim(1)});
      for (int64_t offset = 0; Step & step : batch) {
        step.reply.deliver(Literal(row, logits->buffer().Slice(offset, row.host_bytes())));
        offset += row.host_bytes();
        if (replica.clients.contains(step.client)) replica.expected.insert(step.client);
      }
      // The next batch waits for these clients, but one that is stuck costs only part of a step.
      delayed_send(this, (std::chrono::steady_clock::now() - start) / 4,
                   Impatience{index, ++replica.batches});
    } else {
      const chorus::Future<chorus::Done> sorted = RetryOrFail(index, batch, logits.status());
      co_await sorted;
    }
    replica.busy = false;
    StartBatch(index);
    co_return chorus::Done();
  }

  chorus::Future<Literal> DecodeAll(int index, const std::vector<Step>& batch) {
    const auto& [rows, program] = *model_.decoders.lower_bound(static_cast<int>(batch.size()));
    chorus::Invoke invoke = {
        .program = program, .fetch = {"logits"}, .control = {.priority = 1}, .replicas = {index}};
    std::vector<int32_t> tokens(rows);
    std::vector<int32_t> starts(rows);
    for (size_t row = 0; row < batch.size(); ++row) {
      invoke.arguments.emplace_back(batch[row].request.cache);
      tokens[row] = batch[row].request.token;
      starts[row] = batch[row].request.position;
    }
    std::vector<chorus::Owned<chorus::Handle>>& spares = replicas_[index].spares;
    spares.resize(rows - batch.size());
    for (chorus::Owned<chorus::Handle>& spare : spares) {
      if (spare.get() == chorus::Handle()) {
        const auto made =
            Ask(this, service_,
                chorus::Allocate{.shape = model_.cache, .replica = index, .tag = "spare caches"});
        spare = Own(service_, co_await made);
      }
      invoke.arguments.emplace_back(spare.get());
    }
    invoke.donations.assign(rows, chorus::Donation::kUpdate);
    invoke.named = {{"tokens", Literal::Array<int32_t>({rows, 1}, tokens)},
                    {"starts", Literal::Vector<int32_t>(starts)},
                    {"last", Literal::Scalar<int32_t>(0)}};
    const auto invoked = Ask(this, service_, std::move(invoke));
    co_return (co_await invoked).values[0];
  }

  // A client that has just ended takes its cache with it, and has the whole batch refused. That
  // changes nothing, so the others' steps go first in the next one.
  chorus::Future<chorus::Done> RetryOrFail(int index, std::vector<Step>& batch,
                                           absl::Status failure) {
    std::vector<Step> sound;
    for (Step& step : batch) {
      const auto checked = Ask(this, service_, chorus::Await{{step.request.cache}});
      const absl::Status status = (co_await checked.Try()).status();
      status.ok() ? sound.push_back(step) : step.reply.deliver(chorus::ToError(status));
    }
    Replica& replica = replicas_[index];
    replica.spares.clear();
    for (Step& step : sound) {
      sound.size() < batch.size() ? replica.waiting.push_front(step)
                                  : step.reply.deliver(chorus::ToError(failure));
    }
    co_return chorus::Done();
  }

  const chorus::ServiceActor service_;
  const Model model_;
  std::vector<Replica> replicas_;
  std::deque<Caller> joining_;
};

}  // namespace

caf::actor SpawnBatcher(const chorus::Runtime& runtime, Model model) {
  return runtime.system().spawn<Batcher>(runtime.endpoints().service, runtime.replica_count(),
                                         std::move(model));
}

}  // namespace demo
