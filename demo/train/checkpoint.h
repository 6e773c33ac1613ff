#pragma once

#include <vector>

#include "demo/train/training.h"

namespace demo {

/// A safetensors file with the state of training, by the names of the step's parameters, and with
/// the loss of each step so far.
class Checkpoint {
 public:
  Checkpoint(chorus::cli::Session& session, const chorus::Program& step, const Settings& settings);

  absl::Status CheckWritable() const;
  bool exists() const;
  /// Gives the state, and sets `losses`. Refuses a file from other settings or of over `steps`.
  absl::StatusOr<std::vector<chorus::Handle>> Load(int64_t steps, std::vector<float>& losses) const;
  absl::Status Save(const std::vector<chorus::Handle>& state,
                    const std::vector<float>& losses) const;

 private:
  chorus::cli::Session& session_;
  const chorus::Program& step_;
  const std::string path_;
  // The flags that decide which images each step sees.
  const std::map<std::string, std::string> flags_;
};

}  // namespace demo
