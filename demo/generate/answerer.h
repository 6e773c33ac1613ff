#pragma once

#include <set>

#include "demo/generate/batcher.h"
#include "demo/generate/sampler.h"

namespace demo {

/// What all the clients of one model share.
struct Server {
  chorus::ServiceActor service;
  caf::actor batcher;
  Model model;
};

struct Question {
  /// Not empty. With `max_tokens` it must fit in the model's context.
  Tokens prompt;
  int64_t max_tokens = 1;
  std::set<int32_t> end_tokens;
  Sampler sampler = {0, 0};
};

/// A client actor that answers one question. It sends `listener` each token, as an int32_t, and
/// then ends, with an error if it failed. Ending it earlier cancels the answer.
void Answerer(caf::event_based_actor* self, Server server, Question question, caf::actor listener);

}  // namespace demo
