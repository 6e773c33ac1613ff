#include "chorus/runtime/core/host_buffer.h"

#include <algorithm>
#include <cstdlib>

#include "chorus/runtime/core/aligned_memory.h"
#include "chorus/runtime/core/status.h"

namespace chorus {

absl::StatusOr<HostBuffer> HostBuffer::Allocate(int64_t size) {
  if (size < 0) return InvalidArgument("cannot allocate ", size, " bytes");
  if (size == 0) return HostBuffer();
  void* memory = AllocateAligned(size);
  if (memory == nullptr)
    return ResourceExhausted("cannot allocate ", size, " bytes of host memory");
  return HostBuffer(std::shared_ptr<void>(memory, [](void* block) { std::free(block); }),
                    {static_cast<std::byte*>(memory), static_cast<size_t>(size)});
}

absl::StatusOr<HostBuffer> HostBuffer::CopyOf(std::span<const std::byte> bytes) {
  CHORUS_ASSIGN_OR_RETURN(HostBuffer copy, Allocate(static_cast<int64_t>(bytes.size())));
  std::copy(bytes.begin(), bytes.end(), copy.data());
  return copy;
}

HostBuffer HostBuffer::Slice(int64_t offset, int64_t size) const {
  offset = std::clamp<int64_t>(offset, 0, this->size());
  size = std::clamp<int64_t>(size, 0, this->size() - offset);
  return {owner_, bytes_.subspan(offset, size), pinned_};
}

}  // namespace chorus
