#include "chorus/runtime/core/host_buffer.h"

#include <algorithm>

#include "chorus/runtime/core/spare_blocks.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Never destroyed, since a buffer may outlive any static object.
constinit SpareBlocks spares;

struct Recycle {
  void operator()(void* block) const {
    spares.Free(block, size);
#ifdef __SANITIZE_ADDRESS__
    spares.Clear();  // A kept block would hide a use after free.
#endif
  }

  int64_t size;
};

absl::Status CheckRange(std::span<const std::byte> bytes) {
  const auto size = static_cast<int64_t>(bytes.size());
  if (size < 0) return InvalidArgument("a host buffer cannot have ", size, " bytes");
  if (size > 0 && bytes.data() == nullptr)
    return InvalidArgument("a host buffer of ", size, " bytes has a null address");
  return absl::OkStatus();
}

}  // namespace

bool detail::IsExclusive(const HostBuffer& buffer) {
  // Unlike reading the count, dropping a copy is ordered after what earlier holders have done.
  const std::shared_ptr<void> copy = buffer.owner_;
  return copy.use_count() == 2 && std::get_deleter<Recycle>(copy) != nullptr;
}

absl::StatusOr<HostBuffer> HostBuffer::Allocate(int64_t size) {
  if (size < 0) return InvalidArgument("cannot allocate ", size, " bytes");
  if (size == 0) return HostBuffer();
  void* memory = spares.Allocate(size);
  if (memory == nullptr)
    return ResourceExhausted("cannot allocate ", size, " bytes of host memory");
  return HostBuffer(std::shared_ptr<void>(memory, Recycle{size}),
                    {static_cast<std::byte*>(memory), static_cast<size_t>(size)});
}

absl::StatusOr<HostBuffer> HostBuffer::CopyOf(std::span<const std::byte> bytes) {
  CHORUS_RETURN_IF_ERROR(CheckRange(bytes));
  CHORUS_ASSIGN_OR_RETURN(HostBuffer copy, Allocate(static_cast<int64_t>(bytes.size())));
  std::copy(bytes.begin(), bytes.end(), copy.data());
  return copy;
}

absl::Status HostBuffer::Validate() const { return CheckRange(bytes_); }

HostBuffer HostBuffer::Slice(int64_t offset, int64_t size) const {
  if (!Validate().ok()) return *this;  // An offset would disguise a null address.
  offset = std::clamp<int64_t>(offset, 0, this->size());
  size = std::clamp<int64_t>(size, 0, this->size() - offset);
  return {owner_, bytes_.subspan(offset, size), pinned_};
}

}  // namespace chorus
