#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Finds computations that are the same but for their names, so that they can share a kernel.
class ComputationSet {
 public:
  /// The first computation to be given that equals this one. None may change afterwards.
  const hlo::Computation& Representative(const hlo::Computation& computation);

 private:
  std::unordered_map<const hlo::Computation*, const hlo::Computation*> known_;
  std::unordered_map<size_t, std::vector<const hlo::Computation*>> by_hash_;
};

}  // namespace chorus::compile
