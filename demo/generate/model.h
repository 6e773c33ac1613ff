#pragma once

#include <map>

#include "chorus/actors/client.h"
#include "demo/generate/model_files.h"

namespace demo {

/// A model that is ready on every replica. Its programs are export.py's `step`, with the weights
/// bound: (caches.0, ..., tokens, starts, last) -> (caches.0, ..., logits).
struct Model {
  /// For sequences of up to `context` tokens, and batches of up to `clients` of them. `client` owns
  /// the programs and the weights.
  static absl::StatusOr<Model> Load(chorus::Client& client, const ModelFiles& files,
                                    int64_t context, int clients, const chorus::Control& control);

  /// Takes `prefill_tokens` tokens of one sequence.
  chorus::ProgramId prefill;
  int64_t prefill_tokens = 0;
  /// Each takes one token of so many sequences.
  std::map<int, chorus::ProgramId> decoders;
  chorus::Shape cache;
};

}  // namespace demo
