#pragma once

#include <string_view>

namespace chorus {

/// Hears when each step of a program starts and ends on the issuing thread. Steps may nest.
class StepObserver {
 public:
  /// `category` is "kernel", "library", "copy", "collective", "feed" or "control".
  virtual void Begin(std::string_view category, std::string_view name) = 0;
  virtual void End() = 0;

 protected:
  ~StepObserver() = default;
};

}  // namespace chorus
