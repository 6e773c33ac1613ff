#pragma once

#include <functional>

#include "demo/common/session.h"
#include "demo/generate/model_files.h"

namespace demo {

struct GenerationSettings {
  int64_t tokens = 256;
  double temperature = 0;
  uint64_t seed = 0;
  bool raw = false;
  bool ignore_eos = false;
};

struct Generated {
  Tokens tokens;
  /// From when the prompts were sent. The model was loaded before that.
  double first_token_seconds = 0;
  double last_token_seconds = 0;
  bool ended = false;
};

/// InvalidArgument for a prompt that is empty, not UTF-8, or too long for the model.
absl::StatusOr<std::vector<Tokens>> EncodePrompts(const ModelFiles& files,
                                                  const std::vector<std::string>& prompts,
                                                  const GenerationSettings& settings);

/// Loads the model and has a client actor answer each prompt. It shows `watch` the answers so far
/// whenever one grows or ends. The first failure stops the rest.
absl::StatusOr<std::vector<Generated>> Generate(
    chorus::cli::Session& session, const ModelFiles& files, const std::vector<Tokens>& prompts,
    const GenerationSettings& settings,
    const std::function<void(const std::vector<Generated>&)>& watch);

}  // namespace demo
