#pragma once

#include <map>
#include <set>
#include <string>

#include "chorus/runtime/core/safetensors.h"
#include "demo/generate/tokenizer.h"

namespace demo {

/// A model's folder, as Hugging Face has it.
struct ModelFiles {
  /// It takes the programs that export.py has written in the folder, or else those for
  /// SmolLM2-135M, and checks that they are for this model.
  static absl::StatusOr<ModelFiles> Open(const std::string& folder);

  /// A prompt as the user's turn of a chat, in which its text stays text. With `raw`, or for a
  /// model that has no chat tokens, it is the start of a document instead.
  absl::StatusOr<Tokens> EncodePrompt(const std::string& prompt, bool raw) const;

  Tokenizer tokenizer;
  chorus::Safetensors weights;
  /// HLO text by name: "prefill", "decode_1" and so on.
  std::map<std::string, std::string> programs;
  int64_t max_context = 0;
  std::set<int32_t> end_tokens;
};

}  // namespace demo
