// Reductions, products and scans in which several threads share one result.

#include <algorithm>
#include <bit>
#include <optional>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"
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

int64_t FloorPowerOfTwo(int64_t n) { return std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)); }

Values Join(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Values SelectAll(Value condition, Values yes, const Values& no) {
  for (size_t i = 0; i < yes.size(); ++i) yes[i] = Select(condition, yes[i], no[i]);
  return yes;
}

template <class Function>
Values Map(Values values, Function function) {
  std::ranges::transform(values, values.begin(), function);
  return values;
}

/// The arithmetic of a fold, on its partial results.
class Algebra {
 public:
  explicit Algebra(const Instruction& fold)
      : fold_(fold),
        product_(fold.opcode() == kDot || fold.opcode() == kConvolution),
        simple_(product_ ? kAdd : SimpleReducer(*fold.callee())) {
    for (const Shape& leaf : fold.shape().Leaves()) {
      types_.push_back(simple_ ? AccumulatorType(leaf.type()) : leaf.type());
    }
    if (product_ && fold.operand(0)->shape().type() == ElementType::kF64 && IsFloat(types_[0])) {
      types_[0] = ElementType::kF64;
    }
  }

  size_t arity() const { return types_.size(); }
  Type register_type(size_t i) const { return RegisterType(types_[i]); }
  /// If not, Zero() is only a placeholder.
  bool has_identity() const { return simple_.has_value(); }

  Values Zero(Builder& builder) const {
    if (simple_) return {Identity(builder, *simple_, types_[0])};
    Values zeros;
    for (size_t i = 0; i < arity(); ++i) zeros.push_back(builder.Int(register_type(i), 0));
    return zeros;
  }

  Values Combine(const Values& a, const Values& b) const {
    if (simple_) return {Operate(*simple_, types_[0], Join(a, b))};
    return Apply(a[0].builder(), *fold_.callee(), Join(a, b));
  }

  Values Initial(Emitter& emitter, Builder& builder) const {
    if (product_) return Zero(builder);
    Values initial;
    for (size_t i = 0; i < arity(); ++i) initial.push_back(Widen(emitter, arity() + i, {}));
    return initial;
  }

  /// What step `inner` of the fold's loops adds to the result at `index`.
  Values Term(Emitter& emitter, Builder& builder, const Index& index, const Index& inner) const {
    Addressing& addressing = emitter.addressing();
    Values values;
    Value exists;
    for (size_t i = 0; i < (product_ ? 2 : arity()); ++i) {
      const auto element = addressing.Guard(MapOperand(addressing.atoms(), fold_, i, index, inner),
                                            fold_.operand(i)->shape().dims(), {});
      if (!element) return Zero(builder);
      values.push_back(Widen(emitter, i, element->place));
      exists = Both(exists, element->exists);
    }
    if (product_) values = {Operate(kMultiply, types_[0], values)};
    return exists ? SelectAll(exists, values, Zero(builder)) : values;
  }

  Value Widen(Emitter& emitter, size_t operand, const Place& place) const {
    const Instruction& input = *fold_.operand(operand);
    return Convert(emitter.Evaluate(input, place), input.shape().type(), types_[operand % arity()]);
  }

  /// Array `i` of the fold's result, which has the type `type`.
  Value Narrow(const Values& total, size_t i, ElementType type) const {
    return Convert(total[i], types_[i], type);
  }

 private:
  const Instruction& fold_;
  bool product_;
  std::optional<hlo::Opcode> simple_;
  std::vector<ElementType> types_;
};

/// How the terms of each result are shared. Every thread gets at least one.
struct Teams {
  int64_t results = 1;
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

// Whether the terms of one result are neighbours in the largest operand.
bool FoldsNeighbours(const Instruction& fold) {
  if (fold.opcode() == kConvolution) return false;
  const bool second = fold.opcode() == kDot && fold.operand(1)->shape().element_count() >
                                                   fold.operand(0)->shape().element_count();
  const hlo::DotDims& dot = fold.attributes().dot;
  const hlo::Dims& folded = fold.opcode() == kReduce ? fold.dimensions()
                            : second                 ? dot.rhs_contracting
                                                     : dot.lhs_contracting;
  return std::ranges::count(folded, LastLongDim(fold.operand(second ? 1 : 0)->shape())) > 0;
}

Teams PlanTeams(const Instruction& fold) {
  const int64_t results = Product(ResultDims(fold));
  const int64_t terms = Product(FoldSizes(fold));
  Teams teams = {.results = results, .steps = terms, .adjacent = false};
  if (terms < kTermsPerThread || results == 0) return teams;
  if (FoldsNeighbours(fold)) {
    const int64_t width = terms % 4 == 0 && terms >= 4 * kWarpSize ? 4 : 1;
    teams = AdjacentTeams(results, terms / width);
    teams.width = width;
  } else if (results < kEnoughThreads) {
    const int64_t side_by_side = std::min<int64_t>(std::bit_ceil<uint64_t>(results), kWarpSize);
    teams.size = std::min(kBlockThreads / side_by_side, FloorPowerOfTwo(terms / kTermsPerThread));
  }
  while (results * teams.size * teams.splits < kEnoughThreads &&
         teams.steps / (teams.size * teams.splits) >= kTermsBeforeSplit) {
    teams.splits *= 2;
  }
  return teams;
}

/// A thread's place in a kernel of teams. Threads beyond the last result repeat its work, since
/// shuffles and barriers need them, and write nothing.
class TeamMember {
 public:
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
  void Fold(const Algebra& algebra, absl::FunctionRef<Values(const Affine& position)> term,
            absl::FunctionRef<void(const Values&)> write) {
    Values total = OwnTerms(algebra, term);
    const int64_t span = stride_ * teams_.size;
    int64_t distance = stride_;
    for (; distance < std::min<int64_t>(span, kWarpSize); distance *= 2) {
      total = algebra.Combine(total, Map(total, [&](Value x) { return ShuffleXor(x, distance); }));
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
        total = algebra.Combine(total, other);
      }
      write(total);
    });
  }

 private:
  static int64_t BlocksPerSplit(const Teams& teams) {
    return CeilDivide(teams.results * teams.size, kBlockThreads);
  }

  Values OwnTerms(const Algebra& algebra, absl::FunctionRef<Values(const Affine&)> term) {
    const int64_t sharers = teams_.size * teams_.splits;
    const Value first = split_ * teams_.size + rank_;
    const Value trips = teams_.steps % sharers == 0
                            ? builder_.Int(kInt64, teams_.steps / sharers)
                            : UnsignedDivide((teams_.steps + sharers - 1) - first, sharers);
    return builder_.Loop(
        builder_.scope(), builder_.Int(kInt64, 0), trips, algebra.Zero(builder_),
        [&](Value trip, const Values& sum) {
          const Affine step = addressing_.Bind(trip * sharers + first, 0, teams_.steps - 1);
          Values terms = term(step * teams_.width);
          for (int64_t k = 1; k < teams_.width; ++k) {
            terms = algebra.Combine(terms, term(step * teams_.width + k));
          }
          const Values next = algebra.Combine(sum, terms);
          return algebra.has_identity() ? next : SelectAll(Equal(trip, 0), terms, next);
        });
  }

  Builder& builder_;
  Addressing& addressing_;
  const Teams teams_;
  const Value thread_;
  int64_t stride_;  // From one thread of a team to the next.
  Value rank_, split_, writes_;
  Affine result_;
};

