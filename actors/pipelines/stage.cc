#include "chorus/actors/pipelines/stage.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {

Stage::Stage(StageRequest request, PendingRequest pending, std::shared_ptr<OpenedFeed> input,
             std::shared_ptr<OpenedFeed> output, TrackerLink& tracker, int64_t window)
    : request_(std::move(request)),
      result_bytes_(request_.plan.emitted.AsItem().device_bytes()),
      pending_(std::move(pending)),
      input_(std::move(input)),
      output_(std::move(output)),
      tracker_(tracker),
      window_(window) {
  if (input_ != nullptr) input_->AddReader();
  if (output_ != nullptr) {
    // If another run has read the input to its end, this one merely has nothing to do.
    if (output_->failure().ok() && !(input_ != nullptr && input_->outcome()))
      refusal_ = output_->CheckOpen();
    output_->AddWriter();
  }
  tracker_.Expect(pending_.caller.request, [this](auto answer) { OnStart(std::move(answer)); });
}

void Stage::OnStart(absl::StatusOr<ReplyValue> answer) {
  if (!refusal_.ok()) answer = refusal_;
  if (!answer.ok()) {
    std::exchange(pending_.reply, nullptr)->Fail(answer.status());
    // A request that is refused leaves its feeds as they were.
    return Finish(stopped_ && refusal_.ok() ? std::optional(status_) : std::nullopt);
  }
  held_ = std::get<Handles>(*std::move(answer));
  phase_ = Phase::kRunning;
  if (request_.reply == ReplyWhen::kAccepted && status_.ok()) {
    std::exchange(pending_.reply, nullptr)
        ->Send(Handles{.replicas = request_.placed ? held_.replicas : std::vector<int>()});
  }
}

Caller Stage::OwnCaller() const {
  return {.client = request_.client, .controlled = true, .priority = pending_.caller.priority};
}

bool Stage::CanStep() const {
  return phase_ == Phase::kRunning && status_.ok() && steps_under_way() < window_ &&
         steps_begun_ < request_.plan.max_steps && (input_ == nullptr || input_->HasItem()) &&
         (output_ == nullptr || (output_->failure().ok() && output_->HasRoom(result_bytes_)));
}

void Stage::BeginStep() {
  ++steps_begun_;
  Step& step = steps_.emplace_back();
  if (input_ != nullptr) step.item = input_->Take();
  if (output_ != nullptr) step.slot = output_->Reserve(result_bytes_);
  step.copying = step.item.handle != nullptr && held_.replicas != std::vector{step.item.replica};
  if (!step.copying) return SubmitReadySteps();
  tracker_.Ask(OwnCaller(),
               CopyValue{.source = *step.item.handle,
                         .replicas = held_.replicas,
                         .from = step.item.replica,
                         .tag = input_->tag(),
                         .reply = ReplyWhen::kDone},
               [this, &step](const absl::StatusOr<ReplyValue>& copy) {
                 step.copying = false;
                 step.item.handle = copy.ok() ? tracker_.Own(std::get<Handle>(*copy)) : nullptr;
                 if (!copy.ok()) step.status = copy.status();
                 SubmitReadySteps();
               });
}

// In order, since each step takes the carried values that the one before it leaves.
void Stage::SubmitReadySteps() {
  const FeedLoopPlan& plan = request_.plan;
  for (Step& step : steps_) {
    if (step.copying || (step.status && !step.status->ok())) return;
    if (step.submitted) continue;
    if (stopped_ || !gap_.ok()) return;
    step.submitted = true;

    StageStep request;
    request.program = request_.program;
    const size_t count = request.program->signature.parameters.size();
    request.execute = {.arguments = std::vector<Handle>(count),
                       .tag = output_ != nullptr ? output_->tag() : "",
                       .replicas = held_.replicas,
                       .donations = std::vector(count, Donation::kKeep)};
    for (size_t i = 0; i < held_.handles.size(); ++i) {
      request.execute.arguments[plan.held.indices[i]] = held_.handles[i];
      if (i >= plan.signature.result.elements().size()) continue;
      request.execute.donations[plan.held.indices[i]] = Donation::kDonate;
      request.carried.push_back(held_.handles[i]);
    }
    request.fed = plan.fed.indices;
    request.emitted = plan.emitted.indices;
    request.item = std::move(step.item.literal);
    if (step.item.handle != nullptr) request.item = *step.item.handle;
    tracker_.Ask(OwnCaller(), std::move(request),
                 [this, &step](const absl::StatusOr<ReplyValue>& answer) {
                   step.item = {};
                   step.status = answer.status();
                   if (answer.ok() && output_ != nullptr)
                     step.result = tracker_.Own(std::get<Handle>(*answer));
                 });
  }
}

void Stage::Fail(const absl::Status& cause) {
  if (!status_.ok()) return;
  status_ = cause;
  if (input_ != nullptr) input_->Break(cause);
}

void Stage::Stop(const absl::Status& cause) {
  if (std::exchange(stopped_, true)) return;
  status_.Update(cause);
  tracker_.Tell(chorus::Stop{{Selector::kClient, request_.client}, cause});
}

void Stage::Retire(Step& step) {
  if (gap_.ok() && !step.status) gap_ = status_;
  if (gap_.ok() && !step.status->ok())
    gap_ = stopped_ ? status_
                    : WithContext(*step.status, "the run of ", request_.program->signature.name);
  if (!gap_.ok()) Fail(gap_);
  if (output_ == nullptr) return;
  if (!gap_.ok()) return output_->Abandon(step.slot, gap_);
  output_->Fill(step.slot, {.handle = std::move(step.result), .replica = held_.replicas[0]});
}

bool Stage::Advance() {
  if (phase_ != Phase::kRunning) return false;
  if (output_ != nullptr && output_->broken()) Stop(output_->failure());
  if (output_ != nullptr && !output_->failure().ok()) Fail(output_->failure());

  bool moved = false;
  for (; !steps_.empty(); steps_.pop_front(), moved = true) {
    Step& step = steps_.front();
    const bool given_up = !step.submitted && !step.copying && (stopped_ || !gap_.ok());
    if (!step.status && !given_up) return moved;
    Retire(step);
  }
  if (status_.ok() && steps_begun_ < request_.plan.max_steps) {
    const std::optional<absl::Status> end = input_ != nullptr ? input_->outcome() : std::nullopt;
    if (!end) return moved;
    status_ = *end;
  }
  Finish(status_);
  return true;
}

void Stage::Finish(const std::optional<absl::Status>& status) {
  phase_ = Phase::kFinished;
  if (input_ != nullptr) {
    if (status && !status->ok()) input_->Break(*status);
    input_->RemoveReader();
  }
  if (output_ != nullptr) output_->RemoveWriter(status);

  const bool succeeded = status && status->ok();
  held_.handles.resize(succeeded ? request_.plan.signature.result.elements().size() : 0);
  if (!request_.placed) held_.replicas.clear();
  if (!held_.handles.empty()) tracker_.Tell(Reassign{held_.handles, pending_.caller.client});
  tracker_.Tell(chorus::Stop{
      {Selector::kClient, request_.client}, CancelledWithClient(), /*owner_ended=*/true});
  if (pending_.reply == nullptr) return;
  succeeded ? pending_.reply->Send(std::move(held_)) : pending_.reply->Fail(status_);
}

}  // namespace chorus
