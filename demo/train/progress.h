#pragma once

#include <cstdint>
#include <span>

namespace demo {

/// Shows training's progress on standard error: a bar on a terminal, and plain lines elsewhere.
class Progress {
 public:
  Progress(int64_t steps, int64_t done);

  /// `losses` has one for each step so far.
  void Show(std::span<const float> losses);
  void Finish() const;

 private:
  int64_t UpdatesBy(int64_t step) const { return step * (terminal_ ? 200 : 10) / steps_; }

  const int64_t steps_;
  const bool terminal_;
  int64_t shown_ = 0;
};

}  // namespace demo
