#include "chorus/runtime/collective/gloo/algorithms.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "chorus/runtime/collective/combine.h"
#include "chorus/runtime/core/status.h"

namespace chorus::mesh {
namespace {

constexpr int64_t kLine = 64;
// A round of a reduction lands about this much, which is reduced while it is in the cache. As many
// rounds are in flight as fit in the space of kDepth full ones.
constexpr int64_t kRoundBytes = 1 << 20;
constexpr int kDepth = 3;
// Below this, a second exchange costs more than the bytes that it saves.
constexpr int64_t kWholeBytes = 32 << 10;

void Copy(DeviceMemory from, DeviceMemory to) {
  if (from.size > 0 && from.address != to.address) std::memcpy(to.address, from.address, from.size);
}

// A part of one buffer. Member k reduces `part` bytes at `offset + k * stride` of all inputs, as
// far as they lie before `end`.
struct Round {
  DeviceMemory Share(DeviceMemory whole, int member) const {
    const int64_t start = std::min(end, offset + member * stride);
    return whole.Slice(start, std::min(part, end - start));
  }

  const ReduceBuffer* buffer = nullptr;
  Combiner combine = nullptr;
  int64_t offset = 0;
  int64_t stride = 0;
  int64_t part = 0;
  int64_t end = 0;
  /// Where this member's result goes.
  DeviceMemory result;
  /// Whether the members then send each other their results.
  bool gathers = false;
  /// Its place in each member's landing space, counted without wrapping around.
  int64_t place = 0;
  std::vector<Endpoint::Transfer> awaited;
};

class Reducer {
 public:
  explicit Reducer(const Member& member)
      : member_(member),
        members_(static_cast<int>(member.group.size())),
        part_(std::max<int64_t>(kRoundBytes / std::max(members_ - 1, 1) / kLine * kLine,
                                kWholeBytes)) {}

  int64_t part() const { return part_; }

  void Add(Round round) {
    const int64_t room = space() - next_place_ % space();
    round.place = next_place_ + (round.part > room ? room : 0);
    next_place_ = round.place + (round.part + kLine - 1) / kLine * kLine;
    rounds_.push_back(std::move(round));
  }

  absl::Status Run() {
    if (member_.landing.size() < space() * members_) {
      CHORUS_ASSIGN_OR_RETURN(member_.landing, HostBuffer::Allocate(space() * members_));
    }
    auto next = rounds_.begin();
    for (const Round& round : rounds_) {
      while (next != rounds_.end() && next->place + next->part <= round.place + space())
        Start(*next++);
      CHORUS_RETURN_IF_ERROR(member_.endpoint.Await(round.awaited));
      Finish(round);
    }
    return absl::OkStatus();
  }

 private:
  int64_t space() const { return part_ * kDepth; }
  DeviceMemory Landing(const Round& round, int from) const {
    return {member_.landing.data() + from * space() + round.place % space(), round.result.size};
  }

  void Start(Round& round) {
    for (int other = 0; other < members_; ++other) {
      if (other == member_.index) continue;
      const int peer = member_.group[other];
      if (round.result.size > 0)
        round.awaited.push_back(member_.endpoint.Receive(peer, Landing(round, other)));
      // The input may be the output too, so it must have gone before that is written.
      if (const DeviceMemory share = round.Share(round.buffer->input, other); share.size > 0)
        round.awaited.push_back(member_.endpoint.Send(peer, share));
    }
  }

  void Finish(const Round& round) {
    const auto input = [&](int from) {
      return from == member_.index ? round.Share(round.buffer->input, from) : Landing(round, from);
    };
    if (members_ == 1) return Copy(input(0), round.result);
    void* const partial = Landing(round, member_.index).address;
    for (int from = 1; from < members_; ++from) {
      round.combine(from + 1 == members_ ? round.result.address : partial,
                    from == 1 ? input(0).address : partial, input(from).address,
                    round.result.size / HostByteWidth(round.buffer->type));
    }
    for (int other = 0; round.gathers && other < members_; ++other) {
      if (other == member_.index) continue;
      if (const DeviceMemory share = round.Share(round.buffer->output, other); share.size > 0)
        member_.endpoint.Receive(member_.group[other], share);
      if (round.result.size > 0) member_.endpoint.Send(member_.group[other], round.result);
    }
  }

