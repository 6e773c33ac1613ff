#pragma once

#include <string>
#include <vector>

#include "demo/cli/weight_files.h"
#include "demo/common/session.h"

namespace chorus::cli {

struct RunFlags {
  std::string module;
  std::vector<std::string> inputs;
  WeightFlags weights;
  std::vector<std::string> infeeds;
  std::string output_dir;
  RuntimeFlags runtime;
};

absl::Status RunProgram(const RunFlags& flags);

}  // namespace chorus::cli
