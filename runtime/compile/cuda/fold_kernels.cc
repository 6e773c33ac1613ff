// Reductions, products and scans in which several threads share one result.

#include <algorithm>
#include <bit>
#include <numeric>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/fold_algebra.h"
#include "chorus/runtime/compile/ir/prefixes.h"
#include "chorus/runtime/compile/ir/sums.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;
using enum hlo::Opcode;

// A thread should have at least this many terms before more threads, or more blocks, share them.
constexpr int64_t kTermsPerThread = 8;
constexpr int64_t kTermsBeforeSplit = 32;
// This many neighbours of a 16-bit type make one access.
constexpr int64_t kWidestRun = 8;

int64_t FloorPowerOfTwo(int64_t n) { return std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)); }

template <class Function>
Values Map(Values values, Function function) {
  std::ranges::transform(values, values.begin(), function);
  return values;
}

Values InitialOf(const FoldAlgebra& algebra, Emitter& emitter, Builder& builder) {
  return algebra.Initial(builder,
                         [&](const Instruction& scalar) { return emitter.Evaluate(scalar, {}); });
}

/// Combines the partial results of several results at once, which follow each other.
Values CombineEach(const FoldAlgebra& algebra, const Values& earlier, const Values& later) {
  if (earlier.size() == algebra.arity()) return algebra.Combine(earlier, later);
  Values both;
  for (size_t i = 0; i < earlier.size(); ++i)
    both.push_back(algebra.Combine({earlier[i]}, {later[i]})[0]);
  return both;
}

/// `partial` with what step `inner` of the fold's loops adds to the result at `index`.
Values AccumulateStep(const Instruction& fold, const FoldAlgebra& algebra, Emitter& emitter,
                      const Index& index, const Index& inner, const Values& partial) {
  Addressing& addressing = emitter.addressing();
  Values term;
  Value exists;
  for (int i = 0; i < algebra.term_size(); ++i) {
    const auto element = addressing.Guard(MapOperand(addressing.atoms(), fold, i, index, inner),
                                          fold.operand(i)->shape().dims(), {});
    if (!element) return partial;
    term.push_back(algebra.Widen(emitter.Evaluate(*fold.operand(i), element->place), i));
    exists = Both(exists, element->exists);
  }
  Values next = algebra.Accumulate(partial, term);
  if (exists) next[0] = Select(exists, next[0], partial[0]);  // Only a convolution has gaps.
  return next;
}

/// How the terms of each result are shared. Every thread gets at least one.
struct Teams {
  /// In groups of `abreast` neighbours, which a thread takes together.
  int64_t results = 1;
  int64_t abreast = 1;
  /// In steps of `width` neighbours.
  int64_t steps = 1;
  int64_t width = 1;
  /// Threads of one block per result, a power of two.
  int64_t size = 1;
  /// Whether they are neighbours, as suits terms that are. If not, neighbours have other results.
  bool adjacent = true;
  /// Blocks per result. With more than one, a second kernel combines their partial results.
  int64_t splits = 1;
};

Teams AdjacentTeams(int64_t results, int64_t steps) {
  Teams teams = {.results = results, .steps = steps};
  teams.size = std::min<int64_t>(FloorPowerOfTwo(steps), kWarpSize);
  while (teams.size < kBlockThreads && results * teams.size < kEnoughThreads &&
         steps / teams.size >= kTermsPerThread) {
    teams.size *= 2;
  }
  return teams;
}

