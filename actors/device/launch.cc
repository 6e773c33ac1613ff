// One replica's share of an execution, on its compute stream.

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "chorus/actors/device/task.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/program_feeds.h"

namespace chorus {

absl::Status Task::Launch(CommandQueue& queue, const command::Launch& launch) {
  const int replica = config_.settings.replica;
  const std::vector<int>& placed = launch.replicas;
  ExecutionContext context = {
      .replica = placed.empty()
                     ? replica
                     : static_cast<int>(std::ranges::find(placed, replica) - placed.begin()),
      .replica_count =
          static_cast<int>(placed.empty() ? config_.participants->size() : placed.size()),
      .queue = &queue,
      .cancellation = &cancellation};

  bool succeeded = false;
  if (bound->session != nullptr)
    context.communicator = &bound->session->Join(context.replica, cancellation);
  const absl::Cleanup leave = [&] {
    if (bound->session != nullptr) bound->session->Leave(context.replica, succeeded);
  };
  const absl::Status status = RunProgram(context);
  succeeded = status.ok();
  if (succeeded || config_.participants->size() == 1) return status;
  return WithContext(status, "replica ", replica);
}

absl::Status Task::RunProgram(ExecutionContext context) {
  CommandQueue& queue = *context.queue;
  if (!steps_made_) CHORUS_RETURN_IF_ERROR(IssueCopies(bound->copies, queue));
  context.first_step = steps_made_.value_or(0);
  CHORUS_ASSIGN_OR_RETURN(const MemoryList& parameters, Materialize(bound->inputs));
  CHORUS_ASSIGN_OR_RETURN(const MemoryList& results, Materialize(bound->outputs));
  context.parameters = parameters;
  context.results = results;
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    if (bound->scratch[kind] == nullptr) continue;
    CHORUS_RETURN_IF_ERROR(bound->scratch[kind]->Materialize());
    context.scratch[kind] = bound->scratch[kind]->memory();
  }
  std::optional<TrackRecorder> recorder;
  if (config_.tracer->enabled())
    context.observer =
        &recorder.emplace(*config_.tracer, device_.stream(StreamKind::kCompute).name());

  std::optional<ProgramFeeds> feeds;
  if (bound->uses_feeds()) {
    context.feeds =
        &feeds.emplace(device_, config_.feeds,
                       ProgramFeeds::Run{request, client, queue, cancellation, context.observer,
                                         may_yield ? &yield_wanted : nullptr});
    if (!steps_made_) TellFeeds(RunStarted{request});
  }
  const absl::Cleanup note_feeds = [&] {
    if (!feeds) return;
    if (feeds->stream()) infeed_stream_ = feeds->stream();
    items_given_ = config_.feeds->outfeed.ring.pushed();
  };
  CHORUS_RETURN_IF_ERROR(bound->executable->Run(context));
  // The loop has left its carried values where it takes them from, and nothing in its scratch.
  yielded = feeds && feeds->yielded();
  if (yielded) steps_made_ = context.first_step + feeds->items_borrowed();
  return IssueCopies(bound->write_backs, queue);
}

}  // namespace chorus
