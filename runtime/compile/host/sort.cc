#include "chorus/runtime/compile/host/sort.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "chorus/runtime/compile/host/kernel_emitter.h"
#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/compile/ir/addressing.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;

constexpr double kCyclesPerElement = 30, kCyclesPerThread = 20000;
constexpr int64_t kMinRadixLength = 64;

/// Whether the element at the flat offset `a` goes before that at `b`.
using LessFunction = bool(std::byte* const* arrays, int64_t a, int64_t b);

// Arrays of [lines / stride, length, stride], of which `kept` along the middle reach the results.
struct Lines {
  Lines(const Instruction& sort, int max_threads) {
    const Shape& shape = sort.operand(0)->shape();
    const int64_t dim = sort.dimensions()[0];
    length = shape.dim(dim);
    kept = sort.shape().Leaves()[0].dim(dim);
    stride = Product(std::span(shape.dims()).subspan(dim + 1));
    count = length == 0 ? 0 : shape.element_count() / length;
    cycles = 200 + static_cast<double>(shape.element_count()) * kCyclesPerElement;
    threads = static_cast<int>(
        std::clamp<double>(cycles / kCyclesPerThread, 1,
                           static_cast<double>(std::clamp<int64_t>(count, 1, max_threads))));
    const int64_t item_bytes =
        sort.opcode() == hlo::Opcode::kSort ? 4 : 2 * HostByteWidth(shape.type());
    thread_scratch = (2 * (selects() ? kept : length) * item_bytes + 63) & -64;
  }

  /// Whether so few are kept that a heap beats sorting.
  bool selects() const { return kept * 16 <= length; }
  int64_t Start(int64_t line, int64_t size) const {
    return line / stride * size * stride + line % stride;
  }

  int64_t count, length, kept, stride, thread_scratch;
  double cycles;
  int threads;
};

