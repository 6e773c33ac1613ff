#include "chorus/runtime/compile/host/transpose.h"

#include <algorithm>

#include "chorus/runtime/compile/host/axes.h"
#include "chorus/runtime/compile/host/gemm_tiles.h"
#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/core/strided_copy.h"

namespace chorus::compile {
namespace {

constexpr int64_t kMinElements = 4096, kMinSide = 16, kElementsPerThread = 16384;
constexpr int64_t kBlockRows = 32, kBlockColumns = 128;

// `rows` is contiguous in the operand, whose strides are `a`, and `columns` in the result.
struct Layout {
  explicit Layout(const hlo::Instruction& transpose) {
    const std::vector<int64_t> from = Strides(transpose.operand(0)->shape()),
                               to = Strides(transpose.shape());
    for (int d = 0; d < transpose.shape().rank(); ++d) {
      batch.push_back(
          {.size = transpose.shape().dim(d), .a = from[transpose.dimensions()[d]], .c = to[d]});
    }
    MergeNeighbours(batch);
    columns = batch.back();
    batch.pop_back();
    const auto found = std::ranges::find(batch, 1, &Axis::a);
    if (found == batch.end()) return;
    rows = *found;
    batch.erase(found);
  }

  Axes batch;
  Axis rows, columns;
};

template <class T>
class TransposeStep final : public Step {
 public:
  TransposeStep(const hlo::Instruction& transpose, const plan::Plan& plan, int vector_bytes,
                int threads)
      : Step("library", transpose.name()),
        layout_(transpose),
        tiles_(GemmTiles<T>::For(vector_bytes)),
        from_(plan.slice(*transpose.operand(0))),
        to_(plan.slice(transpose)),
        threads_(static_cast<int>(std::clamp<int64_t>(
            transpose.shape().element_count() / kElementsPerThread, 1, threads))) {
    for (int64_t i = 0; i < kBlockRows; ++i) row_offsets_[i] = i;
    for (int64_t i = 0; i < kBlockColumns; ++i) column_offsets_[i] = i * layout_.columns.a;
  }

  absl::Status Run(const Frame& frame) const override {
    const auto& [batch, rows, columns] = layout_;
    const int64_t down = (rows.size - 1) / kBlockRows + 1,
                  across = (columns.size - 1) / kBlockColumns + 1;
    const int64_t blocks = Size(batch) * down * across;
    RunParts(threads_, threads_, [&](int part, int) {
      for (int64_t i = blocks * part / threads_; i < blocks * (part + 1) / threads_; ++i) {
        const int64_t matrix = i / across / down, row = i / across % down * kBlockRows,
                      column = i % across * kBlockColumns;
        tiles_.pack(reinterpret_cast<const T*>(frame.Address(from_)) +
                        OffsetOf(layout_.batch, &Axis::a, matrix) + row +
                        column * layout_.columns.a,
                    row_offsets_, std::min(kBlockRows, layout_.rows.size - row), column_offsets_,
                    std::min(kBlockColumns, layout_.columns.size - column),
                    reinterpret_cast<T*>(frame.Address(to_)) +
                        OffsetOf(layout_.batch, &Axis::c, matrix) + row * layout_.rows.c + column,
                    layout_.rows.c);
      }
    });
    return absl::OkStatus();
  }
  double cycles() const override {
    return threads_ == 1 ? static_cast<double>(to_.size) / 4 : kUnbounded;
  }

 private:
  Layout layout_;
  const GemmTiles<T>& tiles_;
  plan::Slice from_, to_;
  int threads_;
  int64_t row_offsets_[kBlockRows], column_offsets_[kBlockColumns];
};

}  // namespace

bool IsTiledTranspose(const hlo::Instruction& instruction) {
  const Shape& shape = instruction.shape();
  if (instruction.opcode() != hlo::Opcode::kTranspose || shape.element_count() < kMinElements ||
      (BitWidth(shape.type()) != 32 && BitWidth(shape.type()) != 64) ||
      instruction.operand(0)->opcode() == hlo::Opcode::kBroadcast) {
    return false;
  }
  const Layout layout(instruction);
  return layout.rows.size >= kMinSide && layout.columns.size >= kMinSide;
}

StepPtr MakeTransposeStep(const hlo::Instruction& transpose, const plan::Plan& plan,
                          const Processor& processor, int threads) {
  if (BitWidth(transpose.shape().type()) == 32) {
    return std::make_unique<TransposeStep<float>>(transpose, plan, processor.vector_bytes, threads);
  }
  return std::make_unique<TransposeStep<double>>(transpose, plan, processor.vector_bytes, threads);
}

}  // namespace chorus::compile
