// Data-parallel training on Chorus, from start to finish.
//
//   producer actors --> infeeds --> [ device: one step, all-reduce ] --> outfeeds --> monitor actor
//                                      ^ weights, donated from step to step
//
// Setting up and collecting results is sequential, so it uses the blocking client. The streams in
// and out are the work of client actors: see producer.cc and monitor.cc.

#include "demo/train/training.h"

#include <absl/time/clock.h>

#include "chorus/runtime/core/status.h"
#include "demo/train/checkpoint.h"
#include "demo/train/dataset.h"
#include "demo/train/model.h"
#include "demo/train/monitor.h"
#include "demo/train/producer.h"

namespace demo {
namespace {

using chorus::Handle;
using chorus::Literal;
using chorus::cli::Session;
using DatasetRef = std::shared_ptr<const Dataset>;

absl::StatusOr<DatasetRef> ReadData(const Settings& settings, const char* split, int64_t at_least) {
  CHORUS_ASSIGN_OR_RETURN(Dataset data, Dataset::Read(settings.data_folder, split));
  if (data.size() < at_least)
    return chorus::InvalidArgument(settings.data_folder, " has ", data.size(), " ", split,
                                   " images, but one step takes ", at_least);
  return std::make_shared<const Dataset>(std::move(data));
}

// A handle names one copy of a value on every replica. It comes back as soon as the request is
// accepted, and can be used at once: whatever needs the value waits for it on the device.
absl::StatusOr<std::vector<Handle>> InitialState(Session& session, uint32_t seed) {
  chorus::Client& client = session.client();
  const std::vector<Literal> parameters = InitialParameters(seed);
  std::vector<Handle> state;
  for (const Literal& parameter : parameters) {
    CHORUS_ASSIGN_OR_RETURN(state.emplace_back(), client.Call(chorus::Upload{.values = {parameter},
                                                                             .tag = "parameters"}));
  }
  for (const Literal& parameter : parameters) {
    CHORUS_ASSIGN_OR_RETURN(
        state.emplace_back(),
        client.Call(chorus::Allocate{.shape = parameter.shape(), .tag = "velocities"}));
  }
  return state;
}

// Gives the trained parameters, which are still on the devices.
absl::StatusOr<std::vector<Handle>> Train(Session& session, const Settings& settings,
                                          const DatasetRef& data, Outcome& outcome) {
  chorus::Client& client = session.client();
  const int64_t replicas = session.replicas();
  const int64_t steps_per_epoch = data->size() / (kTrainBatch * replicas);
  const int64_t steps = settings.steps > 0 ? settings.steps : settings.epochs * steps_per_epoch;
  CHORUS_ASSIGN_OR_RETURN(
      const chorus::Program step,
      client.Call(chorus::LoadProgram{.text = kTrainStepHlo, .control = session.control()}));
  const Checkpoint checkpoint(session, step, settings);
  if (!settings.checkpoint.empty()) CHORUS_RETURN_IF_ERROR(checkpoint.CheckWritable());
  CHORUS_ASSIGN_OR_RETURN(std::vector<Handle> state, checkpoint.exists()
                                                         ? checkpoint.Load(steps, outcome.losses)
                                                         : InitialState(session, settings.seed));
  CHORUS_ASSIGN_OR_RETURN(
      const Handle divisor,
      client.Call(chorus::Upload{.values = {Literal::Scalar<float>(session.replicas())},
                                 .tag = "divisor"}));

  const absl::Time start = absl::Now();
  const int64_t first = std::ssize(outcome.losses);
  for (int64_t done = first; done < steps; done = std::ssize(outcome.losses)) {
    const int64_t until = settings.checkpoint.empty()
                              ? steps
                              : std::min(steps, (done / steps_per_epoch + 1) * steps_per_epoch);
    SpawnProducers(session.runtime(), data,
                   {kTrainBatch, until * replicas, steps_per_epoch * replicas, settings.seed,
                    done * replicas});
    std::future<std::vector<float>> losses =
        SpawnMonitor(session.runtime(), steps, std::move(outcome.losses));
    // One request runs every step, until the producers close the infeeds. The images and labels
    // come from the infeed and the loss goes to the outfeed; the other results replace `state`, in
    // place.
    state.push_back(divisor);
    CHORUS_ASSIGN_OR_RETURN(const chorus::Handles trained,
                            client.Call(chorus::RunOverFeeds{
                                .program = step.id,
                                .arguments = state,
                                .infeed_parameters = {2 * kParameters + 1, 2 * kParameters + 2},
                                .outfeed_results = {2 * kParameters},
                                .tag = "trained",
                                .reply = chorus::ReplyWhen::kDone,
                                .control = session.control()}));
    state = trained.handles;
    outcome.losses = losses.get();
    if (!settings.checkpoint.empty())
      CHORUS_RETURN_IF_ERROR(checkpoint.Save(state, outcome.losses));
  }
  outcome.images_per_second = static_cast<double>((steps - first) * replicas * kTrainBatch) /
                              absl::ToDoubleSeconds(absl::Now() - start + absl::Nanoseconds(1));
  state.resize(kParameters);
  return state;
}

// Each replica counts the right answers in its share of the batches, and nothing is fed out.
absl::StatusOr<double> Test(Session& session, const DatasetRef& data,
                            std::vector<Handle> arguments) {
  chorus::Client& client = session.client();
  CHORUS_ASSIGN_OR_RETURN(
      const chorus::Program count,
      client.Call(chorus::LoadProgram{.text = kCountCorrectHlo, .control = session.control()}));
  CHORUS_ASSIGN_OR_RETURN(const Handle zero,
                          client.Call(chorus::Upload{.values = {Literal::Scalar<int32_t>(0)}}));
  arguments.insert(arguments.begin(), zero);
  const int64_t batches = data->size() / kTestBatch;
  SpawnProducers(session.runtime(), data, {kTestBatch, batches, batches});
  CHORUS_ASSIGN_OR_RETURN(
      const chorus::Handles counts,
      client.Call(chorus::RunOverFeeds{.program = count.id,
                                       .arguments = arguments,
                                       .infeed_parameters = {kParameters + 1, kParameters + 2},
                                       .control = session.control()}));
  double correct = 0;
  for (int replica = 0; replica < session.replicas(); ++replica) {
    // A download waits for its value, and reports the failure if there was one.
    CHORUS_ASSIGN_OR_RETURN(
        const Literal own,
        client.Call(chorus::Download{.handle = counts.handles[0], .replica = replica}));
    correct += own.AsDouble();
  }
  return correct / static_cast<double>(batches * kTestBatch);
}

absl::StatusOr<bool> IdenticalOnAllReplicas(Session& session, const std::vector<Handle>& handles) {
  for (const Handle handle : handles) {
    CHORUS_ASSIGN_OR_RETURN(const Literal first,
                            session.client().Call(chorus::Download{.handle = handle}));
    for (int replica = 1; replica < session.replicas(); ++replica) {
      CHORUS_ASSIGN_OR_RETURN(const Literal other, session.client().Call(chorus::Download{
                                                       .handle = handle, .replica = replica}));
      if (other != first) return false;
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<Outcome> TrainAndTest(Session& session, const Settings& settings) {
  CHORUS_ASSIGN_OR_RETURN(const DatasetRef train,
                          ReadData(settings, "train", kTrainBatch * session.replicas()));
  CHORUS_ASSIGN_OR_RETURN(const DatasetRef test, ReadData(settings, "t10k", kTestBatch));
  Outcome outcome;
  CHORUS_ASSIGN_OR_RETURN(const std::vector<Handle> parameters,
                          Train(session, settings, train, outcome));
  CHORUS_ASSIGN_OR_RETURN(outcome.test_accuracy, Test(session, test, parameters));
  CHORUS_ASSIGN_OR_RETURN(outcome.replicas_identical, IdenticalOnAllReplicas(session, parameters));
  CHORUS_ASSIGN_OR_RETURN(outcome.statistics, session.client().Call(chorus::GetStatistics()));
  return outcome;
}

}  // namespace demo
