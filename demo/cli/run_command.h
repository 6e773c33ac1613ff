#pragma once

#include <string>
#include <vector>

#include "demo/common/session.h"

namespace chorus::cli {

struct RunFlags {
  std::string module;
  std::vector<std::string> inputs;
  std::vector<std::string> infeeds;
  std::string output_dir;
  RuntimeFlags runtime;
};

absl::Status RunProgram(const RunFlags& flags);

}  // namespace chorus::cli
