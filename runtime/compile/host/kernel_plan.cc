#include "chorus/runtime/compile/host/kernel_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "chorus/runtime/compile/host/kernel_trace.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Role = AccessModel::Role;
using enum hlo::Opcode;

// Costs, in about half a cycle each.
constexpr double kShuffleCost = 4, kGatherCostPerLane = 2.5, kScatterCostPerLane = 4;
constexpr double kCombineLanesCost = 12, kSerialStepCost = 4, kCostPerCycle = 2;
constexpr double kBytesPerCycle = 24, kCyclesPerThread = 4000, kCyclesPerPart = 8000;
constexpr int kMaxLanes = 128, kMaxPartsPerThread = 8;

// Dimensions of a nest that run as one loop, and the model's loop for the last of them.
struct Group {
  int rank = 0;
  int64_t size = 1;
  int loop = -1;
};

struct Choice {
  double cost = 0;
  int group = -1;  // The one with lanes.
  int lanes = 1;
};

bool IsRepeatedSum(const AccessModel::Nest& nest) {
  return nest.role == Role::kFold && nest.owner->attributes().is_repeated;
}

// The lanes of a repeated sum's last loop, from its shapes alone. They are for sums along rows.
int LanesOfRepeatedSum(const AccessModel::Nest& nest, const Processor& processor) {
  const Instruction& fold = *nest.owner;
  if (nest.sizes.empty() || nest.sizes.back() < 8 || !MayReorder(fold) || !FoldsNeighbours(fold))
    return 1;
  return static_cast<int>(
      std::min<uint64_t>(std::bit_ceil<uint64_t>(nest.sizes.back()), processor.vector_bytes / 2));
}

class Planner {
 public:
  Planner(const hlo::Computation& fused, const Processor& processor)
      : root_(*Outputs(fused)[0]),
        processor_(processor),
        trace_(TraceKernel(fused)),
        model_(trace_.model),
        uses_(trace_.uses),
        base_lanes_(std::max(processor.vector_bytes / trace_.widest, 2)),
        plan_{.fused = &fused,
              .size = trace_.size,
              .parameter_in_step = trace_.parameter_in_step,
              .result_in_step = trace_.result_in_step} {}

  KernelPlan Run(int threads) {
    const auto& nests = model_.nests();
    groups_.resize(nests.size());
    choices_.resize(nests.size());
    double cost = 0;
    for (int n = std::ssize(nests); n-- > 0;) {
      Merge(n);
      choices_[n] = Choose(n);
      if (nests[n].parent == 0) cost += choices_[n].cost;
    }
    plan_.cycles = 10 + std::max(cost / kCostPerCycle, trace_.bytes / kBytesPerCycle);
    plan_.threads =
        static_cast<int>(std::clamp<double>(plan_.cycles / kCyclesPerThread, 1, threads));

    bool shared = false;
    for (int n = 0; n < std::ssize(nests); ++n) {
      LoopNest nest = Describe(n);
      if (nests[n].role == Role::kStage) {
        plan_.inner.staged.emplace(nests[n].owner, choices_[n].lanes);
      } else if (nests[n].role == Role::kFold) {
        plan_.inner.folds.emplace(nests[n].owner, std::move(nest));
      } else {
        shared = plan_.threads > 1 && Share(n, nest);
        plan_.results.push_back(std::move(nest));
      }
    }
    if (!shared) plan_.threads = 1;
    plan_.parts = plan_.threads *
                  static_cast<int>(std::clamp<double>(
                      std::min(plan_.cycles / kCyclesPerPart, shared_trips_ / 4) / plan_.threads, 1,
                      kMaxPartsPerThread));
    return std::move(plan_);
  }

 private:
  // A scatter's updates may collide unless they are in one window, and a scan runs in order.
  bool IsOrdered(int n, int dim) const {
    if (model_.nests()[n].role != Role::kSerialResult) return false;
    if (root_.opcode() != kScatter) return MatchScan(root_)->dim == dim;
    return std::ranges::count(root_.attributes().indexing.window, dim) == 0;
  }

  // Whether every address moves along the two loops as it would along one.
  bool CanMerge(const AccessModel::Loop& outer, const AccessModel::Loop& inner, int64_t size) {
    const AccessModel::Nest& nest = model_.nests()[inner.nest];
    if (nest.role == Role::kSerialResult || IsRepeatedSum(nest)) return false;
    return std::ranges::all_of(uses_, [&](const Use& use) {
      const int64_t a = use.address.FactorOf(outer.variable),
                    b = use.address.FactorOf(inner.variable);
      if (a != b * size) return false;
      const Affine rest =
          use.address - Affine::Of(outer.variable) * a - Affine::Of(inner.variable) * b;
      return !model_.DependsOn(rest, outer.variable) && !model_.DependsOn(rest, inner.variable);
    });
  }

