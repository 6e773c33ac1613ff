#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "demo/common/session.h"

namespace demo {

struct Settings {
  std::string data_folder = "/usr/share/datasets/fashion-mnist";
  int64_t epochs = 5;
  /// Overrides `epochs` unless it is 0.
  int64_t steps = 0;
  uint32_t seed = 0;
  /// If set, training goes on from this file if it exists, and saves to it after each epoch.
  std::string checkpoint;
};

struct Outcome {
  std::vector<float> losses;
  double images_per_second = 0;
  double test_accuracy = 0;
  /// Whether every replica ended with the same bits in every parameter.
  bool replicas_identical = false;
  chorus::Statistics statistics;
};

absl::StatusOr<Outcome> TrainAndTest(chorus::cli::Session& session, const Settings& settings);

}  // namespace demo
