#pragma once

// Temporaries that stay in another buffer while it is idle: in a result before it is written, in
// a donated parameter after its last read, or in a loop's state between its read and its update.

#include <cstdint>
#include <vector>

#include "chorus/runtime/plan/buffers.h"

namespace chorus::plan {

struct Lodging {
  /// A buffer, or -1.
  int host = -1;
  int64_t offset = 0;
};

/// Lodges temporaries of `color` so as to lower the peak of those that remain. Sets their entries
/// in `lodgings`, which is by buffer, and returns that peak. A host may itself be lodged.
int64_t Lodge(const Buffers& buffers, MemoryKind color, const Options& options,
              std::vector<Lodging>& lodgings);

/// From a buffer's first step to its last, with its size rounded up to `alignment`.
Block HullOf(const Buffer& buffer, int64_t alignment);

}  // namespace chorus::plan
