#pragma once

#include <cstdint>

namespace chorus {

/// Host memory aligned to HostBuffer::kAlignment, on huge pages when large; null on failure.
/// Release it with std::free.
void* AllocateAligned(int64_t size);

}  // namespace chorus