int64_t PartialBytes(const Teams& teams) { return teams.results * teams.splits * kMaxWordBytes; }

}  // namespace

bool IsCooperativeFold(const Instruction& fusion) {
  const Instruction& hero = HeroOf(fusion);
  if (hero.opcode() != kReduce && hero.opcode() != kDot && hero.opcode() != kConvolution)
    return false;
  const Teams teams = PlanTeams(hero);
  return teams.size * teams.splits > 1 && !IsSubByte(fusion.shape().type());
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
  const Algebra algebra(fold);
  const Teams teams = PlanTeams(fold);
  const auto write_result = [&](const Parameters& p, Emitter& emitter, const Affine& result,
                                const Values& partial) {
    const Values total = algebra.Combine(algebra.Initial(emitter, p.builder), partial);
    const std::vector<Shape> leaves = root.shape().Leaves();
    for (size_t i = 0; i < leaves.size(); ++i) {
      const ElementType type = leaves[i].type();
      emitter.addressing().StoreElement(
          p.writes[i], Shape(type, {teams.results}), {{result}},
          algebra.Narrow(total, &root == &fold ? i : root.tuple_index(), type));
    }
  };
  Slices partials;
  while (teams.splits > 1 && partials.size() < algebra.arity()) {
    partials.push_back(writer.TakeScratch(PartialBytes(teams)));
  }

  writer.AddBlocks(TeamMember::Blocks(teams),
                   {writer.operands(), partials.empty() ? writer.results() : partials},
                   [&](const Parameters& p) {
                     Emitter emitter(p.builder, p.reads);
                     AtomPool& atoms = emitter.addressing().atoms();
                     TeamMember member(p.builder, emitter.addressing(), teams);
                     const Index index = atoms.Delinearize(member.result(), ResultDims(fold));
                     const auto term = [&](const Affine& position) {
                       return algebra.Term(emitter, p.builder, index,
                                           atoms.Delinearize(position, FoldSizes(fold)));
                     };
                     member.Fold(algebra, term, [&](const Values& total) {
                       if (partials.empty())
                         return write_result(p, emitter, member.result(), total);
                       const Value slot =
                           emitter.addressing().ValueOf(member.result() * teams.splits) +
                           member.split();
                       for (size_t i = 0; i < total.size(); ++i)
                         StoreWord(p.writes[i], slot, total[i]);
                     });
                   });
  if (partials.empty()) return;

  const Teams finishers = AdjacentTeams(teams.results, teams.splits);
  Slices reads = writer.operands();
  reads.insert(reads.end(), partials.begin(), partials.end());
  writer.AddBlocks(
      TeamMember::Blocks(finishers), {reads, writer.results()}, [&](const Parameters& p) {
        Emitter emitter(p.builder, p.reads);
        TeamMember member(p.builder, emitter.addressing(), finishers);
        const auto term = [&](const Affine& split) {
          const Value slot = emitter.addressing().ValueOf(member.result() * teams.splits + split);
          Values partial;
          for (size_t i = 0; i < algebra.arity(); ++i) {
            partial.push_back(
                LoadWord(p.reads[writer.operands().size() + i], slot, algebra.register_type(i)));
          }
          return partial;
        };
        member.Fold(algebra, term,
                    [&](const Values& total) { write_result(p, emitter, member.result(), total); });
      });
}

