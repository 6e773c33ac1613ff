#include "chorus/actors/pipelines/tracker_link.h"

namespace chorus {
namespace {

class PostedReply final : public Reply {
 public:
  PostedReply(caf::actor_addr receiver, RequestId request)
      : receiver_(std::move(receiver)), request_(request) {}
  ~PostedReply() override { Answer(RuntimeStopped()); }

  void Send(ReplyValue value) override { Answer(std::move(value)); }
  void Fail(const absl::Status& error) override { Answer(error); }

 private:
  void Answer(absl::StatusOr<ReplyValue> result) {
    if (receiver_)
      Post(std::exchange(receiver_, nullptr), TrackerAnswer{{}, request_, std::move(result)});
  }

  caf::actor_addr receiver_;
  const RequestId request_;
};

}  // namespace

ReplyPtr TrackerLink::ReplyTo(caf::actor_addr self, RequestId request) {
  return std::make_shared<PostedReply>(std::move(self), request);
}

void TrackerLink::Ask(Caller caller, TrackedRequest request, Handler handler) {
  caller.request = next_request_++;
  Expect(caller.request, std::move(handler));
  Forward({{}, caller, ReplyTo(self_, caller.request), std::move(request)});
}

void TrackerLink::On(TrackerAnswer& answer) {
  if (const auto entry = handlers_.extract(answer.request))
    entry.mapped()(std::move(answer.result));
}

void TrackerLink::Tell(TrackedRequest request) {
  Forward({{}, {.request = next_request_++}, ReplyTo(nullptr, 0), std::move(request)});
}

std::shared_ptr<const Handle> TrackerLink::Own(Handle handle) {
  return {new Handle(handle), [this](const Handle* owned) {
            Tell(Release{{*owned}});
            delete owned;
          }};
}

}  // namespace chorus