Teams PlanTeams(const Instruction& fold) {
  const int64_t terms = Product(FoldSizes(fold));
  const int64_t results = Product(ResultDims(fold));
  Teams teams = {.results = results, .steps = terms, .adjacent = false};
  if (terms < kTermsPerThread || results == 0) return teams;
  const bool neighbours = FoldsNeighbours(fold);
  if (!neighbours && fold.opcode() != kConvolution && fold.shape().is_array() &&
      fold.shape().rank() > 0 && results >= kWidestRun * kWarpSize &&
      results * terms >= kEnoughThreads) {
    teams.abreast = std::gcd(fold.shape().dim(LastLongDim(fold.shape())), kWidestRun);
    teams.results /= teams.abreast;
  }
  if (neighbours) {
    const int64_t width = terms >= kWidestRun * kWarpSize ? std::gcd(terms, kWidestRun) : 1;
    teams = AdjacentTeams(results, terms / width);
    teams.width = width;
  } else if (teams.results < kEnoughThreads) {
    const int64_t side_by_side =
        std::min<int64_t>(std::bit_ceil<uint64_t>(teams.results), kWarpSize);
    teams.size = std::min(kBlockThreads / side_by_side, FloorPowerOfTwo(terms / kTermsPerThread));
  }
  while (teams.results * teams.size * teams.splits < kEnoughThreads &&
         teams.steps / (teams.size * teams.splits) >= kTermsBeforeSplit) {
    teams.splits *= 2;
  }
  return teams;
}

/// A thread's place in a kernel of teams. Threads beyond the last result repeat its work, since
/// shuffles and barriers need them, and write nothing.
class TeamMember {
 public:
  /// Gives a partial result with the term at `position` added.
  using Accumulator = absl::FunctionRef<Values(const Affine& position, const Values& partial)>;

  static int64_t Blocks(const Teams& teams) { return BlocksPerSplit(teams) * teams.splits; }

  TeamMember(Builder& builder, Addressing& addressing, const Teams& teams)
      : builder_(builder), addressing_(addressing), teams_(teams), thread_(ThreadInBlock(builder)) {
    const int64_t per_block = kBlockThreads / teams.size;
    stride_ = teams.adjacent ? 1 : per_block;
    rank_ = UnsignedRemainder(UnsignedDivide(thread_, stride_), teams.size);
    const Value block = BlockInGrid(builder);
    split_ = UnsignedRemainder(block, teams.splits);
    const Value result = UnsignedDivide(block, teams.splits) * per_block +
                         (teams.adjacent ? UnsignedDivide(thread_, teams.size)
                                         : UnsignedRemainder(thread_, per_block));
    writes_ = Equal(rank_, 0) & (result < teams.results);
    result_ = addressing.Bind(Min(result, teams.results - 1), 0, teams.results - 1);
  }

  const Affine& result() const { return result_; }
  Value split() const { return split_; }

  /// Combines the team's terms, and has its first thread run `write` on the total.
  void Fold(const FoldAlgebra& algebra, const Values& neutral, Accumulator accumulate,
            absl::FunctionRef<void(const Values&)> write) {
    Values total = OwnTerms(algebra, neutral, accumulate);
    const int64_t span = stride_ * teams_.size;
    int64_t distance = stride_;
    for (; distance < std::min<int64_t>(span, kWarpSize); distance *= 2) {
      total =
          CombineEach(algebra, total, Map(total, [&](Value x) { return ShuffleXor(x, distance); }));
    }
    Values shared;
    if (distance < span) {
      for (const Value& value : total) {
        shared.push_back(SharedMemory(builder_, kBlockThreads * kMaxWordBytes));
        StoreWord(shared.back(), thread_, value);
      }
      Barrier(builder_);
    }
    builder_.If(writes_, [&] {
      for (int64_t offset = distance; offset < span; offset += distance) {
        Values other;
        for (size_t i = 0; i < total.size(); ++i) {
          other.push_back(LoadWord(shared[i], thread_ + offset, total[i].type));
        }
        total = CombineEach(algebra, total, other);
      }
      write(total);
    });
  }

 private:
  static int64_t BlocksPerSplit(const Teams& teams) {
    return CeilDivide(teams.results * teams.size, kBlockThreads);
  }

