#include "chorus/runtime/collective/shared_memory_collectives.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "chorus/runtime/collective/combine.h"
#include "chorus/runtime/collective/rendezvous.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

using Meeting = Rendezvous::Meeting;

void CopyBytes(DeviceMemory from, void* to) {
  if (from.size > 0 && from.address != to) std::memcpy(to, from.address, from.size);
}

// Reduces every member's input at `offset` into `out`, always in the group's order.
template <class InputOf>
void ReduceRange(int members, const InputOf& input_of, int64_t offset, ElementType type,
                 Combiner combine, DeviceMemory out) {
  const DeviceMemory first = input_of(0).Slice(offset, out.size);
  if (members == 1) CopyBytes(first, out.address);
  for (int member = 1; member < members; ++member) {
    combine(out.address, member == 1 ? first.address : out.address,
            input_of(member).Slice(offset, out.size).address, out.size / HostByteWidth(type));
  }
}

class SharedMemoryCommunicator final : public Communicator {
 public:
  SharedMemoryCommunicator(Rendezvous& rendezvous, int rank, ReplicaGroup everyone)
      : rendezvous_(rendezvous), rank_(rank), everyone_(everyone) {}

  // Each member reduces its share of every buffer, block by block while it is in the cache, and
  // writes the block to all outputs.
  absl::Status AllReduce(CommandQueue& /*queue*/, ReplicaGroup group, Reduction reduction,
                         std::span<const ReduceBuffer> buffers) override {
    constexpr int64_t kLine = 64;
    constexpr int64_t kBlock = 8 << 10;
    uint64_t sizes = 0;
    for (const ReduceBuffer& buffer : buffers) sizes = sizes * 1000003 + buffer.input.size + 1;
    return rendezvous_.Meet(
        rank_, group, "all-reduce", sizes, buffers.data(), [&](const Meeting& meeting) {
          const int members = meeting.size();
          for (size_t i = 0; i < buffers.size(); ++i) {
            const auto of = [&](int member) -> const ReduceBuffer& {
              return (&meeting.payload<ReduceBuffer>(member))[i];
            };
            const absl::StatusOr<Combiner> combine = FindCombiner(buffers[i].type, reduction);
            if (!combine.ok()) return combine.status();
            const int64_t size = buffers[i].input.size;
            const int64_t share = (size + members * kLine - 1) / (members * kLine) * kLine;
            const int64_t end = std::min(size, share * (meeting.index + 1));
            for (int64_t offset = share * meeting.index; offset < end; offset += kBlock) {
              const DeviceMemory block = of(0).output.Slice(offset, std::min(kBlock, end - offset));
              ReduceRange(
                  members, [&](int member) { return of(member).input; }, offset, buffers[i].type,
                  *combine, block);
              for (int member = 1; member < members; ++member) {
                CopyBytes(block, of(member).output.Slice(offset, block.size).address);
              }
            }
          }
          return absl::OkStatus();
        });
  }

  absl::Status ReduceScatter(CommandQueue& /*queue*/, ReplicaGroup group, Reduction reduction,
                             const ReduceBuffer& buffer) override {
    CHORUS_ASSIGN_OR_RETURN(const Combiner combine, FindCombiner(buffer.type, reduction));
    return Exchange(group, "reduce-scatter", buffer.input, [&](const Meeting& meeting) {
      ReduceRange(
          meeting.size(), [&](int member) { return meeting.payload<DeviceMemory>(member); },
          meeting.index * buffer.output.size, buffer.type, combine, buffer.output);
    });
  }

  absl::Status AllGather(CommandQueue& /*queue*/, ReplicaGroup group, DeviceMemory input,
                         DeviceMemory output) override {
    return Exchange(group, "all-gather", input, [&](const Meeting& meeting) {
      for (int member = 0; member < meeting.size(); ++member) {
        CopyBytes(meeting.payload<DeviceMemory>(member),
                  output.Slice(member * input.size, input.size).address);
      }
    });
  }

  absl::Status AllToAll(CommandQueue& /*queue*/, ReplicaGroup group, DeviceMemory input,
                        DeviceMemory output) override {
    return Exchange(group, "all-to-all", input, [&](const Meeting& meeting) {
      const int64_t part = input.size / meeting.size();
      for (int member = 0; member < meeting.size(); ++member) {
        CopyBytes(meeting.payload<DeviceMemory>(member).Slice(meeting.index * part, part),
                  output.Slice(member * part, part).address);
      }
    });
  }

  absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                       DeviceMemory input, DeviceMemory output) override {
    const auto incoming = std::find_if(pairs.begin(), pairs.end(),
                                       [&](const auto& pair) { return pair.second == rank_; });
    if (incoming == pairs.end()) {
      CHORUS_RETURN_IF_ERROR(queue.Fill(output, 0));
    } else {
      CHORUS_RETURN_IF_ERROR(CheckRank("collective-permute", incoming->first, everyone_.size()));
    }
    return Exchange(everyone_, "collective-permute", input, [&](const Meeting& meeting) {
      if (incoming != pairs.end())
        CopyBytes(meeting.payload<DeviceMemory>(incoming->first), output.address);
    });
  }

 private:
  // Offers `input` to the group, and lets `read` take what it needs from theirs.
  absl::Status Exchange(ReplicaGroup group, const char* name, const DeviceMemory& input,
                        absl::FunctionRef<void(const Meeting&)> read) {
    return rendezvous_.Meet(rank_, group, name, input.size, &input, [&](const Meeting& meeting) {
      read(meeting);
      return absl::OkStatus();
    });
  }

  Rendezvous& rendezvous_;
  const int rank_;
  const ReplicaGroup everyone_;
};

class SharedMemorySession final : public CollectiveSession {
 public:
  explicit SharedMemorySession(std::vector<Participant> participants)
      : everyone_(participants.size()), rendezvous_(std::move(participants)) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
    communicators_.reserve(everyone_.size());
    for (const int rank : everyone_) communicators_.emplace_back(rendezvous_, rank, everyone_);
  }

  Communicator& Join(int rank, const Cancellation& cancellation) override {
    rendezvous_.Join(rank, cancellation);
    return communicators_[rank];
  }
  void Leave(int rank, bool succeeded) override { rendezvous_.Leave(rank, succeeded); }
  std::string DescribeWaits() const override { return rendezvous_.DescribeWaits(); }

 private:
  std::vector<int> everyone_;
  Rendezvous rendezvous_;
  std::vector<SharedMemoryCommunicator> communicators_;
};

class SharedMemoryCollectives final : public Collectives {
 public:
  std::unique_ptr<CollectiveSession> Begin(uint64_t /*launch*/,
                                           std::vector<Participant> participants) override {
    return std::make_unique<SharedMemorySession>(std::move(participants));
  }
};

}  // namespace

std::shared_ptr<Collectives> MakeSharedMemoryCollectives() {
  return std::make_shared<SharedMemoryCollectives>();
}

}  // namespace chorus
