// The actor that serves one prompt. It owns its cache, so however it ends, that memory comes back.

#include "demo/generate/answerer.h"

namespace demo {
namespace {

using chorus::Literal;

chorus::Future<chorus::Done> Answer(caf::event_based_actor* self, Server server, Question question,
                                    caf::actor listener) {
  const auto& [service, batcher, model] = server;
  const auto joined = chorus::Ask(self, batcher, Join());
  const int replica = co_await joined;
  const auto allocated = Ask(
      self, service, chorus::Allocate{.shape = model.cache, .replica = replica, .tag = "caches"});
  const chorus::Handle cache = co_await allocated;

  // The prompt goes in by parts, so that others' decoding steps, which have priority, come between.
  Literal logits;
  int32_t position = 0;
  for (std::span<const int32_t> rest = question.prompt; !rest.empty();) {
    const auto count = static_cast<int32_t>(std::min(std::ssize(rest), model.prefill_tokens));
    Tokens part(rest.begin(), rest.begin() + count);
    part.resize(model.prefill_tokens);
    const auto prefilled = Ask(
        self, service,
        chorus::Invoke{.program = model.prefill,
                       .named = {{"caches.0", cache, chorus::Donation::kUpdate},
                                 {"tokens", Literal::Array<int32_t>({1, std::ssize(part)}, part)},
                                 {"starts", Literal::Vector<int32_t>({position})},
                                 {"last", Literal::Scalar<int32_t>(count - 1)}},
                       .fetch = {"logits"},
                       .replicas = {replica}});
    logits = (co_await prefilled).values[0];
    position += count;
    rest = rest.subspan(count);
  }

  for (int64_t made = 1;; ++made) {
    const int32_t token = question.sampler.Choose(logits.data<float>());
    self->send(listener, token);
    if (made == question.max_tokens || question.end_tokens.contains(token))
      co_return chorus::Done();
    const auto decoded = chorus::Ask(self, batcher, Decode{replica, cache, token, position++});
    logits = co_await decoded;
  }
}

}  // namespace

void Answerer(caf::event_based_actor* self, Server server, Question question, caf::actor listener) {
  Answer(self, std::move(server), std::move(question), std::move(listener))
      .Then([self](const absl::StatusOr<chorus::Done>& end) {
        self->quit(end.ok() ? caf::error() : chorus::ToError(end.status()));
      });
}

}  // namespace demo
