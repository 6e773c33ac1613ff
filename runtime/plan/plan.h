#pragma once

// Buffer assignment: where every value of a module lives. It needs no device.
//
// The entry and what it reaches through while, conditional and call are *global*: they run as
// sequences of steps, and each leaf of each instruction has a slice. Other computations, such as
// fusions and reducers, are *thread-local*: they run inside one step and have no slices.
//
// What a plan asks of whoever runs it:
// - Instructions for which IsFree() holds do nothing. Tuples have no tables.
// - while, conditional and call move no data. A callee's parameters have the slices of its
//   operands, and the root of a body, branch or callee has the slices of the caller's result.
//   The predicate of a while is in the slice of its condition's root.
// - A result that InPlaceResults() lists has exactly its operand's slice. One that `may_share`
//   allows has either exactly that slice or one apart from it. Nothing else overlaps in a step.
// - A copy of a tuple copies every leaf.

#include <absl/status/statusor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "chorus/runtime/device/memory.h"
#include "chorus/runtime/hlo/module.h"
#include "chorus/runtime/plan/pack.h"

namespace chorus::plan {

/// Parameters, constants, and what only renames values: tuple, get-tuple-element, bitcast,
/// opt-barrier, add-dependency and domain.
bool IsFree(const hlo::Instruction& instruction);

/// The results that must have an operand's memory: those of dynamic-update-slice and scatter, and
/// the `aliasing` of a fusion or custom call. The operand is copied first if it is read-only,
/// needed later, or also passed as another operand.
std::vector<hlo::LeafAlias> InPlaceResults(const hlo::Instruction& instruction);

/// The default for Options::may_share: elementwise instructions other than copy, sort, all-reduce,
/// and fusions that read the operand only at the index they write, or only to update it.
bool MayShareByDefault(const hlo::Instruction& user, const hlo::LeafAlias& pair);

enum class Ordering : uint8_t {
  /// Reorder to lower the peak and to avoid copies. Side effects keep their order.
  kLowMemory,
  /// Keep the computation's PostOrder(), which the caller may choose with SetOrder().
  kAsWritten,
  /// Stay safe in any order, or concurrently, within operands and control edges. Planning adds
  /// the control edges that in-place updates need.
  kDependencies,
};

/// A function that is left empty has the default that its comment gives.
struct Options {
  /// kLowMemory.
  std::function<Ordering(const hlo::Computation&)> ordering;
  /// The bytes of a leaf: Shape::device_bytes().
  std::function<int64_t(const Shape& leaf)> size;
  /// KindOfMemorySpace of the leaf, or device memory if its space is unknown. Where values must
  /// share memory, the highest color wins.
  std::function<MemoryKind(const hlo::Instruction&, int64_t leaf)> color;
  /// Powers of two, by color.
  std::array<int64_t, kMemoryKinds> alignment = {64, 64, 64};
  /// Whether `user` still works if that result leaf has that operand leaf's memory. It is asked
  /// about leaves of equal size only. MayShareByDefault.
  std::function<bool(const hlo::Instruction& user, const hlo::LeafAlias& pair)> may_share;
  /// Device memory that a step needs while it runs: none.
  std::function<int64_t(const hlo::Instruction&)> scratch_bytes;
  /// If false, values share memory only where they must.
  bool reuse = true;
  /// Per color. It is spent only if best fit is above the lower bound.
  PackBudget budget = {.work = 5'000'000, .work_per_block = 5'000};
};

enum class AllocationKind : uint8_t { kParameter, kResult, kConstant, kTemporary };

/// A piece of memory that the runtime provides.
struct Allocation {
  AllocationKind kind = AllocationKind::kTemporary;
  MemoryKind color = MemoryKind::kDevice;
  int64_t size = 0;
  /// kParameter: the leaf's number across all entry parameters. kResult: the result leaf.
  /// kConstant: the leaf of `constant`. kTemporary: the color.
  int64_t index = 0;
  /// For a result that takes over a parameter leaf, that leaf's number, and otherwise -1. Such
  /// a parameter has no allocation of its own.
  int64_t donated_parameter = -1;
  const hlo::Instruction* constant = nullptr;
};

/// A token, an empty array and absent scratch have the default slice.
struct Slice {
  /// An index into Plan::allocations(), which starts with the temporary block of each color.
  int allocation = 0;
  int64_t offset = 0, size = 0;
  bool operator==(const Slice&) const = default;
};

/// One stretch of time in which a slice holds a value, or a chain of values updated in place.
struct LiveRange {
  /// What first writes it. `leaf` is -1 for the instruction's scratch.
  const hlo::Instruction* origin = nullptr;
  int64_t leaf = 0;
  Slice slice;
  /// Indices into Plan::steps(); `upper` is exclusive.
  int64_t lower = 0, upper = 0;
};

struct Statistics {
  struct Total {
    int64_t count = 0, bytes = 0;
  };
  /// Donated parameters count as parameters and as results.
  Total parameters, donated, constants, results;
  /// Values of reducers, comparators and the like, which live in registers or on the stack.
  Total thread_local_values;
  /// Temporaries, by where they went: a temporary block, or an idle result or donated parameter.
  Total temporaries, temporaries_in_results;
  Total inserted_copies;
  /// Over all colors: the temporary blocks, and the most bytes that are live in each at once.
  int64_t temp_bytes = 0, lower_bound_bytes = 0;
  /// All allocations.
  int64_t total_bytes = 0;
};

/// Refers to its module, which must outlive it and not change.
class Plan {
 public:
  const hlo::Module& module() const { return *module_; }
  const std::vector<Allocation>& allocations() const { return allocations_; }
  int64_t temp_bytes(MemoryKind color) const { return allocations_[static_cast<int>(color)].size; }

