#include <algorithm>
#include <limits>
#include <optional>

#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;

constexpr int64_t kUnroll = 4;
constexpr int kMaxUnrolledInstructions = 100;
constexpr int64_t kTileSide = 16;
static_assert(kTileSide * kTileSide == kBlockThreads);

// Four neighbours per thread make 16-byte accesses, which pays once there are threads to spare.
int64_t ElementsPerThread(const Instruction& fusion, const Shape& shape) {
  const std::vector<Instruction*> body = fusion.callee()->instructions();
  const bool pays = shape.element_count() % kUnroll == 0 &&
                    shape.element_count() >= kEnoughThreads &&
                    std::ssize(body) <= kMaxUnrolledInstructions &&
                    std::ranges::none_of(body, [](const Instruction* i) { return IsFold(*i); });
  return pays ? kUnroll : 1;
}

/// Computes the `width` elements of `source` that are `item`'s, and stores each where `target`
/// says. All loads come before the stores, so the result may share an operand's memory.
void Transfer(Emitter& emitter, const Instruction& source, Value item, int64_t width, Value result,
              const Shape& shape, absl::FunctionRef<Index(Index)> target) {
  Addressing& addressing = emitter.addressing();
  const Affine first = addressing.Bind(item, 0, source.shape().element_count() / width - 1) * width;
  std::vector<std::pair<Index, Value>> elements;
  for (int64_t k = 0; k < width; ++k) {
    const Index index = addressing.atoms().Delinearize(first + k, source.shape().dims());
    elements.emplace_back(target(index), emitter.Evaluate(source, {index}));
  }
  for (const auto& [index, value] : elements)
    addressing.StoreElement(result, shape, {index}, value);
}

void WritePackedLoop(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const int64_t bytes = root.shape().device_bytes();
  writer.AddItems(bytes, {writer.operands(), writer.results()},
                  [&](const Parameters& p, Value item) {
                    Emitter emitter(p.builder, p.reads);
                    const Place place = {{emitter.addressing().Bind(item, 0, bytes - 1)}};
                    Store(Advance(p.writes[0], kInt8, item), emitter.PackedBytes(root, place));
                  });
}

/// If a large fusion reads through a transpose, the result's dimension along which that reads
/// neighbours, unless it also writes neighbours along it.
std::optional<int> TransposedDim(const Instruction& fusion) {
  const Shape& shape = fusion.shape();
  if (shape.element_count() < kEnoughThreads) return std::nullopt;
  for (const Instruction* member : fusion.callee()->instructions()) {
    if (member->opcode() != hlo::Opcode::kTranspose || member->shape().dims() != shape.dims())
      continue;
    const hlo::Dims& order = member->dimensions();
    const int read =
        std::ranges::find(order, LastLongDim(member->operand(0)->shape())) - order.begin();
    const int written = LastLongDim(shape);
    if (read != written && std::min(shape.dim(read), shape.dim(written)) >= kTileSide / 2)
      return read;
  }
  return std::nullopt;
}

// Each block takes a square tile, so that it uses whole sectors of memory on both sides. The cache
// does what a tile in shared memory would.
void WriteTiledLoop(KernelWriter& writer, int read_dim) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape& shape = root.shape();
  const int tiled[] = {LastLongDim(shape), read_dim};
  hlo::Dims tiles = shape.dims();
  for (const int d : tiled) tiles[d] = CeilDivide(tiles[d], kTileSide);
  const int64_t count = Product(tiles) * kBlockThreads;
  writer.AddItems(
      count, {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Emitter emitter(p.builder, p.reads);
        Addressing& addressing = emitter.addressing();
        hlo::Dims sizes = tiles;
        sizes.insert(sizes.end(), 2, kTileSide);
        Index index = addressing.atoms().Delinearize(addressing.Bind(item, 0, count - 1), sizes);
        Value inside;
        for (const int d : tiled) {
          index[d] = index[d] * kTileSide + index.back();
          index.pop_back();
          inside = Both(inside, addressing.ValueOf(index[d]) < shape.dim(d));
        }
        p.builder.If(inside, [&] {
          for (const int d : tiled) {
            index[d] =
                addressing.Bind(p.builder.Pin(addressing.ValueOf(index[d])), 0, shape.dim(d) - 1);
          }
          addressing.StoreElement(p.writes[0], shape, {index}, emitter.Evaluate(root, {index}));
        });
      });
}

