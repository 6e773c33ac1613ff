#include <algorithm>
#include <map>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/plan/internal.h"

namespace chorus::plan {
namespace {

using hlo::Computation;
using hlo::Instruction;
using hlo::LeafAlias;
using hlo::Opcode;

bool SameStart(const Slice& a, const Slice& b) {
  return (a.allocation == b.allocation && a.offset == b.offset) || a.size == 0 || b.size == 0;
}

// When each byte of one allocation was last written, and by what.
class WriteLog {
 public:
  struct Write {
    int64_t time = 0;
    const Instruction* writer = nullptr;
  };

  Write Latest(const Slice& slice) const {
    Write latest;
    for (auto at = std::prev(from_.upper_bound(slice.offset));
         at != from_.end() && at->first < slice.offset + slice.size; ++at) {
      if (at->second.time > latest.time) latest = at->second;
    }
    return latest;
  }

  void Record(const Slice& slice, Write write) {
    const int64_t end = slice.offset + slice.size;
    const auto after = from_.emplace(end, std::prev(from_.upper_bound(end))->second).first;
    from_.erase(from_.lower_bound(slice.offset), after);
    from_.emplace_hint(after, slice.offset, write);
  }

 private:
  std::map<int64_t, Write> from_ = {{0, {}}};  // Each holds up to the next.
};

// Follows the module once. A leaf is intact if nothing has written to its slice since it was made.
// One pass proves a loop: the body sees only its state, and hands it back intact and in place.
class PlanVerifier {
 public:
  PlanVerifier(const Plan& plan, const Options& options)
      : plan_(plan),
        options_(WithDefaults(options)),
        logs_(plan.allocations().size()),
        made_(plan.module().instruction_id_limit()),
        ran_(made_.size()) {}

  absl::Status Run() {
    const Computation& entry = *plan_.module().entry();
    CHORUS_RETURN_IF_ERROR(Follow(entry));
    std::vector<Slice> parameters;
    std::vector<int64_t> first_leaf;
    for (const Instruction* parameter : entry.parameters()) {
      first_leaf.push_back(std::ssize(parameters));
      std::ranges::copy(plan_.slices(*parameter), std::back_inserter(parameters));
    }
    std::vector<int64_t> donor(entry.root()->shape().leaf_count(), -1);
    for (const LeafAlias& alias : plan_.module().config().input_output_alias) {
      donor[alias.result_leaf] = first_leaf[alias.operand] + alias.operand_leaf;
    }
    for (int64_t leaf = 0; leaf < std::ssize(parameters); ++leaf) {
      const Allocation& home = plan_.allocations()[parameters[leaf].allocation];
      const int64_t held =
          home.kind == AllocationKind::kParameter ? home.index : home.donated_parameter;
      if (parameters[leaf].size > 0 && (held != leaf || parameters[leaf].offset != 0)) {
        return Internal("parameter leaf ", leaf, " is not in its allocation");
      }
    }
    for (int64_t leaf = 0; leaf < std::ssize(donor); ++leaf) {
      const Slice slice = plan_.slice(*entry.root(), leaf);
      const Allocation& home = plan_.allocations()[slice.allocation];
      if (slice.size > 0 && (home.kind != AllocationKind::kResult || home.index != leaf ||
                             home.donated_parameter != donor[leaf] || slice.offset != 0)) {
        return Internal("result leaf ", leaf, " is not in its allocation");
      }
    }
    return absl::OkStatus();
  }

 private:
  template <class... Pieces>
  static absl::Status Fault(const Instruction& it, const Pieces&... pieces) {
    return Internal("the plan is wrong at '", it.name(), "' in '", it.parent()->name(),
                    "': ", pieces...);
  }

  absl::Status CheckBounds(const Instruction& it, const Slice& slice, int64_t size) const {
    if (slice.size < size) return Fault(it, "a slice is too small");
    if (slice.allocation < 0 || slice.allocation >= std::ssize(plan_.allocations())) {
      return Fault(it, "a slice has no allocation");
    }
    const Allocation& home = plan_.allocations()[slice.allocation];
    if (slice.offset < 0 || slice.size > home.size - slice.offset ||
        slice.offset % options_.alignment[static_cast<int>(home.color)] != 0) {
      return Fault(it, "a slice is out of bounds or not aligned");
    }
    return absl::OkStatus();
  }