  /// Whether the instructions of `computation` have slices. It then has exactly one caller, or
  /// is the entry, and its instructions() are in the order to run them.
  bool is_global(const hlo::Computation& computation) const { return global_[computation.id()]; }
  /// One per leaf of an instruction of a global computation.
  std::span<const Slice> slices(const hlo::Instruction& instruction) const;
  Slice slice(const hlo::Instruction& instruction, int64_t leaf = 0) const {
    return slices(instruction)[leaf];
  }
  Slice scratch(const hlo::Instruction& instruction) const;
  /// What holds nothing of value once `instruction` has run, so that a debug mode may poison it.
  /// Empty in a computation that has no fixed order.
  std::span<const Slice> dead_after(const hlo::Instruction& instruction) const;

  /// The module's timeline, without free instructions. Control flow appears before, between and
  /// after its callees; the first and last steps are null and stand for the start and the end.
  const std::vector<const hlo::Instruction*>& steps() const { return steps_; }
  /// Everything in memory that can be written, by `lower`.
  const std::vector<LiveRange>& live_ranges() const { return live_ranges_; }
  const Statistics& statistics() const { return statistics_; }

 private:
  friend struct PlanAccess;

  struct Placement {
    int first_leaf = 0, first_dead = 0, dead_count = 0;
    Slice scratch;
  };

  const hlo::Module* module_ = nullptr;
  std::vector<Allocation> allocations_;
  std::vector<bool> global_;
  std::vector<Placement> placements_;  // By instruction id.
  std::vector<Slice> leaves_, dead_;
  std::vector<const hlo::Instruction*> steps_;
  std::vector<LiveRange> live_ranges_;
  Statistics statistics_;
};

/// Plans a verified module, and edits it to match: pairs its donors, gives each while, conditional
/// and call its own callees, orders each global computation, and inserts the copies (with tuples
/// and get-tuple-elements) that it needs. The functions of `options` see the added instructions
/// too. ResourceExhausted if the module, or the memory that it needs, is beyond the limits.
absl::StatusOr<Plan> MakePlan(hlo::Module& module, const Options& options = {});

/// Proves, by tracing every read and write and sharing no analysis with the planner, that each
/// step finds its operands intact and that the contract above holds. Internal if it does not.
absl::Status VerifyPlan(const Plan& plan, const Options& options = {});

}  // namespace chorus::plan
