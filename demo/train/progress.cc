#include "demo/train/progress.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <string>

namespace demo {

Progress::Progress(int64_t steps, int64_t done)
    : steps_(steps), terminal_(isatty(STDERR_FILENO) != 0), shown_(UpdatesBy(done)) {}

void Progress::Show(std::span<const float> losses) {
  const int64_t step = std::ssize(losses);
  const int64_t updates = UpdatesBy(step);
  if (updates == shown_) return;
  shown_ = updates;
  const std::span<const float> recent = losses.last(std::min<size_t>(losses.size(), 50));
  const float loss = std::reduce(recent.begin(), recent.end()) / static_cast<float>(recent.size());
  if (terminal_) {
    constexpr int kWidth = 40;
    absl::FPrintF(stderr, "\r[%-*s] step %d of %d, loss %.3f ", kWidth,
                  std::string(step * kWidth / steps_, '#'), step, steps_, loss);
  } else {
    absl::FPrintF(stderr, "step %d of %d, loss %.3f\n", step, steps_, loss);
  }
}

void Progress::Finish() const {
  if (terminal_ && shown_ > 0) absl::FPrintF(stderr, "\n");
}

}  // namespace demo
