#include "chorus/actors/service/feed_registry.h"

#include "chorus/runtime/core/status.h"

namespace chorus {

absl::Status FeedRegistry::Check(FeedId feed) const {
  if (owners_.contains(feed.id)) return absl::OkStatus();
  if (feed.id < first_id_ || feed.id >= next_id_)
    return NotFound("feed ", feed.id, " is unknown to this runtime");
  return InvalidArgument("feed ", feed.id, " was released, or its owner has ended");
}

absl::Status FeedRegistry::Check(const RunOverFeeds& run, const LoadedProgram& step,
                                 const FeedLoopPlan& plan) const {
  for (const FeedId feed : {run.input, run.output}) {
    if (feed != FeedId()) CHORUS_RETURN_IF_ERROR(Check(feed));
  }
  if (run.input == run.output) return InvalidArgument("a run cannot write the feed that it reads");
  if ((run.input == FeedId()) != plan.fed.indices.empty())
    return InvalidArgument("on opened feeds, set both input and infeed_parameters, or neither");
  if ((run.output == FeedId()) != plan.emitted.indices.empty())
    return InvalidArgument("on opened feeds, set both output and outfeed_results, or neither");
  if (step.needs.uses_feeds())
    return InvalidArgument(step.signature.name,
                           " has feed instructions, so it cannot use opened feeds");
  if (run.reply != ReplyWhen::kDone && !plan.signature.result.elements().empty()) {
    return InvalidArgument("a run over opened feeds has its carried results only when it ends, so ",
                           "send it with reply = ReplyWhen::kDone");
  }
  return absl::OkStatus();
}

void FeedRegistry::Open(OpenFeed& options, const Caller& caller, ReplyPtr reply) {
  if (options.max_items < 1 || options.max_bytes < 1)
    return reply->Fail(InvalidArgument("a feed's max_items and max_bytes must be at least 1"));
  const FeedId feed = {next_id_++};
  owners_.emplace(feed.id, caller.client);
  Tell(NewFeed{feed, std::move(options)}, caller, std::move(reply));
}

void FeedRegistry::Release(FeedId feed, ReplyPtr reply) {
  owners_.erase(feed.id);
  Tell(ReleaseFeed{feed}, {}, std::move(reply));
}

ReplyPtr FeedRegistry::Start(StageRequest stage, const Caller& caller, ReplyPtr reply) const {
  Tell(std::move(stage), caller, std::move(reply));
  return TrackerLink::ReplyTo(pipelines_, caller.request);
}

void FeedRegistry::ForgetClient(const ClientEnded& ended) {
  Tell(ended);
  std::erase_if(owners_, [&](const auto& entry) {
    if (entry.second == ended.client) Tell(ReleaseFeed{{entry.first}});
    return entry.second == ended.client;
  });
}

void FeedRegistry::Tell(decltype(ToPipelines::content) content, const Caller& caller,
                        ReplyPtr reply) const {
  if (!in_use()) return;
  std::shared_ptr<void> deadline;
  if (caller.deadline != kNever) {
    deadline = {nullptr, [service = service_, caller](void* /*none*/) {
                  Post(service, RequestEnded{{}, caller.deadline, caller.request});
                }};
  }
  Post(pipelines_,
       ToPipelines{{}, {caller, std::move(reply), std::move(deadline)}, std::move(content)});
}

}  // namespace chorus
