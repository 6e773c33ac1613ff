#include "chorus/runtime/collective/gloo/stage.h"

#include <vector>

#include "chorus/runtime/core/status.h"

namespace chorus::mesh {
namespace {

int64_t Padded(DeviceMemory memory) { return (memory.size + 63) / 64 * 64; }

}  // namespace

absl::Status Stage::Run(CommandQueue& queue, Buffers buffers,
                        absl::FunctionRef<absl::Status(Buffers)> body) {
  if (executor_->info().host_addressable) return body(buffers);
  int64_t size = 0;
  for (const ReduceBuffer& buffer : buffers) size += Padded(buffer.input) + Padded(buffer.output);
  if (size > pinned_.size) {
    Free();
    CHORUS_ASSIGN_OR_RETURN(pinned_.address, executor_->Allocate(MemoryKind::kPinnedHost, size));
    pinned_.size = size;
  }
  int64_t used = 0;
  const auto place = [&](DeviceMemory original) {
    return pinned_.Slice(std::exchange(used, used + Padded(original)), original.size);
  };
  absl::Status status;
  std::vector<ReduceBuffer> copies;
  for (const ReduceBuffer& buffer : buffers) {
    copies.push_back({buffer.type, place(buffer.input), place(buffer.output)});
    status.Update(queue.CopyToHost(buffer.input, copies.back().input.address));
  }
  status.Update(queue.Synchronize());
  if (status.ok()) status = body(copies);
  for (size_t i = 0; status.ok() && i < buffers.size(); ++i)
    status = queue.CopyToDevice(copies[i].output.address, buffers[i].output);
  status.Update(queue.Synchronize());
  return status;
}

void Stage::Free() {
  if (pinned_.size > 0) executor_->Free(MemoryKind::kPinnedHost, pinned_.address, pinned_.size);
  pinned_ = {};
}

}  // namespace chorus::mesh