  absl::Status Read(const Instruction& reader, const Instruction& source) const {
    const std::span<const Slice> slices = plan_.slices(source);
    for (size_t leaf = 0; leaf < slices.size(); ++leaf) {
      if (slices[leaf].size == 0) continue;
      const WriteLog::Write latest = logs_[slices[leaf].allocation].Latest(slices[leaf]);
      if (latest.time <= made_[source.id()][leaf]) continue;
      return Fault(reader, "leaf ", leaf, " of '", source.name(), "' was overwritten at '",
                   latest.writer->name(), "'");
    }
    return absl::OkStatus();
  }

  absl::Status Write(const Instruction& writer, const Slice& slice) {
    if (slice.size == 0) return absl::OkStatus();
    const AllocationKind kind = plan_.allocations()[slice.allocation].kind;
    if (kind == AllocationKind::kParameter || kind == AllocationKind::kConstant) {
      return Fault(writer, "it writes to read-only memory");
    }
    if (logs_[slice.allocation].Latest(slice).time == clock_) {
      return Fault(writer, "it writes the same memory twice");
    }
    logs_[slice.allocation].Record(slice, {clock_, &writer});
    return absl::OkStatus();
  }

  // `to` has the memory of `from`, one leaf after another.
  absl::Status CheckPassed(const Instruction& to, std::span<const Slice> from) const {
    if (std::ranges::equal(plan_.slices(to), from, SameStart)) return absl::OkStatus();
    return Fault(to, "it is not in the memory of what it is given");
  }

  int64_t FirstLeaf(const Instruction& tuple, int64_t element) {
    std::vector<int64_t>& firsts = first_leaves_.try_emplace(&tuple, 1, 0).first->second;
    while (std::ssize(firsts) <= element)
      firsts.push_back(firsts.back() + tuple.shape().elements()[firsts.size() - 1].leaf_count());
    return firsts[element];
  }

  absl::Status Rename(const Instruction& it) {
    std::vector<Slice> slices;
    std::vector<int64_t>& made = made_[it.id()];
    made.clear();
    for (const Instruction* operand : it.operands()) {
      int64_t first = 0, count = operand->shape().leaf_count();
      if (it.opcode() == Opcode::kGetTupleElement) {
        first = FirstLeaf(*operand, it.tuple_index());
        count = it.shape().leaf_count();
      }
      std::copy_n(plan_.slices(*operand).begin() + first, count, std::back_inserter(slices));
      std::copy_n(made_[operand->id()].begin() + first, count, std::back_inserter(made));
      if (it.opcode() != Opcode::kTuple) break;
    }
    return CheckPassed(it, slices);
  }