  Values OwnTerms(const FoldAlgebra& algebra, const Values& neutral, Accumulator accumulate) {
    const int64_t sharers = teams_.size * teams_.splits;
    const Value first = split_ * teams_.size + rank_;
    const Value trips = teams_.steps % sharers == 0
                            ? builder_.Int(kInt64, teams_.steps / sharers)
                            : UnsignedDivide((teams_.steps + sharers - 1) - first, sharers);
    const auto add = [&](Value trip, Values partial) {
      const Affine step = addressing_.Bind(trip * sharers + first, 0, teams_.steps - 1);
      for (int64_t k = 0; k < teams_.width; ++k) {
        partial = accumulate(step * teams_.width + k, partial);
      }
      return partial;
    };
    return SumLoop{CeilDivide(teams_.steps, sharers), teams_.width}.Emit(
        builder_.scope(), builder_.Int(kInt64, 0), trips, neutral, neutral, add,
        [&](const Values& x, const Values& y) { return CombineEach(algebra, x, y); });
  }

  Builder& builder_;
  Addressing& addressing_;
  const Teams teams_;
  const Value thread_;
  int64_t stride_;  // From one thread of a team to the next.
  Value rank_, split_, writes_;
  Affine result_;
};

int64_t PartialBytes(const Teams& teams) {
  return teams.results * teams.abreast * teams.splits * kMaxWordBytes;
}

}  // namespace

bool IsCooperativeFold(const Instruction& fusion) {
  const Instruction& hero = HeroOf(fusion);
  if (!MayReorder(hero)) return false;
  const Teams teams = PlanTeams(hero);
  return teams.size * teams.splits * teams.abreast > 1 && !IsSubByte(fusion.shape().type());
}

int64_t FoldScratchBytes(const Instruction& fusion) {
  const Instruction& fold = HeroOf(fusion);
  const Teams teams = PlanTeams(fold);
  if (teams.splits == 1) return 0;
  return fold.shape().leaf_count() * KernelWriter::ScratchPart(PartialBytes(teams));
}

void WriteCooperativeFold(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Instruction& fold = HeroOf(writer.instruction());
  const FoldAlgebra algebra(fold);
  const Teams teams = PlanTeams(fold);
  const int64_t results = teams.results * teams.abreast;
  const auto write_result = [&](const Parameters& p, Emitter& emitter, const Affine& result,
                                const Values& partial) {
    const Values total = algebra.Combine(InitialOf(algebra, emitter, p.builder), partial);
    const std::vector<Shape> leaves = root.shape().Leaves();
    for (size_t i = 0; i < leaves.size(); ++i) {
      const ElementType type = leaves[i].type();
      emitter.addressing().StoreElement(
          p.writes[i], Shape(type, {results}), {{result}},
          algebra.Narrow(total, &root == &fold ? i : root.tuple_index()));
    }
  };
  Slices partials;
  while (teams.splits > 1 && partials.size() < algebra.arity()) {
    partials.push_back(writer.TakeScratch(PartialBytes(teams)));
    const int word_bytes = algebra.register_type(partials.size() - 1).bits == 64 ? 8 : 4;
    writer.CountTraffic(2 * results * teams.splits * word_bytes);
  }

  const auto first_kernel = [&](const Parameters& p) {
    Emitter emitter(p.builder, p.reads);
    Addressing& addressing = emitter.addressing();
    TeamMember member(p.builder, addressing, teams);
    const auto result = [&](int64_t k) { return member.result() * teams.abreast + k; };
    const auto part = [&](const Values& all, int64_t k) {
      return Values(all.begin() + k * algebra.arity(), all.begin() + (k + 1) * algebra.arity());
    };
    const auto for_each_result = [&](absl::FunctionRef<Values(int64_t k)> compute) {
      Values all;
      for (int64_t k = 0; k < teams.abreast; ++k) std::ranges::copy(compute(k), back_inserter(all));
      return all;
    };
    const auto accumulate = [&](const Affine& position, const Values& partial) {
      return for_each_result([&](int64_t k) {
        AtomPool& atoms = addressing.atoms();
        return AccumulateStep(fold, algebra, emitter,
                              atoms.Delinearize(result(k), ResultDims(fold)),
                              atoms.Delinearize(position, FoldSizes(fold)), part(partial, k));
      });
    };
    const Values neutral = for_each_result(
        [&](int64_t) { return algebra.Neutral(InitialOf(algebra, emitter, p.builder)); });
    member.Fold(algebra, neutral, accumulate, [&](const Values& totals) {
      for (int64_t k = 0; k < teams.abreast; ++k) {
        const Values total = part(totals, k);
        if (partials.empty()) write_result(p, emitter, result(k), total);
        for (size_t i = 0; i < partials.size(); ++i) {
          StoreWord(p.writes[i], addressing.ValueOf(result(k) * teams.splits) + member.split(),
                    total[i]);
        }
      }
    });
  };
  writer.AddBlocks(TeamMember::Blocks(teams),
                   {writer.operands(), partials.empty() ? writer.results() : partials},
                   first_kernel);
  if (partials.empty()) return;

  const Teams finishers = AdjacentTeams(results, teams.splits);
  Slices reads = writer.operands();
  reads.insert(reads.end(), partials.begin(), partials.end());
  writer.AddBlocks(
      TeamMember::Blocks(finishers), {reads, writer.results()}, [&](const Parameters& p) {
        Emitter emitter(p.builder, p.reads);
        TeamMember member(p.builder, emitter.addressing(), finishers);
        const auto accumulate = [&](const Affine& split, const Values& others) {
          const Value slot = emitter.addressing().ValueOf(member.result() * teams.splits + split);
          Values partial;
          for (size_t i = 0; i < algebra.arity(); ++i) {
            partial.push_back(
                LoadWord(p.reads[writer.operands().size() + i], slot, algebra.register_type(i)));
          }
          return algebra.Combine(others, partial);
        };
        member.Fold(algebra, algebra.Neutral(InitialOf(algebra, emitter, p.builder)), accumulate,
                    [&](const Values& total) { write_result(p, emitter, member.result(), total); });
      });
}

