#include "chorus/runtime/core/aligned_memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "chorus/runtime/core/host_buffer.h"

namespace chorus {

void* AllocateAligned(int64_t size) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const bool huge = size >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : HostBuffer::kAlignment, size) != 0) return nullptr;
  if (huge) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return memory;
}

}  // namespace chorus
