#include "chorus/actors/cluster/link.h"

#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

HostBuffer Owned(const HostBuffer& buffer) {
  return buffer.borrowed() ? HostBuffer::CopyOf(buffer.bytes()).value() : buffer;
}

}  // namespace

bool Link::IsLarge(const std::shared_ptr<command::Payload>& payload) {
  if (payload == nullptr) return false;
  int64_t size = payload->value.shape().host_bytes();
  for (const HostBuffer& bytes : payload->bytes) size += bytes.size();
  return size > 64 << 10;
}

Link::Link(std::shared_ptr<Call> call, caf::actor_addr owner)
    : call_(std::move(call)), owner_(std::move(owner)) {
  Read();
}

void Link::Read() const {
  call_->Read([call = call_, owner = owner_](absl::StatusOr<Packet> packet) {
    Post(owner, LinkEvent{{}, call, std::move(packet)});
  });
}

void Link::Send(int lane, Frame frame, std::pair<int, uint64_t> key) {
  // Commands cannot be recalled, so they borrow nothing.
  if (lane == kCommandLane) std::ranges::transform(frame, frame.begin(), Owned);
  outgoing_[lane].push_back({std::move(frame), key});
}

bool Link::Recall(int lane, std::pair<int, uint64_t> key) {
  const auto queue = outgoing_.find(lane);
  if (queue == outgoing_.end()) return false;
  bool found = false;
  for (Passage& passage : queue->second) {
    found |= passage.key == key;
    if (passage.key == key) passage = {};
  }
  return found;
}

void Link::Detach(int lane, std::pair<int, uint64_t> key) {
  if (!outgoing_.contains(lane)) return;
  for (Passage& passage : outgoing_.at(lane)) {
    if (passage.key == key) std::ranges::transform(passage.frame, passage.frame.begin(), Owned);
  }
}

bool Link::IsBacklogged(int lane) const {
  int64_t size = 0;
  return outgoing_.contains(lane) && std::ranges::any_of(outgoing_.at(lane), [&](auto& passage) {
           for (const HostBuffer& buffer : passage.frame) size += buffer.size();
           return size > kPacketBytes;
         });
}

void Link::Flush() {
  if (writing_ || outgoing_.empty()) return;
  Packet packet;
  for (int64_t room = kPacketBytes; room > 0 && !outgoing_.empty();) {
    auto lane = outgoing_.begin();
    if (lane->first != kCommandLane) {
      if (const auto next = outgoing_.upper_bound(last_lane_); next != outgoing_.end()) lane = next;
      last_lane_ = lane->first;
    }
    auto& [frame, key, buffer, offset] = lane->second.front();
    const HostBuffer whole = frame.empty() ? HostBuffer() : frame[buffer];
    const HostBuffer piece = whole.Slice(offset, room);
    const PieceHeader header = {lane->first,
                                frame.empty()               ? PieceHeader::kRecall
                                : buffer + 1 < frame.size() ? PieceHeader::kBuffer
                                                            : PieceHeader::kFields,
                                piece.size(), whole.size()};
    packet.push_back(HostBuffer::CopyOf(std::as_bytes(std::span(&header, 1))).value());
    // A write to a silent peer lasts, and must not delay the answer that ends a loan.
    packet.push_back(Owned(piece));
    room -= piece.size() + sizeof header;
    if ((offset += piece.size()) < whole.size()) continue;
    offset = 0;
    if (++buffer >= frame.size()) lane->second.pop_front();
    if (lane->second.empty()) outgoing_.erase(lane);
  }
  writing_ = true;
  call_->Write(packet, [call = call_, owner = owner_] { Post(owner, LinkEvent{{}, call}); });
}

absl::Status Link::Take(const LinkEvent& event,
                        absl::FunctionRef<absl::Status(const Frame&)> take) {
  if (event.call != call_) return absl::OkStatus();
  writing_ &= event.read.has_value();
  if (!event.read) return absl::OkStatus();
  CHORUS_RETURN_IF_ERROR(event.read->status());
  Read();
  std::deque<std::span<const std::byte>> rest;
  for (const HostBuffer& part : **event.read) rest.emplace_back(part.bytes());
  const auto fill = [&](std::span<std::byte> to) {
    while (!rest.empty() && (rest[0].empty() || !to.empty())) {
      const size_t size = std::min(to.size(), rest[0].size());
      std::copy_n(rest[0].data(), size, to.data());
      to = to.subspan(size);
      if ((rest[0] = rest[0].subspan(size)).empty()) rest.pop_front();
    }
    return to.empty() ? absl::OkStatus() : InvalidArgument("malformed message: it is cut short");
  };
  while (!rest.empty()) {
    PieceHeader header;
    CHORUS_RETURN_IF_ERROR(fill(std::as_writable_bytes(std::span(&header, 1))));
    auto& [frame, key, complete, offset] = incoming_[header.lane];
    if (complete == frame.size()) {
      CHORUS_ASSIGN_OR_RETURN(frame.emplace_back(), HostBuffer::Allocate(header.whole));
    }
    if (header.kind > PieceHeader::kRecall || header.size < 0 ||
        header.size > frame.back().size() - offset) {
      return InvalidArgument("malformed message: a piece does not fit");
    }
    CHORUS_RETURN_IF_ERROR(fill(frame.back().bytes().subspan(offset, header.size)));
    if ((offset += header.size) == frame.back().size()) {
      offset = 0;
      ++complete;
    }
    if (header.kind == PieceHeader::kFields && complete == frame.size())
      CHORUS_RETURN_IF_ERROR(take(incoming_.extract(header.lane).mapped().frame));
    if (header.kind == PieceHeader::kRecall) incoming_.erase(header.lane);
  }
  return absl::OkStatus();
}

}  // namespace chorus::cluster