  const Member& member_;
  const int members_;
  const int64_t part_;
  std::vector<Round> rounds_;
  int64_t next_place_ = 0;
};

absl::Status AllReduceEach(const Member& member, Reduction reduction,
                           std::span<const ReduceBuffer> buffers) {
  Reducer reducer(member);
  const int64_t members = std::ssize(member.group);
  for (const ReduceBuffer& buffer : buffers) {
    CHORUS_ASSIGN_OR_RETURN(const Combiner combine, FindCombiner(buffer.type, reduction));
    const int64_t size = buffer.input.size;
    // Two members send no more by each reducing everything.
    const bool divided = members > 2 && size > kWholeBytes;
    const int64_t parts = divided ? members : 1;
    for (int64_t offset = 0, part = 0; offset < size; offset += part * parts) {
      part =
          std::min(reducer.part(), (size - offset + parts * kLine - 1) / (parts * kLine) * kLine);
      Round round = {&buffer, combine, offset, divided ? part : 0, part, size, {}, divided};
      round.result = round.Share(buffer.output, member.index);
      reducer.Add(round);
    }
  }
  return reducer.Run();
}

// A transfer costs as much as copying some ten kilobytes, so small buffers travel as one. That one
// is never divided, and so is complete when the last round is.
absl::Status AllReduce(const Member& member, Reduction reduction,
                       std::span<const ReduceBuffer> buffers) {
  if (buffers.size() == 1) return AllReduceEach(member, reduction, buffers);
  if (member.bundle.size() == 0) {
    CHORUS_ASSIGN_OR_RETURN(member.bundle, HostBuffer::Allocate(kWholeBytes));
  }
  DeviceMemory bundle = {member.bundle.data(), 0};
  std::vector<ReduceBuffer> apart;
  std::vector<ReduceBuffer> bundled;
  for (const ReduceBuffer& buffer : buffers) {
    if (bundle.size + buffer.input.size > kWholeBytes ||
        (!bundled.empty() && buffer.type != bundled[0].type)) {
      apart.push_back(buffer);
      continue;
    }
    const DeviceMemory place = {member.bundle.data() + bundle.size, buffer.input.size};
    Copy(buffer.input, place);
    bundled.push_back({buffer.type, place, buffer.output});
    bundle.size += place.size;
  }
  if (!bundled.empty()) apart.push_back({bundled[0].type, bundle, bundle});
  CHORUS_RETURN_IF_ERROR(AllReduceEach(member, reduction, apart));
  for (const ReduceBuffer& buffer : bundled) Copy(buffer.input, buffer.output);
  return absl::OkStatus();
}

absl::Status ReduceScatter(const Member& member, Reduction reduction, const ReduceBuffer& buffer) {
  CHORUS_ASSIGN_OR_RETURN(const Combiner combine, FindCombiner(buffer.type, reduction));
  Reducer reducer(member);
  const int64_t size = buffer.output.size;
  for (int64_t offset = 0; offset < size; offset += reducer.part()) {
    const int64_t part = std::min(reducer.part(), size - offset);
    reducer.Add({&buffer, combine, offset, size, part, buffer.input.size,
                 buffer.output.Slice(offset, part)});
  }
  return reducer.Run();
}

void AllToAll(const Member& member, DeviceMemory input, DeviceMemory output) {
  const int64_t part = input.size / std::ssize(member.group);
  for (int other = 0; other < std::ssize(member.group); ++other) {
    if (other == member.index) continue;
    member.endpoint.Receive(member.group[other], output.Slice(other * part, part));
    member.endpoint.Send(member.group[other], input.Slice(other * part, part));
  }
  Copy(input.Slice(member.index * part, part), output.Slice(member.index * part, part));
}

void Permute(const Member& member, std::span<const std::pair<int, int>> pairs, DeviceMemory input,
             DeviceMemory output) {
  const int own = member.endpoint.replica();
  for (const auto& [source, target] : pairs) {
    if (source == own && target == own) {
      Copy(input, output);
    } else if (source == own) {
      member.endpoint.Send(target, input);
    } else if (target == own) {
      member.endpoint.Receive(source, output);
    }
  }
}

}  // namespace

void AllGather(const Member& member, DeviceMemory input, DeviceMemory output) {
  for (int other = 0; other < std::ssize(member.group); ++other) {
    if (other == member.index) continue;
    member.endpoint.Receive(member.group[other], output.Slice(other * input.size, input.size));
    member.endpoint.Send(member.group[other], input);
  }
  Copy(input, output.Slice(member.index * input.size, input.size));
}

absl::Status RunCollective(const Member& member, const CollectiveCall& call,
                           std::span<const ReduceBuffer> buffers) {
  const ReduceBuffer& first = buffers[0];
  switch (call.kind) {
    case CollectiveCall::kAllReduce:
      return AllReduce(member, call.reduction, buffers);
    case CollectiveCall::kReduceScatter:
      return ReduceScatter(member, call.reduction, first);
    case CollectiveCall::kAllGather:
      AllGather(member, first.input, first.output);
      break;
    case CollectiveCall::kAllToAll:
      AllToAll(member, first.input, first.output);
      break;
    case CollectiveCall::kPermute:
      Permute(member, call.pairs, first.input, first.output);
      break;
  }
  return absl::OkStatus();
}

}  // namespace chorus::mesh