template <class Key>
struct Item {
  Key key;
  uint32_t position;
  bool operator<(const Item& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

// Returns whichever of the two arrays has the result.
template <class Key>
Item<Key>* RadixSort(Item<Key>* items, Item<Key>* spare, int64_t count) {
  uint32_t starts[sizeof(Key)][256] = {};
  for (int64_t i = 0; i < count; ++i) {
    _Pragma("GCC unroll 8") for (size_t d = 0; d < sizeof(Key);
                                 ++d)++ starts[d][items[i].key >> (8 * d) & 255];
  }
  for (size_t d = 0; d < sizeof(Key); ++d) {
    if (starts[d][items[0].key >> (8 * d) & 255] == count) continue;
    std::exclusive_scan(starts[d], starts[d] + 256, starts[d], 0U);
    for (int64_t i = 0; i < count; ++i)
      spare[starts[d][items[i].key >> (8 * d) & 255]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

// Leaves the positions of the kept elements, in order, at the start of `scratch`.
template <class Key>
void OrderByKey(const Key* keys, const Lines& lines, std::byte* scratch) {
  auto* items = reinterpret_cast<Item<Key>*>(scratch);
  const int64_t count = lines.selects() ? lines.kept : lines.length, stride = lines.stride;
  for (uint32_t i = 0; i < count; ++i) items[i] = {keys[i * stride], i};
  if (lines.selects()) {
    std::make_heap(items, items + count);
    Key worst = items[0].key;
    for (int64_t i = count, length = lines.length; i < length; ++i) {
      if (keys[i * stride] >= worst) continue;
      std::pop_heap(items, items + count);
      items[count - 1] = {keys[i * stride], static_cast<uint32_t>(i)};
      std::push_heap(items, items + count);
      worst = items[0].key;
    }
    std::sort_heap(items, items + count);
  } else if (count < kMinRadixLength) {
    std::sort(items, items + count);
  } else {
    items = RadixSort(items, items + count, count);
  }
  for (int64_t i = 0; i < lines.kept; ++i) std::memmove(scratch + 4 * i, &items[i].position, 4);
}

// A merge sort, which stays in bounds even if the comparator is not an order.
void OrderByComparator(LessFunction* less, std::byte* const* arrays, int64_t start,
                       const Lines& lines, std::byte* scratch) {
  const int64_t count = lines.length;
  auto *const result = reinterpret_cast<uint32_t*>(scratch), *from = result, *to = result + count;
  std::iota(from, from + count, 0);
  for (int64_t run = 1; run < count; run *= 2, std::swap(from, to)) {
    for (int64_t i = 0; i < count; i += 2 * run) {
      uint32_t *middle = from + std::min(i + run, count),
               *end = from + std::min(i + 2 * run, count);
      std::merge(from + i, middle, middle, end, to + i, [&](int64_t a, int64_t b) {
        return less(arrays, start + a * lines.stride, start + b * lines.stride);
      });
    }
  }
  if (from != result) std::copy_n(from, count, result);
}

template <class T>
void Permute(const std::byte* from, std::byte* to, const uint32_t* order, const Lines& lines) {
  for (int64_t i = 0, kept = lines.kept, stride = lines.stride; i < kept; ++i) {
    reinterpret_cast<T*>(to)[i * stride] =
        from == nullptr ? order[i] : reinterpret_cast<const T*>(from)[order[i] * stride];
  }
}

void DefineComparator(Builder& builder, const std::string& name, const Instruction& sort) {
  const Type parameters[] = {kPointer, kInt64, kInt64};
  builder.Function(name, kInt32, parameters, [&](const Values& arguments) {
    Addressing addressing(builder);
    const Values arrays = LoadPointers(arguments[0], sort.operand_count());
    Values elements;
    for (int i = 0; i < 2 * sort.operand_count(); ++i) {
      const Shape& shape = sort.operand(i / 2)->shape();
      const int64_t count = shape.element_count();
      elements.push_back(
          addressing.LoadElement(arrays[i / 2], Shape(shape.type(), {count}),
                                 {{addressing.Bind(arguments[1 + i % 2], 0, count - 1)}}));
    }
    return Cast(Apply(builder, *sort.callee(), elements)[0], kInt32, false);
  });
}

class SortStep final : public Step {
 public:
  SortStep(const Instruction& sort, const plan::Plan& plan, int threads, const Jit::Function* less)
      : Step("library", sort.name()),
        lines_(sort, threads),
        less_(less),
        key_bytes_(HostByteWidth(sort.operand(0)->shape().type())),
        inputs_(OperandSlices(sort, plan)),
        results_(plan.slices(sort).begin(), plan.slices(sort).end()),
        scratch_(plan.scratch(sort)) {
    for (const Shape& leaf : sort.shape().Leaves()) widths_.push_back(HostByteWidth(leaf.type()));
  }

  absl::Status Run(const Frame& frame) const override {
    auto** arrays = static_cast<std::byte**>(__builtin_alloca(inputs_.size() * sizeof(std::byte*)));
    for (size_t i = 0; i < inputs_.size(); ++i) arrays[i] = frame.Address(inputs_[i]);
    const int parts = 4 * lines_.threads;
    RunParts(lines_.threads, parts, [&](int part, int thread) {
      std::byte* scratch = frame.Address(scratch_) + thread * lines_.thread_scratch;
      for (int64_t line = lines_.count * part / parts; line < lines_.count * (part + 1) / parts;
           ++line) {
        SortLine(frame, arrays, line, scratch);
      }
    });
    return absl::OkStatus();
  }
  double cycles() const override { return lines_.threads == 1 ? lines_.cycles : kUnbounded; }

 private:
  void SortLine(const Frame& frame, std::byte* const* arrays, int64_t line,
                std::byte* scratch) const {
    const int64_t start = lines_.Start(line, lines_.length);
    if (less_ != nullptr) {
      OrderByComparator(less_->as<LessFunction>(), arrays, start, lines_, scratch);
    } else if (key_bytes_ == 4) {
      OrderByKey(reinterpret_cast<const uint32_t*>(arrays[0]) + start, lines_, scratch);
    } else {
      OrderByKey(reinterpret_cast<const uint64_t*>(arrays[0]) + start, lines_, scratch);
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      const size_t input = i + (less_ == nullptr ? 1 : 0);
      const int width = widths_[i];
      (width == 1   ? Permute<uint8_t>
       : width == 2 ? Permute<uint16_t>
       : width == 4
           ? Permute<uint32_t>
           : Permute<uint64_t>)(input < inputs_.size() ? arrays[input] + start * width : nullptr,
                                frame.Address(results_[i]) +
                                    lines_.Start(line, lines_.kept) * width,
                                reinterpret_cast<const uint32_t*>(scratch), lines_);
    }
  }

  Lines lines_;
  const Jit::Function* less_;
  int key_bytes_;
  std::vector<plan::Slice> inputs_, results_;
  std::vector<int> widths_;
  plan::Slice scratch_;
};

}  // namespace

bool IsSort(const Instruction& instruction) {
  return instruction.opcode() == hlo::Opcode::kSort ||
         (instruction.opcode() == hlo::Opcode::kCustomCall &&
          instruction.attributes().target == kSortByKeyTarget && !instruction.dimensions().empty());
}

int64_t SortScratchBytes(const Instruction& sort, int threads) {
  const Lines lines(sort, threads);
  return lines.threads * lines.thread_scratch;
}

StepPtr MakeSortStep(const Instruction& sort, const plan::Plan& plan, int threads, Jit& jit) {
  const Jit::Function* less = nullptr;
  if (sort.opcode() == hlo::Opcode::kSort) {
    less = jit.Add([&sort](Builder& builder,
                           const std::string& name) { DefineComparator(builder, name, sort); },
                   sort.callee()->instruction_count());
  }
  return std::make_unique<SortStep>(sort, plan, threads, less);
}

}  // namespace chorus::compile
