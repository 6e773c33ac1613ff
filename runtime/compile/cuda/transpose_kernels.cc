// Each block takes a tile. It reads the tile along its operand's rows into shared memory, and
// writes it along the result's, so that both sides coalesce.

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/cuda/rows.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using Parameters = KernelWriter::Parameters;

constexpr int64_t kShortestSide = 16, kLongestSide = 64;
// Tiles of this many bytes for each element fit in the 48 KiB that any block may have.
constexpr int kSharedBytesPerElement = 8;

/// The result of a transpose, with the dimensions that stay together taken as one.
struct Turn {
  Dims dims;
  /// The dimension along which the operand has neighbours. The result has them along the last.
  int read = 0;

  int written() const { return static_cast<int>(dims.size()) - 1; }
  bool operator==(const Turn&) const = default;
};

std::optional<Turn> TurnOf(const Instruction& transpose) {
  if (transpose.opcode() != hlo::Opcode::kTranspose) return std::nullopt;
  const Dims& from = transpose.operand(0)->shape().dims();
  Turn turn;
  int64_t previous_stride = 0;
  for (const int64_t d : transpose.dimensions()) {
    if (from[d] == 1) continue;
    const int64_t stride = Product(std::span(from).subspan(d + 1));
    if (previous_stride != stride * from[d]) turn.dims.push_back(1);
    turn.dims.back() *= from[d];
    if (stride == 1) turn.read = turn.written();
    previous_stride = stride;
  }
  const bool pays = turn.read < turn.written() &&
                    std::min(turn.dims[turn.read], turn.dims.back()) >= kShortestSide / 2;
  return pays ? std::optional(turn) : std::nullopt;
}

int WordBytes(const Instruction& array) { return std::max(HostByteWidth(array.shape().type()), 4); }

/// The transposes that go through shared memory. They all turn alike.
std::vector<const Instruction*> StagedTransposes(const Instruction& fusion) {
  const Shape& shape = fusion.shape();
  if (!shape.is_array() || IsSubByte(shape.type()) || shape.element_count() < kEnoughThreads)
    return {};
  std::vector<const Instruction*> staged;
  int bytes = 0;
  for (const Instruction* member : fusion.callee()->instructions()) {
    const std::optional<Turn> turn = TurnOf(*member);
    if (turn && (staged.empty() || turn == TurnOf(*staged[0])) &&
        bytes + WordBytes(*member) <= kSharedBytesPerElement &&
        StaysInRows(*member, {shape.element_count()})) {
      staged.push_back(member);
      bytes += WordBytes(*member);
    }
  }
  return staged;
}

class Tiling {
 public:
  /// An element's row-major position in the result, and its slot in shared memory.
  using Elements = std::vector<std::pair<Affine, Affine>>;

  Tiling(Turn turn, int64_t widest) : turn_(std::move(turn)), sides_(turn_.dims.size(), 1) {
    for (const int d : {turn_.read, turn_.written()}) {
      sides_[d] =
          std::clamp<int64_t>(std::bit_ceil<uint64_t>(turn_.dims[d]), kShortestSide, kLongestSide);
    }
    for (size_t d = 0; d < sides_.size(); ++d)
      tiles_.push_back(CeilDivide(turn_.dims[d], sides_[d]));
    widest_ = std::min(widest, Product(sides_) / kBlockThreads);
  }

  int64_t blocks() const { return Product(tiles_); }
  /// Rows have a spare slot, which spreads a column over the banks.
  int64_t slots() const { return sides_[turn_.read] * (sides_.back() + 1); }