  absl::Status CheckConstant(const Instruction& it) const {
    for (int64_t leaf = 0; leaf < it.shape().leaf_count(); ++leaf) {
      const Slice slice = plan_.slice(it, leaf);
      const Allocation& home = plan_.allocations()[slice.allocation];
      if (slice.size > 0 && (home.constant != &it || home.index != leaf)) {
        return Fault(it, "it is not in its allocation");
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunControlFlow(const Instruction& it) {
    for (size_t index = 0; index < it.callees().size(); ++index) {
      const Computation& callee = *it.callee(static_cast<int64_t>(index));
      const size_t first = it.opcode() == Opcode::kConditional ? index + 1 : 0;
      CHORUS_RETURN_IF_ERROR(Follow(callee));
      for (const Instruction* parameter : callee.parameters()) {
        const Instruction& argument = *it.operands()[first + parameter->parameter_number()];
        CHORUS_RETURN_IF_ERROR(CheckPassed(*parameter, plan_.slices(argument)));
      }
      if (it.opcode() == Opcode::kWhile && index == 0) {
        CHORUS_RETURN_IF_ERROR(Read(it, *callee.parameter(0)));
        CHORUS_RETURN_IF_ERROR(CheckPassed(it, plan_.slices(*it.operand(0))));
      } else {
        CHORUS_RETURN_IF_ERROR(CheckPassed(it, plan_.slices(*callee.root())));
      }
    }
    return absl::OkStatus();
  }

  absl::Status RunStep(const Instruction& it) {
    ++clock_;
    const std::span<const Slice> results = plan_.slices(it);
    for (const Slice& result : results) CHORUS_RETURN_IF_ERROR(Write(it, result));
    CHORUS_RETURN_IF_ERROR(CheckBounds(it, plan_.scratch(it), options_.scratch_bytes(it)));
    CHORUS_RETURN_IF_ERROR(Write(it, plan_.scratch(it)));
    const std::vector<LeafAlias> in_place = InPlaceResults(it);
    for (const LeafAlias& pair : in_place) {
      if (SameStart(results[pair.result_leaf],
                    plan_.slice(*it.operand(pair.operand), pair.operand_leaf)))
        continue;
      return Fault(it, "it is not in the memory that it updates");
    }
    for (int64_t operand = 0; operand < it.operand_count(); ++operand) {
      const std::span<const Slice> slices = plan_.slices(*it.operand(operand));
      for (int64_t leaf = 0; leaf < std::ssize(slices); ++leaf) {
        const Slice& slice = slices[leaf];
        if (slice.size == 0 || logs_[slice.allocation].Latest(slice).time != clock_) continue;
        const auto result = std::ranges::find_if(
            results, [&](const Slice& each) { return each.size > 0 && SameStart(each, slice); });
        const LeafAlias pair = {result - results.begin(), operand, leaf};
        if (std::ranges::count(in_place, pair) > 0) continue;
        if (result == results.end() || *result != slice || !options_.may_share(it, pair)) {
          return Fault(it, "it writes over operand ", operand, " while it reads it");
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Execute(const Instruction& it) {
    for (const auto* edges : {&it.operands(), &it.control_predecessors()}) {
      for (const Instruction* before : *edges) {
        if (!ran_[before->id()]) return Fault(it, "it runs before '", before->name(), "'");
      }
    }
    if (ran_[it.id()]) return Fault(it, "it has two callers");
    ran_[it.id()] = true;
    const std::vector<Shape> leaves = it.shape().Leaves();

    for (int64_t leaf = 0; leaf < std::ssize(leaves); ++leaf) {
      const bool sized = leaves[leaf].is_array() && (!IsFree(it) || it.operand_count() == 0);
      CHORUS_RETURN_IF_ERROR(
          CheckBounds(it, plan_.slice(it, leaf), sized ? options_.size(leaves[leaf]) : 0));
    }
    if (it.opcode() == Opcode::kParameter) return absl::OkStatus();
    made_[it.id()].assign(leaves.size(), 0);
    if (it.opcode() == Opcode::kConstant) return CheckConstant(it);
    if (IsFree(it)) return Rename(it);

    for (const Instruction* operand : it.operands()) CHORUS_RETURN_IF_ERROR(Read(it, *operand));
    CHORUS_RETURN_IF_ERROR(IsControlFlow(it.opcode()) ? RunControlFlow(it) : RunStep(it));
    made_[it.id()].assign(leaves.size(), clock_);
    for (const Slice& dead : plan_.dead_after(it)) {
      ++clock_;
      CHORUS_RETURN_IF_ERROR(Write(it, dead));
    }
    return absl::OkStatus();
  }

  absl::Status Follow(const Computation& computation) {
    for (const Instruction* parameter : computation.parameters()) {
      made_[parameter->id()].assign(parameter->shape().leaf_count(), clock_);
    }
    for (const Instruction* it : computation.instructions()) CHORUS_RETURN_IF_ERROR(Execute(*it));
    return Read(*computation.root(), *computation.root());
  }

  const Plan& plan_;
  const Options options_;
  std::vector<WriteLog> logs_;  // By allocation.
  // By instruction id.
  std::vector<std::vector<int64_t>> made_;
  std::vector<bool> ran_;
  std::map<const Instruction*, std::vector<int64_t>> first_leaves_;
  int64_t clock_ = 0;
};

}  // namespace

absl::Status VerifyPlan(const Plan& plan, const Options& options) {
  return PlanVerifier(plan, options).Run();
}

}  // namespace chorus::plan
