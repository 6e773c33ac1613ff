#pragma once

#include <string_view>

#include "chorus/runtime/device/trace.h"

namespace chorus {

/// Hears when each step of a program, or each phase of a load, starts and ends on the issuing
/// thread. Steps may nest.
class StepObserver {
 public:
  /// `category` is "kernel", "library", "copy", "collective", "feed", "control" or "load".
  virtual void Begin(std::string_view category, std::string_view name) = 0;
  /// May follow Begin, for the same step.
  virtual void Describe(const StepWork& /*work*/) {}
  virtual void End() = 0;

 protected:
  ~StepObserver() = default;
};

}  // namespace chorus
