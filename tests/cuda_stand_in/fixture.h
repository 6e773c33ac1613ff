#pragma once

#include <string>
#include <vector>
#include "tests/support/catch.h"

#include "tests/cuda_stand_in/stand_in.h"

namespace chorus::testing {

/// Resets the stand-in. At the end of its scope, fails the test for any violation or leak.
class FreshStandIn {
 public:
  explicit FreshStandIn(const stand_in::Options& options = {}) { stand_in::Reset(options); }
  FreshStandIn(const FreshStandIn&) = delete;
  FreshStandIn& operator=(const FreshStandIn&) = delete;
  ~FreshStandIn() {
    CHECK(stand_in::TakeViolations() == std::vector<std::string>());
    CHECK(stand_in::LiveResources() == std::vector<std::string>());
  }
};

}  // namespace chorus::testing
