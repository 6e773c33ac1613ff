#include "tests/cuda_stand_in/ptx/interpreter.h"

#include <algorithm>
#include <limits>

#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/ptx/warp.h"

namespace chorus::stand_in::ptx {
namespace {

constexpr uint64_t kPoison = 0xFFF5DEADFFFADEAD;  // NaN as f32 and as f64.

/// Lanes that are at the same instruction.
struct Group {
  size_t position;
  Mask lanes;
  /// At a shuffle or barrier that other lanes have yet to reach.
  bool waiting = false;
};

void SetIndex(Warp& warp, Register first, int lane, Dim3 size, uint64_t linear) {
  warp[first][lane] = linear % size.x;
  warp[first + 1][lane] = linear / size.x % size.y;
  warp[first + 2][lane] = linear / size.x / size.y;
}

/// Runs one warp. After a divergent branch the lanes furthest behind go first, so that they catch
/// up with the others wherever their paths meet.
class WarpRunner {
 public:
  WarpRunner(const Kernel& kernel, const Launch& launch, std::span<std::byte> shared)
      : kernel_(kernel),
        warp_{.launch = &launch,
              .registers = std::vector<uint64_t>(size_t{kernel.registers} * kWarpSize, kPoison),
              .shared = shared,
              .local = std::vector<std::byte>(kernel.local_bytes * kWarpSize, std::byte{0xFF}),
              .local_bytes = kernel.local_bytes} {
    for (const auto& [index, value] : kernel.constants) Broadcast(index, value);
    Broadcast(kZero, 0);
    Broadcast(kBlockSize, launch.block);
    Broadcast(kGridSize, launch.grid);
    for (int lane = 0; lane < kWarpSize; ++lane) warp_[kLaneId][lane] = lane;
  }

  void Start(uint64_t block, uint64_t warp) {
    const Launch& launch = *warp_.launch;
    SetIndex(warp_, kBlockId, 0, launch.grid, block);
    for (Register axis = kBlockId; axis < kBlockId + 3; ++axis) Broadcast(axis, warp_[axis][0]);
    const uint64_t first = warp * kWarpSize;
    const auto lanes =
        static_cast<int>(std::min<uint64_t>(kWarpSize, launch.block.count() - first));
    for (int lane = 0; lane < lanes; ++lane) {
      SetIndex(warp_, kThreadId, lane, launch.block, first + lane);
    }
    present_ = ~Mask{0} >> (kWarpSize - lanes);
    groups_ = {{0, present_}};
  }

  /// Runs to the next barrier and returns its position, or to the end and returns kEnded.
  size_t Resume() {
    try {
      while (!groups_.empty()) {
        if (RunGroup(TakeNextGroup())) return position_;
      }
      return kEnded;
    } catch (Failure& failure) {
      if (failure.violation.empty()) throw;
      failure.violation = Text(kernel_.name, ", line ", kernel_.instructions[position_].line, ": ",
                               failure.violation);
      throw;
    }
  }

  static constexpr size_t kEnded = std::numeric_limits<size_t>::max();

 private:
  void Broadcast(Register index, uint64_t value) { std::fill_n(warp_[index], kWarpSize, value); }
  void Broadcast(Register first, Dim3 size) {
    Broadcast(first, size.x);
    Broadcast(first + 1, size.y);
    Broadcast(first + 2, size.z);
  }

  Group TakeNextGroup() {
    const auto next = std::ranges::min_element(
        groups_, {}, [](const Group& group) { return std::pair(group.waiting, group.position); });
    position_ = next->position;
    Require(!next->waiting, "only part of a warp reaches a shuffle or barrier");
    Group merged = {position_, 0};
    std::erase_if(groups_, [&](const Group& group) {
      if (group.position == merged.position) merged.lanes |= group.lanes;
      return group.position == merged.position;
    });
    return merged;
  }

  Mask Guarded(const Instruction& instruction, Mask lanes) {
    if (instruction.guard == kZero) return instruction.guard_negated ? lanes : 0;
    const uint64_t* guard = warp_[instruction.guard];
    Mask set = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) set |= static_cast<Mask>(guard[lane] & 1) << lane;
    return lanes & (instruction.guard_negated ? ~set : set);
  }

  /// Runs until another group should go first. True if the whole warp has passed a barrier.
  bool RunGroup(Group group) {
    size_t limit = kernel_.instructions.size();
    for (const Group& other : groups_) {
      if (other.position > group.position) limit = std::min(limit, other.position);
    }
    for (position_ = group.position; position_ < limit; ++position_) {
      const Instruction& instruction = kernel_.instructions[position_];
      const Mask active = Guarded(instruction, group.lanes);
      if (active == 0) continue;
      if (instruction.flow == Flow::kNext) {
        instruction.run(instruction, warp_, active);
        continue;
      }
      if (active != group.lanes) groups_.push_back({position_ + 1, group.lanes & ~active});
      if (instruction.flow == Flow::kExit) return false;
      if (instruction.flow == Flow::kBranch) {
        groups_.push_back({static_cast<size_t>(instruction.offset), active});
        return false;
      }
      return Synchronize(instruction, active);
    }
    groups_.push_back({position_, group.lanes});
    return false;
  }

  bool Synchronize(const Instruction& instruction, Mask arrived) {
    const bool barrier = instruction.flow == Flow::kBarrier;
    const Mask members =
        barrier ? present_
                : static_cast<Mask>(warp_[instruction.members][std::countr_zero(arrived)]);
    Require((arrived & ~members) == 0, "a lane is missing from its own member mask");
    if (arrived != members) {
      groups_.push_back({position_, arrived, true});
      return false;
    }
    if (instruction.run != nullptr) instruction.run(instruction, warp_, arrived);
    groups_.push_back({position_ + 1, arrived});
    return barrier;
  }

  const Kernel& kernel_;
  Warp warp_;
  std::vector<Group> groups_;
  Mask present_ = 0;
  size_t position_ = 0;
};

void RunInStep(const Kernel& kernel, std::vector<WarpRunner>& runners) {
  for (size_t stop = 0; stop != WarpRunner::kEnded;) {
    stop = runners[0].Resume();
    for (size_t i = 1; i < runners.size(); ++i) {
      if (runners[i].Resume() != stop) {
        throw Failure{1, Text(kernel.name, ": only part of a block reaches a barrier")};
      }
    }
  }
}

}  // namespace

void Run(const Kernel& kernel, const Launch& launch, bool backwards) {
  const auto ordered = [&](uint64_t i, uint64_t count) { return backwards ? count - 1 - i : i; };
  const uint64_t blocks = launch.grid.count();
  const uint64_t warps = (launch.block.count() + kWarpSize - 1) / kWarpSize;
  std::vector<std::byte> shared(kernel.shared_bytes + launch.dynamic_shared_bytes);
  std::vector<WarpRunner> runners(kernel.has_barrier ? warps : 1, {kernel, launch, shared});
  for (uint64_t block = 0; block < blocks; ++block) {
    std::ranges::fill(shared, std::byte{0xFF});
    for (uint64_t warp = 0; warp < warps; ++warp) {
      WarpRunner& runner = runners[kernel.has_barrier ? warp : 0];
      runner.Start(ordered(block, blocks), ordered(warp, warps));
      if (!kernel.has_barrier) runner.Resume();
    }
    if (kernel.has_barrier) RunInStep(kernel, runners);
  }
}

}  // namespace chorus::stand_in::ptx