// A warp takes a row 32 elements at a time, unless a thread per row coalesces and fills the GPU, or
// the reducer might not be associative.
void WriteScan(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape& shape = root.shape();
  const Scan scan = *MatchScan(root);
  const int64_t length = shape.dim(scan.dim);
  const int64_t rows = shape.element_count() / length;
  hlo::Dims row_dims = shape.dims();
  row_dims[scan.dim] = 1;
  const bool by_warp = length >= kWarpSize && SimpleReducer(*root.callee()) &&
                       (scan.dim == shape.rank() - 1 || rows < kEnoughThreads / kWarpSize);
  const int64_t lanes = by_warp ? kWarpSize : 1;

  writer.AddItems(
      rows * lanes, {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Builder& b = p.builder;
        Emitter emitter(b, p.reads);
        Addressing& addressing = emitter.addressing();
        const Value lane = UnsignedRemainder(item, lanes);
        Index index = addressing.atoms().Delinearize(
            addressing.Bind(UnsignedDivide(item, lanes), 0, rows - 1), row_dims);
        const Prefixes prefixes(root, emitter.Evaluate(*root.operand(1), {}));
        b.Loop(b.scope(), b.Int(kInt64, 0), b.Int(kInt64, CeilDivide(length, lanes)),
               prefixes.Start(1), [&](Value trip, const Values& state) {
                 const Value position = trip * lanes + lane;
                 const Affine clamped = addressing.Bind(Min(position, length - 1), 0, length - 1);
                 index[scan.dim] = scan.reversed ? Affine(length - 1) - clamped : clamped;
                 Value stretch = emitter.Evaluate(*root.operand(0), {index});
                 for (int distance = 1; distance < lanes; distance *= 2) {
                   const Value longer = prefixes.Join(ShuffleUp(stretch, distance), stretch);
                   stretch = Select(lane >= distance, longer, stretch);
                 }
                 const Values next = prefixes.Extend(state, stretch, Equal(trip, 0));
                 b.If(position < length, [&] {
                   addressing.StoreElement(p.writes[0], shape, {index}, prefixes.Result(next));
                 });
                 if (!by_warp) return next;
                 return Map(next, [](Value x) { return ShuffleFrom(x, kWarpSize - 1); });
               });
      });
}

}  // namespace chorus::compile
