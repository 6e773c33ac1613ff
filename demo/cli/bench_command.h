#pragma once

#include <string>
#include <vector>

#include "demo/cli/weight_files.h"
#include "demo/common/session.h"

namespace chorus::cli {

struct BenchFlags {
  std::string module;
  std::vector<std::string> inputs;
  WeightFlags weights;
  double seconds = 1;
  bool profile = false;
  bool json = false;
  RuntimeFlags runtime;
};

absl::Status RunBench(const BenchFlags& flags);

}  // namespace chorus::cli
