#include <algorithm>
#include <functional>
#include <limits>

#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/index/access.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;
using Range = KernelWriter::Range;
using Sources = std::vector<const Instruction*>;
/// Where in a result the element of a source at an index goes.
using Placer = std::function<Index(Emitter&, Index)>;
using enum hlo::Opcode;

Index InPlace(Emitter&, Index index) { return index; }

/// Computes `width` elements of each source, from position `first` on, and stores them in the
/// fusion's results. All loads come before the stores, so a result may share an operand's memory.
void Transfer(const Instruction& fusion, const Sources& sources, const Parameters& p,
              Emitter& emitter, const Affine& first, int64_t width, const Placer& placer) {
  Addressing& addressing = emitter.addressing();
  std::vector<std::vector<std::pair<Index, Value>>> leaves(p.writes.size());
  for (int64_t k = 0; k < width; ++k) {
    size_t leaf = 0;
    for (const Instruction* source : sources) {
      const Index index = addressing.atoms().Delinearize(first + k, ResultDims(*source));
      for (const Value& value : emitter.EvaluateAll(*source, {index}))
        leaves[leaf++].emplace_back(placer(emitter, index), value);
    }
  }
  const std::vector<Shape> shapes = fusion.shape().Leaves();
  for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    for (const auto& [index, value] : leaves[leaf])
      addressing.StoreElement(p.writes[leaf], shapes[leaf], {index}, value);
  }
}

// Wide accesses pay once there are threads to spare. What is left over gets a thread each.
void AddTransfers(const Instruction& fusion, const Sources& sources, const Placer& placer,
                  std::vector<Range>& ranges) {
  const int64_t count = Product(ResultDims(*sources[0]));
  const bool folds = std::ranges::any_of(fusion.callee()->instructions(),
                                         [](const Instruction* x) { return IsFold(*x); });
  int64_t done = 0;
  for (const int64_t width :
       {count < kEnoughThreads || folds ? 1 : VectorWidth(fusion), int64_t{1}}) {
    const int64_t items = (count - done) / width;
    ranges.push_back({items, [=, &fusion](const Parameters& p, Value item) {
                        Emitter emitter(p.builder, p.reads);
                        const Affine first = emitter.addressing().Bind(item, 0, items - 1) * width;
                        Transfer(fusion, sources, p, emitter, first + done, width, placer);
                      }});
    done += items * width;
  }
}

Range PackedRange(const Instruction& root) {
  const int64_t bytes = root.shape().device_bytes();
  return {bytes, [bytes, &root](const Parameters& p, Value item) {
            Emitter emitter(p.builder, p.reads);
            const Place place = {{emitter.addressing().Bind(item, 0, bytes - 1)}};
            Store(Advance(p.writes[0], kInt8, item), emitter.PackedBytes(root, place));
          }};
}

std::vector<Range> RangesOf(const Instruction& fusion) {
  const Instruction& root = *fusion.callee()->root();
  if (IsSubByte(root.shape().type())) return {PackedRange(root)};
  std::vector<Range> ranges;
  if (root.opcode() == kDynamicUpdateSlice) {
    const auto shift = [&root](Emitter& emitter, Index index) {
      std::ranges::transform(index, emitter.Starts(root), index.begin(), std::plus());
      return index;
    };
    AddTransfers(fusion, {root.operand(1)}, shift, ranges);
  } else if (root.opcode() == kConcatenate) {
    const int64_t dim = root.dimensions()[0];
    int64_t start = 0;
    for (const Instruction* piece : root.operands()) {
      const auto shift = [dim, start](Emitter&, Index index) {
        index[dim] = index[dim] + start;
        return index;
      };
      AddTransfers(fusion, {piece}, shift, ranges);
      start += piece->shape().dim(dim);
    }
  } else {
    AddTransfers(fusion, Outputs(*fusion.callee()), InPlace, ranges);
  }
  return ranges;
}

}  // namespace

void WriteLoop(KernelWriter& writer) {
  writer.AddRanges({writer.operands(), writer.results()}, RangesOf(writer.instruction()));
}

void WriteBatch(KernelWriter& writer) {
  std::vector<Range> ranges;
  int64_t first_leaf = 0;
  for (const Instruction* member : writer.instruction().callee()->instructions()) {
    if (member->opcode() != kFusion) continue;
    const int64_t leaves = member->shape().leaf_count();
    for (Range& range : RangesOf(*member)) {
      ranges.push_back(
          {range.count, [=, body = std::move(range.body)](const Parameters& p, Value item) {
             Values reads;
             for (const Instruction* operand : member->operands())
               reads.push_back(p.builder.Pin(p.reads[operand->parameter_number()]));
             const auto writes = p.writes.begin() + first_leaf;
             body({p.builder, reads, {writes, writes + leaves}}, item);
           }});
    }
    first_leaf += leaves;
  }
  writer.AddRanges({writer.operands(), writer.results()}, ranges);
}

void WriteRepair(KernelWriter& writer) {
  const Instruction& root = *writer.instruction().callee()->root();
  const Shape flat(root.shape().type(), {root.shape().element_count()});
  writer.AddItems(
      flat.dim(0), {writer.operands(), writer.results()}, [&](const Parameters& p, Value item) {
        Addressing addressing(p.builder);
        const Place place = {{addressing.Bind(item, 0, flat.dim(0) - 1)}};
        const Value old = addressing.LoadElement(p.writes[0], flat, place, true);
        p.builder.If(~(Abs(old) < std::numeric_limits<double>::infinity()), [&] {
          Emitter emitter(p.builder, p.reads);
          Transfer(writer.instruction(), {&root}, p, emitter,
                   emitter.addressing().Bind(p.builder.Pin(item), 0, flat.dim(0) - 1), 1, InPlace);
        });
      });
}

}  // namespace chorus::compile
