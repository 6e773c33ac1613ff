// A team of threads takes a row through all the reductions of a fusion and on to its outputs, so a
// softmax or a norm reads its input once. A short row stays in registers meanwhile. For a long one,
// each pass computes what it needs again, from the cache.

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/cuda/rows.h"
#include "chorus/runtime/compile/index/access.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/fold_algebra.h"
#include "chorus/runtime/compile/ir/sums.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;
using Reductions = std::vector<const Instruction*>;

// Elements of a row for each thread: what a team aims at, and the most that stay in registers.
constexpr int64_t kFewElements = 8, kManyElements = 24, kMaxHeldElements = 32;
constexpr int64_t kMaxUnrolledInstructions = 3000;

/// It follows from the rows alone, so a sum has the same bits in whichever kernel computes it.
struct Team {
  explicit Team(const RowLayout& rows)
      : width(std::gcd(rows.length, kFewElements)), steps(rows.length / width) {
    while (
        size < std::min(steps, kBlockThreads) &&
        (size < kWarpSize ||
         trips() * width > (rows.count * size < kEnoughThreads ? kFewElements : kManyElements))) {
      size *= 2;
    }
  }

  int64_t trips() const { return CeilDivide(steps, size); }

  /// A row has `steps` runs of `width` neighbours, which the `size` threads take in turns.
  const int64_t width, steps;
  int64_t size = 1;
};

/// Those of one pass need only the results of earlier passes.
std::map<int, Reductions> PassesOf(const hlo::Computation& fused) {
  std::map<int, Reductions> passes;
  std::unordered_map<const Instruction*, int> needed;
  for (const Instruction* member : fused.PostOrder()) {
    int count = 0;
    for (const Instruction* operand : member->operands()) count = std::max(count, needed[operand]);
    if (member->opcode() == hlo::Opcode::kReduce) passes[count++].push_back(member);
    needed[member] = count;
  }
  return passes;
}

class RowEmitter {
 public:
  RowEmitter(const hlo::Computation& fused, const RowLayout& rows, const Parameters& p)
      : outputs_(Outputs(fused)),
        rows_(rows),
        team_(rows),
        p_(p),
        b_(p.builder),
        emitter_(b_, p.reads),
        addressing_(emitter_.addressing()),
        thread_(ThreadInBlock(b_)),
        rank_(UnsignedRemainder(thread_, team_.size)) {
    const int64_t held = team_.trips() * team_.width;
    unrolled_ =
        team_.trips() == 1 ||
        (held <= kMaxHeldElements && held * fused.instruction_count() <= kMaxUnrolledInstructions);
    // Teams beyond the last row repeat its work, since barriers need them, and write nothing.
    const Value row =
        BlockInGrid(b_) * (kBlockThreads / team_.size) + UnsignedDivide(thread_, team_.size);
    has_row_ = row < rows.count;
    row_ = addressing_.Bind(Min(row, rows.count - 1), 0, rows.count - 1);
  }

  void Reduce(const Reductions& reductions) {
    std::vector<FoldAlgebra> algebras;
    Values initial, neutral;
    for (const Instruction* reduce : reductions) {
      const FoldAlgebra& algebra = algebras.emplace_back(*reduce);
      initial.push_back(algebra.Initial(
          b_, [&](const Instruction& scalar) { return emitter_.Evaluate(scalar, {}); })[0]);
      neutral.push_back(algebra.Neutral({initial.back()})[0]);
    }
    const auto combine = [&](Values x, const Values& y) {
      for (size_t i = 0; i < x.size(); ++i) x[i] = algebras[i].Combine({x[i]}, {y[i]})[0];
      return x;
    };
    const auto add_run = [&](const Affine& first, Values partial) {
      for (int64_t k = 0; k < team_.width; ++k) {
        Values terms;
        for (size_t i = 0; i < reductions.size(); ++i)
          terms.push_back(
              algebras[i].Widen(emitter_.EvaluateAt(*reductions[i]->operand(0), first + k), 0));
        partial = combine(partial, terms);
      }
      return partial;
    };

    Values total = neutral;
    if (unrolled_) {
      ForEachHeldRun([&](const Affine& first, Value exists) {
        const Values next = add_run(first, total);
        for (size_t i = 0; i < total.size(); ++i) total[i] = Select(exists, next[i], total[i]);
      });
    } else {
      total = SumLoop{team_.trips(), team_.width}.Emit(
          b_.scope(), b_.Int(kInt64, 0), OwnTrips(), neutral, neutral,
          [&](Value trip, const Values& partial) { return add_run(RunAt(Step(trip)), partial); },
          combine);
    }
    total = combine(initial, AcrossTeam(total, combine));
    for (size_t i = 0; i < total.size(); ++i)
      emitter_.Substitute(*reductions[i], algebras[i].Narrow({total[i]}, 0));
  }