  /// Gives `visit` each run of neighbours along `along` that is this thread's.
  void ForEachRun(const Parameters& p, int along,
                  absl::FunctionRef<void(Emitter&, const Elements&)> visit) const {
    Builder& b = p.builder;
    const int across = along == turn_.read ? turn_.written() : turn_.read;
    const int64_t width = std::gcd(turn_.dims[along], widest_);
    const Dims runs = {sides_[across], sides_[along] / width};
    const Value thread = ThreadInBlock(b), block = BlockInGrid(b);
    b.For(b.Int(kInt64, 0), b.Int(kInt64, Product(runs) / kBlockThreads), [&](Value trip) {
      const auto locate = [&](Addressing& addressing, Value run) {
        AtomPool& atoms = addressing.atoms();
        const Index within = atoms.Delinearize(addressing.Bind(run, 0, Product(runs) - 1), runs);
        Index index = atoms.Delinearize(addressing.Bind(block, 0, blocks() - 1), tiles_);
        index[across] = index[across] * sides_[across] + within[0];
        index[along] = index[along] * runs[1] + within[1];
        return std::pair(index, within);
      };
      const Value run = trip * kBlockThreads + thread;
      Addressing outside(b);
      const Index unchecked = locate(outside, run).first;
      const int64_t limits[] = {turn_.dims[across], turn_.dims[along] / width};
      const Value starts[] = {outside.ValueOf(unchecked[across]),
                              outside.ValueOf(unchecked[along])};
      b.If(UnsignedLess(starts[0], limits[0]) & UnsignedLess(starts[1], limits[1]), [&] {
        Emitter emitter(b, p.reads);
        Addressing& addressing = emitter.addressing();
        auto [index, within] = locate(addressing, run);
        index[across] = addressing.Bind(b.Pin(starts[0]), 0, limits[0] - 1);
        const Affine first = addressing.Bind(b.Pin(starts[1]), 0, limits[1] - 1) * width;
        Elements elements;
        for (int64_t k = 0; k < width; ++k) {
          index[along] = first + k;
          const Affine column = within[1] * width + k;
          elements.emplace_back(addressing.atoms().Linearize(index, turn_.dims),
                                along == turn_.read ? column * (sides_.back() + 1) + within[0]
                                                    : within[0] * (sides_.back() + 1) + column);
        }
        visit(emitter, elements);
      });
    });
  }

 private:
  const Turn turn_;
  Dims sides_, tiles_;
  int64_t widest_;
};

}  // namespace

bool IsTransposing(const Instruction& fusion) { return !StagedTransposes(fusion).empty(); }

void WriteTransposing(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const std::vector<const Instruction*> staged = StagedTransposes(writer.instruction());
  const Turn turn = *TurnOf(*staged[0]);
  const Tiling tiling(turn, VectorWidth(writer.instruction()));

  writer.AddBlocks(
      tiling.blocks(), {writer.operands(), writer.results()}, [&](const Parameters& p) {
        Values tiles;
        for (const Instruction* array : staged)
          tiles.push_back(SharedMemory(p.builder, tiling.slots() * WordBytes(*array)));
        tiling.ForEachRun(p, turn.read, [&](Emitter& emitter, const Tiling::Elements& elements) {
          for (size_t i = 0; i < staged.size(); ++i) {
            Values values;
            for (const auto& [position, slot] : elements)
              values.push_back(emitter.EvaluateAt(*staged[i], position));
            for (size_t k = 0; k < values.size(); ++k)
              StoreWord(tiles[i], emitter.addressing().ValueOf(elements[k].second), values[k]);
          }
        });
        Barrier(p.builder);
        tiling.ForEachRun(
            p, turn.written(), [&](Emitter& emitter, const Tiling::Elements& elements) {
              Values values;
              for (const auto& [position, slot] : elements) {
                for (size_t i = 0; i < staged.size(); ++i) {
                  emitter.Substitute(*staged[i],
                                     LoadWord(tiles[i], emitter.addressing().ValueOf(slot),
                                              RegisterType(staged[i]->shape().type())));
                }
                values.push_back(emitter.EvaluateAt(root, position));
              }
              const Shape flat(root.shape().type(), {root.shape().element_count()});
              for (size_t k = 0; k < values.size(); ++k)
                emitter.addressing().StoreElement(p.writes[0], flat, {{elements[k].first}},
                                                  values[k]);
            });
      });
}

}  // namespace chorus::compile