// A warp takes a row 32 elements at a time, unless a thread per row coalesces and fills the GPU.
void WriteScan(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape& shape = root.shape();
  const Scan scan = *MatchScan(root);
  const Algebra algebra(root);
  const int64_t length = shape.dim(scan.dim);
  const int64_t rows = shape.element_count() / length;
  hlo::Dims row_dims = shape.dims();
  row_dims[scan.dim] = 1;
  const bool by_warp =
      length >= kWarpSize && (scan.dim == shape.rank() - 1 || rows < kEnoughThreads / kWarpSize);
  const int64_t lanes = by_warp ? kWarpSize : 1;

  writer.AddItems(
      rows * lanes, {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Builder& b = p.builder;
        Emitter emitter(b, p.reads);
        Addressing& addressing = emitter.addressing();
        const Value lane = UnsignedRemainder(item, lanes);
        Index index = addressing.atoms().Delinearize(
            addressing.Bind(UnsignedDivide(item, lanes), 0, rows - 1), row_dims);
        b.Loop(b.scope(), b.Int(kInt64, 0), b.Int(kInt64, CeilDivide(length, lanes)),
               algebra.Initial(emitter, b), [&](Value trip, const Values& carry) -> Values {
                 const Value position = trip * lanes + lane;
                 const Affine clamped = addressing.Bind(Min(position, length - 1), 0, length - 1);
                 index[scan.dim] = scan.reversed ? Affine(length - 1) - clamped : clamped;
                 Values prefix = {algebra.Widen(emitter, 0, {index})};
                 for (int distance = 1; distance < lanes; distance *= 2) {
                   const Values longer = algebra.Combine({ShuffleUp(prefix[0], distance)}, prefix);
                   prefix = SelectAll(lane >= distance, longer, prefix);
                 }
                 const Values total = algebra.Combine(carry, prefix);
                 b.If(position < length, [&] {
                   addressing.StoreElement(p.writes[0], shape, {index},
                                           algebra.Narrow(total, 0, shape.type()));
                 });
                 return {by_warp ? ShuffleFrom(total[0], kWarpSize - 1) : total[0]};
               });
      });
}

}  // namespace chorus::compile
