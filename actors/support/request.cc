#include "chorus/actors/support/request.h"

namespace chorus {

Request::Request(ReplyPtr reply, std::shared_ptr<Progress> progress)
    : reply_(std::move(reply)), progress_(std::move(progress)) {
  if (progress_ != nullptr) ++progress_->unfinished;
}

void Request::MayWaitOnFeeds() {
  on_feeds_ = true;
  ++progress_->on_feeds;
}

void Request::OnEnd(const absl::Status& status) {
  if (progress_ != nullptr) {
    if (on_feeds_) --progress_->on_feeds;
    --progress_->unfinished;
    if (!status.ok() && progress_->on_failure) progress_->on_failure();
  }
  const std::function<void()> cleanup = std::move(undo);
  const ReplyPtr reply = std::move(reply_);
  if (reply == nullptr) return;
  if (status.ok() && finish) finish(value);
  if (status.ok() || value_outlives_failure) return reply->Send(std::move(value));
  value = Done();
  if (cleanup) cleanup();
  reply->Fail(status);
}

void RequestList::Add(RequestRef request) {
  if (requests_.size() >= next_sweep_) next_sweep_ = 2 * Unfinished().size() + 4;
  requests_.push_back(std::move(request));
}

const std::vector<RequestRef>& RequestList::Unfinished() {
  std::erase_if(requests_, [](const RequestRef& request) { return request->ended().done(); });
  return requests_;
}

}  // namespace chorus
