#pragma once

// Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "chorus/runtime/core/literal.h"

namespace demo {

inline constexpr int64_t kPixels = int64_t{28} * 28;

struct Dataset {
  /// Reads the images and labels of `split`, "train" or "t10k", from their .gz files in `folder`.
  static absl::StatusOr<Dataset> Read(const std::string& folder, const std::string& split);

  int64_t size() const { return std::ssize(labels); }
  /// The examples at `indices` as one feed item: (u8[n,784] images, s32[n] labels).
  chorus::Literal Batch(std::span<const int32_t> indices) const;

  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;
};

}  // namespace demo