  void WriteOutputs() {
    Write(rows_.count, row_, 1, has_row_ & Equal(rank_, 0));
    if (unrolled_) {
      return ForEachHeldRun([&](const Affine& first, Value exists) {
        Write(rows_.elements(), first, team_.width, has_row_ & exists);
      });
    }
    b_.For(b_.Int(kInt64, 0), OwnTrips(),
           [&](Value trip) { Write(rows_.elements(), RunAt(Step(trip)), team_.width, has_row_); });
  }

 private:
  Value Step(Value trip) const { return trip * team_.size + rank_; }
  Value OwnTrips() const {
    return UnsignedDivide((team_.steps + team_.size - 1) - rank_, team_.size);
  }
  /// The position in the arrays at which that run of this team's row begins.
  Affine RunAt(Value step) {
    return row_ * rows_.length + addressing_.Bind(step, 0, team_.steps - 1) * team_.width;
  }

  // A thread that has no run in the last trip takes the row's last, for which `exists` is false.
  void ForEachHeldRun(absl::FunctionRef<void(const Affine& first, Value exists)> visit) {
    for (int64_t trip = 0; trip < team_.trips(); ++trip) {
      const Value step = Step(b_.Int(kInt64, trip));
      if ((trip + 1) * team_.size <= team_.steps) {
        visit(RunAt(step), b_.Int(kBool, 1));
      } else {
        visit(RunAt(Min(step, team_.steps - 1)), step < team_.steps);
      }
    }
  }

  // The reducers commute, so every thread of the team ends with the same bits.
  Values AcrossTeam(Values total, absl::FunctionRef<Values(Values, const Values&)> combine) {
    for (int distance = 1; distance < std::min<int64_t>(team_.size, kWarpSize); distance *= 2) {
      Values other;
      for (const Value& value : total) other.push_back(ShuffleXor(value, distance));
      total = combine(total, other);
    }
    if (team_.size <= kWarpSize) return total;
    Values shared;
    for (size_t i = 0; i < total.size(); ++i)
      shared.push_back(SharedMemory(b_, kBlockThreads / kWarpSize * kMaxWordBytes));
    b_.If(Equal(UnsignedRemainder(thread_, kWarpSize), 0), [&] {
      for (size_t i = 0; i < total.size(); ++i)
        StoreWord(shared[i], UnsignedDivide(thread_, kWarpSize), total[i]);
    });
    Barrier(b_);
    const Value first_warp = UnsignedDivide(thread_ - rank_, kWarpSize);
    for (int64_t warp = 0; warp < team_.size / kWarpSize; ++warp) {
      Values other;
      for (size_t i = 0; i < total.size(); ++i)
        other.push_back(LoadWord(shared[i], first_warp + warp, total[i].type));
      total = warp == 0 ? other : combine(total, other);
    }
    return total;
  }

  // Stores `width` elements of each output that has `count`. All loads come before the stores.
  void Write(int64_t count, const Affine& first, int64_t width, Value condition) {
    std::vector<Values> values(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      for (int64_t k = 0; k < width && outputs_[i]->shape().element_count() == count; ++k)
        values[i].push_back(emitter_.EvaluateAt(*outputs_[i], first + k));
    }
    b_.If(condition, [&] {
      for (size_t i = 0; i < outputs_.size(); ++i) {
        const Shape flat(outputs_[i]->shape().type(), {count});
        for (int64_t k = 0; const Value& value : values[i])
          addressing_.StoreElement(p_.writes[i], flat, {{first + k++}}, value);
      }
    });
  }

  const std::vector<const Instruction*> outputs_;
  const RowLayout rows_;
  const Team team_;
  const Parameters& p_;
  Builder& b_;
  Emitter emitter_;
  Addressing& addressing_;
  const Value thread_, rank_;
  bool unrolled_;
  Value has_row_;
  Affine row_;
};

}  // namespace

void WriteRows(KernelWriter& writer) {
  const hlo::Computation& fused = *writer.instruction().callee();
  const RowLayout rows = RowsOf(fused);
  writer.AddBlocks(CeilDivide(rows.count * Team(rows).size, kBlockThreads),
                   {writer.operands(), writer.results()}, [&](const Parameters& p) {
                     RowEmitter emitter(fused, rows, p);
                     for (const auto& [number, pass] : PassesOf(fused)) emitter.Reduce(pass);
                     emitter.WriteOutputs();
                   });
}

}  // namespace chorus::compile