// For a fold of several arrays at once.
void WriteTupleLoop(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const std::vector<Shape>& arrays = root.shape().elements();
  const int64_t count = arrays[0].element_count();
  writer.AddItems(
      count, {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Emitter emitter(p.builder, p.reads);
        Addressing& addressing = emitter.addressing();
        const Place place = {
            addressing.atoms().Delinearize(addressing.Bind(item, 0, count - 1), arrays[0].dims())};
        const Values values = emitter.EvaluateAll(root, place);
        for (size_t i = 0; i < arrays.size(); ++i)
          addressing.StoreElement(p.writes[i], arrays[i], place, values[i]);
      });
}

}  // namespace

const Instruction& HeroOf(const Instruction& fusion) {
  const Instruction& root = *fusion.callee()->root();
  return root.opcode() == hlo::Opcode::kGetTupleElement ? *root.operand(0) : root;
}

void WriteLoop(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape& shape = root.shape();
  if (shape.is_tuple()) return WriteTupleLoop(writer);
  if (IsSubByte(shape.type())) return WritePackedLoop(writer);
  if (const auto dim = TransposedDim(writer.instruction())) return WriteTiledLoop(writer, *dim);
  const int64_t width = ElementsPerThread(writer.instruction(), shape);
  writer.AddItems(shape.element_count() / width, {writer.operands(), writer.results()},
                  [&](const Parameters& p, Value item) {
                    Emitter emitter(p.builder, p.reads);
                    Transfer(emitter, root, item, width, p.writes[0], shape,
                             [](Index index) { return index; });
                  });
}

void WriteUpdateInPlace(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Instruction& update = *root.operand(1);
  const int64_t width = ElementsPerThread(writer.instruction(), update.shape());
  writer.AddItems(update.shape().element_count() / width, {writer.operands(), writer.results()},
                  [&](const Parameters& p, Value item) {
                    Emitter emitter(p.builder, p.reads);
                    const Index starts = emitter.Starts(root);
                    Transfer(emitter, update, item, width, p.writes[0], root.shape(),
                             [&](Index index) {
                               for (size_t d = 0; d < index.size(); ++d)
                                 index[d] = index[d] + starts[d];
                               return index;
                             });
                  });
}

void WriteRepair(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape& shape = root.shape();
  const Shape flat(shape.type(), {shape.element_count()});
  writer.AddItems(
      flat.dim(0), {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Emitter emitter(p.builder, p.reads);
        const Place place = {{emitter.addressing().Bind(item, 0, flat.dim(0) - 1)}};
        const Value old = emitter.addressing().LoadElement(p.writes[0], flat, place, true);
        p.builder.If(~(Abs(old) < std::numeric_limits<double>::infinity()), [&] {
          Emitter again(p.builder, p.reads);
          Transfer(again, root, p.builder.Pin(item), 1, p.writes[0], shape, std::identity());
        });
      });
}

// Each operand has a range of the threads, so only the warps at the seams diverge.
void WriteConcatenation(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const int64_t dim = root.dimensions()[0];
  writer.AddItems(root.shape().element_count(), {writer.operands(), writer.results()},
                  [&](const Parameters& p, Value item) {
                    Emitter emitter(p.builder, p.reads);
                    int64_t first_item = 0;
                    int64_t start = 0;
                    for (const Instruction* piece : root.operands()) {
                      const int64_t count = piece->shape().element_count();
                      if (count == 0) continue;
                      const Value own = item - first_item;
                      p.builder.If(UnsignedLess(own, count), [&] {
                        Transfer(emitter, *piece, p.builder.Pin(own), 1, p.writes[0], root.shape(),
                                 [&](Index index) {
                                   index[dim] = index[dim] + start;
                                   return index;
                                 });
                      });
                      first_item += count;
                      start += piece->shape().dim(dim);
                    }
                  });
}

}  // namespace chorus::compile
