#pragma once

#include <caf/allowed_unsafe_message_type.hpp>

#include "chorus/actors/ask.h"
#include "demo/generate/model.h"

namespace demo {

/// Answers with the replica that has the fewest clients, as soon as one has room. The sender keeps
/// its place there until it ends.
struct Join {
  using Reply = int;
};

/// Adds a token to the sender's cache, and answers with the logits of the next.
struct Decode {
  using Reply = chorus::Literal;
  int replica = 0;
  chorus::Handle cache;
  int32_t token = 0;
  int32_t position = 0;
};

/// Spawns the actor that takes those two. On each replica it runs the steps that are waiting as one
/// batch, which reads the weights once for all of them.
caf::actor SpawnBatcher(const chorus::Runtime& runtime, Model model);

}  // namespace demo

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(demo::Join)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(demo::Decode)
