#include "demo/cli/bench_client.h"

#include <algorithm>
#include <caf/event_based_actor.hpp>
#include <chrono>
#include <future>

#include "chorus/messages/protocol.h"

namespace chorus::cli {
namespace {

using Clock = std::chrono::steady_clock;

bool IsFlat(const std::vector<Shape>& shapes) {
  return std::ranges::none_of(shapes, &Shape::is_tuple);
}

class BenchClient final : public caf::event_based_actor {
 public:
  BenchClient(caf::actor_config& config, Session* session, const Program* program,
              std::vector<Handle>* arguments, double seconds,
              std::promise<absl::StatusOr<std::vector<double>>> outcome)
      : caf::event_based_actor(config),
        session_(*session),
        service_(session->runtime().endpoints().service),
        program_(*program),
        arguments_(*arguments),
        duration_(
            std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds))),
        // Only then is each alias a whole result and a whole parameter.
        feeds_back_(IsFlat(program->signature.parameters) &&
                    IsFlat(program->signature.result.elements())),
        outcome_(std::move(outcome)) {}

  caf::behavior make_behavior() override {
    RequestNext();
    return {};
  }

 private:
  void RequestNext() {
    const Clock::time_point start = Clock::now();
    request(service_, caf::infinite,
            Execute{.program = program_.id,
                    .arguments = arguments_,
                    .keep_arguments = !feeds_back_,
                    .reply = ReplyWhen::kDone,
                    .control = session_.control()})
        .then([this, start](Handles& results) { OnResults(start, std::move(results.handles)); },
              [this](const caf::error& error) { outcome_.set_value(ToStatus(error)); });
  }

  void OnResults(Clock::time_point start, std::vector<Handle> results) {
    constexpr size_t kFewest = 5;
    constexpr size_t kMost = 10'000'000;
    const Clock::time_point now = Clock::now();
    if (end_ == Clock::time_point()) {
      end_ = now + duration_;
    } else {
      times_.push_back(std::chrono::duration<double>(now - start).count());
    }
    if (feeds_back_) {
      for (const Alias& alias : program_.signature.aliases)
        arguments_[alias.parameter_leaf] = std::exchange(results[alias.result_leaf], Handle());
      std::erase(results, Handle());
    }
    if (!results.empty()) {
      request(service_, caf::infinite, Release{std::move(results)})
          .then([](Done) {}, [](const caf::error&) {});
    }

    if (times_.size() < kFewest || (now < end_ && times_.size() < kMost)) return RequestNext();
    request(service_, caf::infinite, HandOver{.handles = arguments_})
        .then([this](Done) { outcome_.set_value(std::move(times_)); },
              [this](const caf::error& error) { outcome_.set_value(ToStatus(error)); });
  }

  Session& session_;
  const ServiceActor service_;
  const Program& program_;
  std::vector<Handle>& arguments_;
  const Clock::duration duration_;
  const bool feeds_back_;
  std::promise<absl::StatusOr<std::vector<double>>> outcome_;
  Clock::time_point end_;
  std::vector<double> times_;
};

}  // namespace

absl::StatusOr<std::vector<double>> TimeExecutions(Session& session, const Program& program,
                                                   std::vector<Handle>& arguments, double seconds) {
  std::promise<absl::StatusOr<std::vector<double>>> outcome;
  auto times = outcome.get_future();
  const caf::actor client = session.runtime().system().spawn<BenchClient>(
      &session, &program, &arguments, seconds, std::move(outcome));
  return times.get();
}

}  // namespace chorus::cli
