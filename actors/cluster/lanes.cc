#include "chorus/actors/cluster/lanes.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus::cluster {

void OutgoingLanes::Add(int lane, Frame frame, uint64_t key, Emit emit) {
  const bool small = SizeOf(frame) <= kSmallFrameBytes;
  Waiting waiting = {std::move(frame), key, small};
  if (small && lane >= 0 && !lanes_.contains(lane)) {
    EmitPacket(lane, waiting, emit);
    return;
  }
  lanes_[lane].push_back(std::move(waiting));
  Flush(emit);
}

bool OutgoingLanes::Recall(uint64_t key, Emit emit) {
  for (auto& [lane, queue] : lanes_) {
    const auto found = std::ranges::find(queue, key, &Waiting::key);
    if (found == queue.end()) continue;
    if (found->started) emit({.kind = PacketHeader::kDiscard, .lane = lane}, {});
    queue.erase(found);
    if (queue.empty()) lanes_.erase(int{lane});
    Flush(emit);
    return true;
  }
  return false;
}

void OutgoingLanes::OnReceipt(int64_t bytes, Emit emit) {
  under_way_ -= std::clamp<int64_t>(bytes, 0, under_way_);
  Flush(emit);
}

void OutgoingLanes::Flush(Emit emit) {
  while (!lanes_.empty() && under_way_ < kWindowBytes) {
    auto next = lanes_.upper_bound(std::max(last_lane_, -1));
    if (next == lanes_.end()) next = lanes_.lower_bound(0);
    if (next == lanes_.end()) next = lanes_.begin();
    last_lane_ = next->first;
    std::deque<Waiting>& queue = next->second;
    while (EmitPacket(last_lane_, queue.front(), emit)) {
      queue.pop_front();
      if (queue.empty() || !queue.front().small) break;
    }
    if (queue.empty()) lanes_.erase(next);
  }
}

bool OutgoingLanes::EmitPacket(int lane, Waiting& waiting, Emit emit) {
  PacketHeader header = {.kind = PacketHeader::kMore, .lane = lane};
  if (!std::exchange(waiting.started, true)) {
    header.kind = PacketHeader::kFirst;
    for (const HostBuffer& piece : waiting.frame) header.sizes.push_back(piece.size());
  }
  std::vector<HostBuffer> slices;
  while (waiting.piece < waiting.frame.size() && header.bytes < kPacketBytes) {
    const HostBuffer& piece = waiting.frame[waiting.piece];
    HostBuffer slice = piece.Slice(waiting.offset, kPacketBytes - header.bytes);
    header.bytes += slice.size();
    waiting.offset += slice.size();
    if (waiting.offset == piece.size()) ++waiting.piece, waiting.offset = 0;
    // If there is no memory for the copy, the other end finds the packet short and gives up.
    if (slice.borrowed()) slice = HostBuffer::CopyOf(slice.bytes()).value_or(HostBuffer());
    slices.push_back(std::move(slice));
  }
  under_way_ += header.bytes;
  emit(std::move(header), std::move(slices));
  return waiting.piece == waiting.frame.size();
}

absl::StatusOr<std::optional<Frame>> IncomingLanes::Absorb(
    const PacketHeader& header, absl::FunctionRef<bool(std::span<std::byte>)> read) {
  const auto malformed = [] { return InvalidArgument("malformed packet"); };
  const bool first = header.kind == PacketHeader::kFirst;
  if (header.kind > PacketHeader::kDiscard || first == lanes_.contains(header.lane) ||
      header.bytes < 0 || header.bytes > OutgoingLanes::kPacketBytes) {
    return malformed();
  }
  if (header.kind == PacketHeader::kDiscard) {
    lanes_.erase(header.lane);
    return std::nullopt;
  }
  Partial& partial = lanes_[header.lane];
  for (size_t i = 0; first && i < header.sizes.size(); ++i) {
    if (header.sizes[i] <= 0) return malformed();
    CHORUS_ASSIGN_OR_RETURN(partial.frame.emplace_back(), HostBuffer::Allocate(header.sizes[i]));
  }
  for (int64_t left = header.bytes; left > 0;) {
    if (partial.piece == partial.frame.size()) return malformed();
    const HostBuffer& piece = partial.frame[partial.piece];
    const int64_t size = std::min(left, piece.size() - partial.offset);
    if (!read(piece.bytes().subspan(partial.offset, size))) return malformed();
    left -= size;
    partial.offset += size;
    if (partial.offset == piece.size()) ++partial.piece, partial.offset = 0;
  }
  received_ += header.bytes;
  if (partial.piece < partial.frame.size()) return std::nullopt;
  return std::move(lanes_.extract(header.lane).mapped().frame);
}

int64_t IncomingLanes::TakeReceipt() {
  return received_ >= OutgoingLanes::kWindowBytes / 4 ? std::exchange(received_, 0) : 0;
}

}  // namespace chorus::cluster
