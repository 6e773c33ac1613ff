#pragma once

#include <map>

#include "chorus/actors/pipelines/pipeline_actor.h"

namespace chorus {

/// The service's side of the opened feeds: their ids and owners, and the way to the pipeline actor,
/// which hears nothing until the first is opened.
class FeedRegistry {
 public:
  FeedRegistry(caf::actor_addr service, caf::actor_addr pipelines, uint64_t first_id)
      : service_(std::move(service)),
        pipelines_(std::move(pipelines)),
        first_id_(first_id),
        next_id_(first_id) {}

  bool in_use() const { return next_id_ != first_id_; }
  absl::Status Check(FeedId feed) const;
  /// That a run names live feeds, and those that its program can use.
  absl::Status Check(const RunOverFeeds& run, const LoadedProgram& step,
                     const FeedLoopPlan& plan) const;

  void Open(OpenFeed& options, const Caller& caller, ReplyPtr reply);
  /// These take live feeds.
  void Release(FeedId feed, ReplyPtr reply);
  void SetOwner(FeedId feed, ClientId owner) { owners_.at(feed.id) = owner; }
  /// Gives the reply for the tracker's part of the request.
  ReplyPtr Start(StageRequest stage, const Caller& caller, ReplyPtr reply) const;
  void ForgetClient(const ClientEnded& ended);

  void Tell(decltype(ToPipelines::content) content, const Caller& caller = {},
            ReplyPtr reply = nullptr) const;

 private:
  const caf::actor_addr service_;
  const caf::actor_addr pipelines_;
  const uint64_t first_id_;
  uint64_t next_id_;
  std::map<uint64_t, ClientId> owners_;
};

}  // namespace chorus
