#include "chorus/runtime/plan/plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/memory_space.h"
#include "chorus/runtime/plan/arrange.h"
#include "chorus/runtime/plan/buffers.h"

#include "chorus/runtime/plan/internal.h"
#include "chorus/runtime/plan/lodging.h"
#include "chorus/runtime/plan/occupancy.h"

namespace chorus::plan {
namespace {

using hlo::Computation;
using hlo::Instruction;

// These keep every sum of sizes within 62 bits, and the planner's own memory within reason.
constexpr double kMaxTotalBytes = 0x1p59;
constexpr int64_t kMaxLeaves = 20'000'000;
constexpr int64_t kMaxAlignment = int64_t{1} << 30;

// Keeps the leaves of the latest shape, since all leaves of a wide tuple are asked for in turn.
class ColorByMemorySpace {
 public:
  MemoryKind operator()(const Instruction& instruction, int64_t leaf) {
    const Shape& shape = instruction.shape();
    if (shape.is_tuple() && latest_ != &instruction) {
      latest_ = &instruction;
      leaves_ = shape.Leaves();
    }
    const int space = (shape.is_tuple() ? leaves_[leaf] : shape).memory_space();
    return KindOfMemorySpace(space).value_or(MemoryKind::kDevice);
  }

 private:
  const Instruction* latest_ = nullptr;
  std::vector<Shape> leaves_;
};

void Add(Statistics::Total& total, int64_t bytes) {
  ++total.count;
  total.bytes += bytes;
}

double BytesOf(const Shape& shape, const Options& options) {
  double bytes = shape.is_array() ? static_cast<double>(options.size(shape)) : 0;
  for (const Shape& element : shape.elements()) bytes += BytesOf(element, options);
  return bytes;
}

absl::Status CheckLimits(const std::vector<Computation*>& computations, const Options& options) {
  for (const int64_t alignment : options.alignment) {
    if (alignment < 1 || alignment > kMaxAlignment ||
        !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      return InvalidArgument("an alignment must be a power of two up to 2^30, not ", alignment);
    }
  }
  int64_t leaves = 0;
  double bytes = 0;
  for (const Computation* computation : computations) {
    for (const Instruction* it : computation->instructions()) {
      leaves += it->shape().leaf_count();
      for (const Instruction* operand : it->operands()) {
        if (!IsFree(*it)) leaves += operand->shape().leaf_count();
      }
      if (leaves > kMaxLeaves) {
        return ResourceExhausted("the module reads and writes more than ", kMaxLeaves,
                                 " arrays, which is the limit for planning");
      }
      if (IsFree(*it) && it->operand_count() > 0 && !it->is_root()) continue;
      bytes += BytesOf(it->shape(), options);
    }
  }
  if (bytes <= kMaxTotalBytes) return absl::OkStatus();
  return ResourceExhausted(
      "the module's arrays add up to more than 2^59 bytes, which is the limit");
}

// Where each buffer starts. Sets the sizes of the temporary blocks.
std::vector<Slice> Place(Buffers& found, const Options& options) {
  const std::vector<Buffer>& buffers = found.buffers;
  std::vector<Lodging> lodgings(buffers.size());
  std::vector<Slice> slices(buffers.size());
  for (int color = 0; color < kMemoryKinds; ++color) {
    if (options.reuse) Lodge(found, static_cast<MemoryKind>(color), options, lodgings);
    std::vector<Block> blocks;
    std::vector<size_t> ids;
    for (size_t id = 0; id < buffers.size(); ++id) {
      const Buffer& buffer = buffers[id];
      if (static_cast<int>(buffer.color) != color || lodgings[id].host >= 0) continue;
      slices[id] = {buffer.allocation < 0 ? color : buffer.allocation, 0, buffer.size};
      if (buffer.allocation >= 0) continue;
      blocks.push_back(HullOf(buffer, options.alignment[color]));
      ids.push_back(id);
    }
    int64_t& height = found.allocations[color].size;
    if (options.reuse) {
      const Packing packing = Pack(blocks, options.budget);
      for (size_t i = 0; i < ids.size(); ++i) slices[ids[i]].offset = packing.offsets[i];
      height = packing.height;
    } else {
      for (size_t i = 0; i < ids.size(); ++i) {
        slices[ids[i]].offset = std::exchange(height, height + blocks[i].size);
      }
    }
  }
  for (size_t id = 0; id < buffers.size(); ++id) {
    int64_t offset = 0;
    size_t host = id;
    for (; lodgings[host].host >= 0; host = lodgings[host].host) offset += lodgings[host].offset;
    slices[id] = {slices[host].allocation, slices[host].offset + offset, buffers[id].size};
  }
  return slices;
}

void RecordLives(const Buffers& found, const std::vector<Slice>& slices, const Options& options,
                 PlanAccess plan) {
  const std::vector<const Instruction*>& steps = found.steps;
  std::vector<int> last_step(plan.placements().size());
  for (int i = 1; i + 1 < std::ssize(steps); ++i) last_step[steps[i]->id()] = i;
  std::vector<LiveRange>& ranges = plan.live_ranges();
  std::vector<std::pair<int, size_t>> deaths;  // An instruction's id, and a buffer.
  for (size_t id = 0; id < found.buffers.size(); ++id) {
    if (found.buffers[id].read_only) continue;
    const size_t known = ranges.size();
    for (const auto& [start, span] : found.buffers[id].spans) {
      const auto [lower, upper] = StepsOf(start, span.end);
      if (ranges.size() > known && lower < ranges.back().upper) {
        ranges.back().upper = upper;
      } else if (ranges.size() > known && span.origin->opcode() == hlo::Opcode::kParameter) {
        // The same value, as a later branch receives it.
        ranges.push_back({ranges.back().origin, ranges.back().leaf, slices[id], lower, upper});
      } else {
        ranges.push_back({span.origin, span.leaf, slices[id], lower, upper});
      }
      // Where control flow passes to a callee, a span ends although its value goes on.
      const Instruction* last = steps[upper - 1];
      if (last != nullptr && last_step[last->id()] == upper - 1 &&
          options.ordering(*last->parent()) != Ordering::kDependencies) {
        deaths.emplace_back(last->id(), id);
      }
    }
  }
  std::ranges::stable_sort(ranges, {}, &LiveRange::lower);
  std::ranges::sort(deaths);
  for (const auto& [instruction, buffer] : deaths) {
    auto& placement = plan.placements()[instruction];
    if (placement.dead_count++ == 0) placement.first_dead = static_cast<int>(plan.dead().size());
    plan.dead().push_back(slices[buffer]);
  }
}

void CountAllocations(const Plan& plan, Statistics& statistics) {
  for (const Allocation& allocation : plan.allocations()) {
    statistics.total_bytes += allocation.size;
    if (allocation.kind == AllocationKind::kTemporary) statistics.temp_bytes += allocation.size;
    if (allocation.kind == AllocationKind::kConstant) Add(statistics.constants, allocation.size);
    if (allocation.kind == AllocationKind::kResult) Add(statistics.results, allocation.size);
    if (allocation.donated_parameter >= 0) Add(statistics.donated, allocation.size);
    if (allocation.kind == AllocationKind::kParameter || allocation.donated_parameter >= 0) {
      Add(statistics.parameters, allocation.size);
    }
  }
}

void CountThreadLocals(const Plan& plan, Statistics::Total& total) {
  std::vector<const Instruction*> callers = plan.steps();
  std::vector<bool> counted(plan.module().computation_id_limit());
  while (!callers.empty()) {
    const Instruction* caller = callers.back();
    callers.pop_back();
    if (caller == nullptr) continue;
    for (const Computation* callee : caller->callees()) {
      if (plan.is_global(*callee) || counted[callee->id()]) continue;
      counted[callee->id()] = true;
      for (const Instruction* local : callee->instructions()) {
        callers.push_back(local);
        if (caller->opcode() == hlo::Opcode::kFusion ||
            (IsFree(*local) && local->operand_count() > 0))
          continue;
        Add(total, std::min(local->shape().device_bytes(), Shape::kMaxBytes - total.bytes));
      }
    }
  }
}

int64_t LowerBound(const Plan& plan, int color, int64_t alignment) {
  Sections live{.count = static_cast<int>(plan.steps().size())};
  for (const LiveRange& range : plan.live_ranges()) {
    if (range.slice.allocation != color) continue;
    live.blocks.push_back({range.lower, range.upper, RoundUp(range.slice.size, alignment)});
  }
  return std::ranges::max(live.Loads());
}

}  // namespace

Options WithDefaults(Options options) {
  if (!options.ordering) options.ordering = [](const Computation&) { return Ordering::kLowMemory; };
  if (!options.size) options.size = &Shape::device_bytes;
  if (!options.color) options.color = ColorByMemorySpace();
  if (!options.may_share) options.may_share = MayShareByDefault;
  if (!options.scratch_bytes) options.scratch_bytes = [](const Instruction&) { return 0; };
  return options;
}

std::span<const Slice> Plan::slices(const Instruction& instruction) const {
  return std::span(leaves_).subspan(placements_[instruction.id()].first_leaf,
                                    instruction.shape().leaf_count());
}

Slice Plan::scratch(const Instruction& instruction) const {
  return placements_[instruction.id()].scratch;
}

std::span<const Slice> Plan::dead_after(const Instruction& instruction) const {
  const Placement& placement = placements_[instruction.id()];
  return std::span(dead_).subspan(placement.first_dead, placement.dead_count);
}

absl::StatusOr<Plan> MakePlan(hlo::Module& module, const Options& given) {
  const Options options = WithDefaults(given);
  module.PairDonors();
  const std::vector<Computation*> computations = SeparateCallees(module);
  CHORUS_RETURN_IF_ERROR(CheckLimits(computations, options));
  CallingConventions conventions(computations, options);

  Plan plan;
  PlanAccess access{plan};
  Statistics& statistics = access.statistics();
  statistics.inserted_copies = Arrange(computations, conventions, options);
  module.mutable_config().is_scheduled = true;
  Buffers found = FindBuffers(module, conventions, options);
  const std::vector<Slice> slices = Place(found, options);

  access.module() = &module;
  access.global().resize(module.computation_id_limit());
  for (const Computation* computation : computations) access.global()[computation->id()] = true;
  access.placements().resize(module.instruction_id_limit());
  const auto slice_of = [&](const Buffers::Leaf& leaf) {
    if (leaf.buffer < 0) return Slice();
    return Slice{slices[leaf.buffer].allocation, slices[leaf.buffer].offset, leaf.size};
  };
  const Instruction* latest = nullptr;
  for (const Buffers::Leaf& leaf : found.leaves) {
    if (std::exchange(latest, leaf.instruction) != leaf.instruction) {
      access.placements()[latest->id()].first_leaf = static_cast<int>(access.leaves().size());
    }
    access.leaves().push_back(slice_of(leaf));
  }
  for (const Buffers::Leaf& leaf : found.scratch) {
    access.placements()[leaf.instruction->id()].scratch = slice_of(leaf);
  }
  RecordLives(found, slices, options, access);
  access.steps() = std::move(found.steps);
  access.allocations() = std::move(found.allocations);

  CountAllocations(plan, statistics);
  CountThreadLocals(plan, statistics.thread_local_values);
  for (size_t id = 0; id < slices.size(); ++id) {
    if (found.buffers[id].allocation >= 0) continue;
    const bool in_block = slices[id].allocation < kMemoryKinds;
    Add(in_block ? statistics.temporaries : statistics.temporaries_in_results, slices[id].size);
  }
  for (int color = 0; color < kMemoryKinds; ++color) {
    statistics.lower_bound_bytes += LowerBound(plan, color, options.alignment[color]);
  }
  return plan;
}

}  // namespace chorus::plan