  void Merge(int n) {
    const hlo::Dims& sizes = model_.nests()[n].sizes;
    const auto& loops = model_.loops();
    std::vector<Group>& groups = groups_[n];
    for (int d = 0; d < std::ssize(sizes); ++d) {
      const auto found =
          std::ranges::find_if(loops, [&](auto& l) { return l.nest == n && l.dim == d; });
      const int loop = found == loops.end() ? -1 : static_cast<int>(found - loops.begin());
      if (groups.empty() || (loop >= 0 && groups.back().loop >= 0 &&
                             !CanMerge(loops[groups.back().loop], *found, sizes[d]))) {
        groups.emplace_back();
      }
      groups.back() = {groups.back().rank + 1, groups.back().size * sizes[d],
                       std::max(loop, groups.back().loop)};
    }
  }

  bool IsWithin(int loop, int outer) const {
    while (loop > outer) loop = model_.loops()[loop].parent;
    return loop == outer;
  }

  // The step of `address` from lane to lane, if it is regular.
  std::optional<int64_t> Stride(const Affine& address, const Atom* variable, int lanes) {
    const int64_t factor = address.FactorOf(variable);
    if (!model_.DependsOn(address - Affine::Of(variable) * factor, variable)) return factor;
    AtomPool& atoms = model_.atoms();
    const Affine lane = atoms.Variable(0, lanes - 1);
    const Affine expanded = atoms.Substitute(
        address, variable, atoms.Variable(0, variable->max / lanes) * lanes + lane);
    const int64_t stride = expanded.FactorOf(lane.terms()[0].atom);
    const Affine rest = expanded - lane * stride;
    if (rest.DependsOn(lane.terms()[0].atom) || model_.DependsOn(rest, variable)) {
      return std::nullopt;
    }
    return stride;
  }

  // The cost of everything within `group`'s loop, if that has `lanes`.
  double CostWithLanes(const Group& group, int lanes) {
    const double vectors = std::max(1.0, static_cast<double>(lanes) / base_lanes_);
    const double share =
        std::ceil(static_cast<double>(group.size) / lanes) / static_cast<double>(group.size);
    double cost = 0;
    for (const Use& use : uses_) {
      if (!IsWithin(use.loop, group.loop)) continue;
      double each = use.cost * vectors;
      if (use.kind != Use::kArithmetic) {
        const auto stride = Stride(use.address, model_.loops()[group.loop].variable, lanes);
        if (stride == 0) {
          each = use.cost;
        } else if (use.kind == Use::kIndex) {
          each = (stride ? use.cost : 2 * kShuffleCost) * vectors;
        } else if (use.kind == Use::kStore && stride != 1) {
          const bool shuffled = stride > 1 && stride <= 4 && processor_.vector_bytes == 64;
          each = shuffled ? 2 * kShuffleCost * vectors : kScatterCostPerLane * lanes;
        } else if (stride != 1) {
          const bool shuffled = stride && *stride >= -1 && *stride <= 4;
          each = shuffled ? kShuffleCost * vectors : kGatherCostPerLane * lanes;
        }
      }
      cost += each * model_.loops()[use.loop].trips * share;
    }
    return cost;
  }

  // The cost of the nest's own loops before `limit` without lanes, and of the nests within them.
  double CostWithoutLanes(int n, int limit) const {
    const auto& loops = model_.loops();
    double cost = 0;
    for (const Use& use : uses_) {
      if (loops[use.loop].nest == n && use.loop < limit) cost += use.cost * loops[use.loop].trips;
    }
    for (size_t inner = n + 1; inner < choices_.size(); ++inner) {
      const int parent = model_.nests()[inner].parent;
      if (loops[parent].nest == n && parent < limit) cost += choices_[inner].cost;
    }
    return cost;
  }

  // Several vectors at a time hide the latency of a chain of sums, and read whole cache lines.
  int WidestWorthwhile(int n, const Group& group) const {
    bool accumulates = model_.nests()[n].role == Role::kFold;
    double operations = 0, length = 1;
    for (const Use& use : uses_) {
      if (!IsWithin(use.loop, group.loop)) continue;
      operations += use.cost;
      const double steps = model_.loops()[use.loop].trips / model_.loops()[group.loop].trips;
      length = std::max(length, steps);
    }
    accumulates |= length >= 16;
    const double trips = model_.loops()[group.loop].trips * length;
    if (!accumulates || trips < 8192) return base_lanes_;
    const bool long_columns = length >= 64 && group.size >= 256 && operations <= 6;
    return std::min(kMaxLanes, base_lanes_ * (long_columns       ? 8
                                              : operations <= 12 ? 4
                                              : operations <= 40 ? 2
                                                                 : 1));
  }

  // A fold's lanes are ignored where its result has lanes, so two copies of a sum could differ.
  bool MayHaveLanes(const Instruction& fold) const {
    const auto copies = std::ranges::count_if(model_.nests(), [&](const AccessModel::Nest& nest) {
      return nest.owner == &fold && nest.role == Role::kFold;
    });
    return MayReorder(fold) && (copies == 1 || !RoundsByOrder(fold));
  }

  // Whether a repeated sum within the loop needs lanes of its own.
  bool HasFixedLanes(const Group& group) const {
    return std::ranges::any_of(model_.nests(), [&](const AccessModel::Nest& nest) {
      return IsRepeatedSum(nest) && IsWithin(nest.parent, group.loop) &&
             LanesOfRepeatedSum(nest, processor_) > 1;
    });
  }

  Choice Choose(int n) {
    const AccessModel::Nest& nest = model_.nests()[n];
    const auto& loops = model_.loops();
    const bool is_fold = nest.role == Role::kFold;
    const auto steps = [&](const Group& group) {
      return group.loop < 0 ? 0 : loops[group.loop].trips;
    };
    Choice best{CostWithoutLanes(n, std::ssize(loops))};
    if (groups_[n].empty() || std::ranges::count(nest.sizes, 0) > 0) return best;
    best.cost += steps(groups_[n].back()) * (is_fold ? kSerialStepCost : 1);
    if (IsRepeatedSum(nest)) {
      const int lanes = LanesOfRepeatedSum(nest, processor_), last = std::ssize(groups_[n]) - 1;
      return lanes == 1 ? best : Choice{CostWithLanes(groups_[n][last], lanes), last, lanes};
    }
    if (is_fold && !MayHaveLanes(*nest.owner)) return best;

    for (int g = 0; g < std::ssize(groups_[n]); ++g) {
      const Group& group = groups_[n][g];
      if (group.loop < 0 || IsOrdered(n, loops[group.loop].dim) || HasFixedLanes(group)) continue;
      const auto size = static_cast<uint64_t>(group.size);
      const int most =
          static_cast<int>(std::min<uint64_t>(WidestWorthwhile(n, group), std::bit_ceil(size)));
      for (int lanes = most; lanes >= std::min(most, 4); lanes /= 2) {
        double cost = CostWithoutLanes(n, group.loop) + CostWithLanes(group, lanes);
        // Each step waits for the one before, however wide it is.
        double longest = steps(groups_[n].back());
        for (int loop = group.loop; loop < std::ssize(loops); ++loop) {
          if (IsWithin(loop, group.loop)) longest = std::max(longest, loops[loop].trips);
        }
        cost += longest * std::ceil(static_cast<double>(group.size) / lanes) /
                static_cast<double>(group.size) * kSerialStepCost / 2;
        if (is_fold) {
          cost +=
              loops[nest.parent].trips * OperationCost(*nest.owner) *
              (kCombineLanesCost * std::log2(lanes) / 4 + static_cast<double>(lanes) / base_lanes_);
        }
        if (cost < best.cost) best = {cost, g, lanes};
      }
    }
    return best;
  }

  LoopNest Describe(int n) {
    const AccessModel::Nest& nest = model_.nests()[n];
    LoopNest result;
    int64_t trips = 1;
    for (int g = 0; g < std::ssize(groups_[n]); ++g) {
      result.push_back({groups_[n][g].rank, g == choices_[n].group ? choices_[n].lanes : 1});
      trips *= (groups_[n][g].size + result.back().lanes - 1) / result.back().lanes;
    }
    // A short fold of little code is cheaper to run, and to compile, without a loop.
    const bool is_leaf = std::ranges::none_of(model_.nests(), [&](const AccessModel::Nest& other) {
      return model_.loops()[other.parent].nest == n;
    });
    double operations = 0;
    for (const Use& use : uses_) operations += model_.loops()[use.loop].nest == n ? use.cost : 0;
    for (PlannedLoop& loop : result) {
      loop.unrolled = nest.role == Role::kFold && is_leaf && trips <= 9 &&
                      operations * static_cast<double>(trips) <= 64;
    }
    return result;
  }

  // Shares the outermost loop that divides evenly enough, or else the longest.
  bool Share(int n, LoopNest& nest) {
    if (root_.opcode() == kScatter) return false;
    int chosen = -1;
    int64_t longest = 0;
    for (int g = 0; g < std::ssize(nest); ++g) {
      const Group& group = groups_[n][g];
      if (group.loop >= 0 && IsOrdered(n, model_.loops()[group.loop].dim)) continue;
      const int64_t trips = (group.size + nest[g].lanes - 1) / nest[g].lanes;
      if (trips > longest) chosen = g, longest = trips;
      if (trips % plan_.threads == 0 || trips >= 4 * plan_.threads) break;
    }
    if (chosen >= 0) nest[chosen].shared = true;
    // Only outermost, since each part repeats what is outside its loop.
    shared_trips_ = chosen == 0 ? static_cast<double>(longest) : 0;
    return chosen >= 0 && (longest > 1 || root_.opcode() == kConcatenate);
  }

  const Instruction& root_;
  const Processor& processor_;
  KernelTrace trace_;
  AccessModel& model_;
  const std::vector<Use>& uses_;
  const int base_lanes_;
  std::vector<std::vector<Group>> groups_;  // By nest.
  std::vector<Choice> choices_;
  double shared_trips_ = 0;
  KernelPlan plan_;
};

}  // namespace

KernelPlan PlanKernel(const hlo::Computation& fused, const Processor& processor, int threads) {
  return Planner(fused, processor).Run(threads);
}

}  // namespace chorus::compile
