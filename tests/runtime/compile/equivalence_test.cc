// Random programs, each run in two ways that share little: fused against one kernel for each
// instruction, and matrix products by Gemm against generated loops over integers.

#include <algorithm>
#include <random>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/hlo/printer.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using compile::Op;
using compile::Ops;
using hlo::Dims;
using enum hlo::Opcode;

class Generator {
 public:
  Generator(int seed, ElementType type)
      : random_(seed), type_(type), entry_(*module_.AddComputation("main")) {
    module_.set_entry(&entry_);
  }

  Literals Run(int threads) {
    const std::string text = hlo::Print(module_);
    INFO(text);
    return Unwrap(Machine({.threads = threads, .compiler = kStrict}).Run(text, arguments_));
  }

  void Chain(bool separate) {
    Dims dims(Pick(1, 3));
    for (int64_t& dim : dims) dim = Size();
    Ops values = {Input(dims)};
    for (int steps = Pick(6, 14); steps > 0; --steps) {
      Op next = Step(values[values.size() - std::min<size_t>(Pick(1, 2), values.size())], values);
      if (next->shape().element_count() > 200000) continue;
      values.push_back(separate ? compile::Unary(kOptimizationBarrier, next) : next);
    }
    entry_.set_root(
        entry_.AddTuple({values.back(), values[Pick(0, static_cast<int>(values.size()) - 1)]}));
  }

  void Dot() {
    const int64_t batch = Pick(1, 3), k = Size(), other_k = Pick(1, 9), m = Size(), n = Size();
    const Op dot = entry_.Add(kDot, Shape(type_, {batch, m, n}),
                              {Shuffled({batch, m, k, other_k}), Shuffled({other_k, n, k, batch})},
                              {.dot = {{0}, {2, 3}, {3}, {2, 0}}});
    Finish(compile::Transpose(dot, Permutation(3)));
  }

  // Few columns, and a depth that runs along memory.
  void NarrowDot() {
    const int64_t batch = Pick(1, 3), m = Pick(16, 600), k = Pick(64, 200), n = Pick(2, 8);
    const Op a = compile::Slice(Input({batch, m, 2, k + 3}), 3, 1, k + 1);
    Finish(entry_.Add(kDot, Shape(type_, {batch, m, n}), {a, Shuffled({2, n, k, batch})},
                      {.dot = {{0}, {2, 3}, {3}, {0, 2}}}));
  }

  void Convolution(bool narrow = false) {
    const int64_t groups = Pick(0, 3) == 0 ? 2 : 1, in = narrow ? Pick(32, 70) : Pick(1, 9),
                  out = narrow ? Pick(2, 8) : Size() % 40 + 1;
    hlo::Attributes attributes{.convolution = {0, 3, 2, 3, 0, 3, {1, 2}, {0, 1}, {1, 2}, groups}};
    Dims image = {Pick(1, 3), Pick(6, 14), Pick(6, 20), in * groups},
         kernel = {0, 0, in, out * groups};
    Dims result = {image[0], 0, 0, out * groups};
    const bool transposed = Pick(0, 1) == 0;
    for (int d = 0; d < 2; ++d) {
      const hlo::WindowDim w = attributes.window.emplace_back(
          hlo::WindowDim{Pick(1, 3), transposed ? 1 : Pick(1, 2), Pick(-1, 4), Pick(0, 3),
                         transposed ? Pick(1, 3) : 1, transposed ? 1 : Pick(1, 2)});
      kernel[d] = w.size;
      result[d + 1] = ((image[d + 1] - 1) * w.base_dilation + w.padding_low + w.padding_high -
                       (w.size - 1) * w.window_dilation) /
                          w.stride +
                      1;
    }
    const Op product =
        entry_.Add(kConvolution, Shape(type_, result),
                   {narrow ? Input(image) : Shuffled(image), Shuffled(kernel)}, attributes);
    Finish(narrow ? product : compile::Transpose(product, Permutation(4)));
  }

 private:
  int Pick(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  int64_t Size() { return std::array{1, 2, 3, 5, 8, 16, 17, 24, 33, 64, 70, 130}[Pick(0, 11)]; }

  Dims Permutation(int rank) {
    Dims order = compile::Sequence(rank);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  Op Input(const Dims& dims) {
    std::vector<int32_t> values(compile::Product(dims));
    for (int32_t& value : values) value = Pick(-4, 4);
    arguments_.push_back(Literal::Array<int32_t>(dims, values));
    return compile::ConvertTo(entry_.AddParameter(arguments_.back().shape()), type_);
  }

  // An input that is stored in some other order.
  Op Shuffled(const Dims& dims) {
    const Dims order = Permutation(static_cast<int>(dims.size()));
    Dims stored(dims.size());
    for (size_t d = 0; d < dims.size(); ++d) stored[order[d]] = dims[d];
    return compile::Transpose(Input(stored), order);
  }

  void Finish(Op result) { entry_.set_root(compile::ConvertTo(result, ElementType::kS32)); }

  Ops Starts(Op x) {
    Ops starts;
    for (int d = 0; d < x->shape().rank(); ++d) starts.push_back(Input({}));
    return starts;
  }

  Op Step(Op x, const Ops& earlier) {
    using compile::Binary;
    Dims dims = x->shape().dims();
    if (dims.empty()) return compile::Broadcast(x, {Size()});
    const int rank = x->shape().rank(), dim = Pick(0, 1) == 0 ? rank - 1 : Pick(0, rank - 1);
    const int size = static_cast<int>(dims[dim]);
    const Op zero = compile::Scalar(entry_, type_, 0);
    switch (Pick(0, 12)) {
      case 0:
        return compile::Transpose(x, Permutation(rank));
      case 1:
        std::shuffle(dims.begin(), dims.end(), random_);
        return compile::Reshape(x, dims);
      case 2:
        return compile::Slice(x, dim, Pick(0, size / 2), size);
      case 3:
        return entry_.Add(kReverse, x->shape(), {x}, {.dimensions = {dim}});
      case 4: {
        std::vector<hlo::PaddingDim> padding(rank);
        const hlo::PaddingDim p = padding[dim] = {Pick(-1, 3), Pick(1, 3), Pick(0, 1)};
        dims[dim] += p.low + p.high + (size - 1) * p.interior;
        return entry_.Add(kPad, Shape(type_, dims), {x, zero}, {.padding = padding});
      }
      case 5:
        return compile::Concatenate({compile::Slice(x, dim, size / 2, size), x}, dim);
      case 6:
        return compile::Reduce(kAdd, x, zero, {dim});
      case 7:
      case 8: {
        Dims kept = compile::Sequence(rank);
        kept.erase(kept.begin() + dim);
        const Op sums = compile::Reduce(Pick(0, 1) == 0 ? kAdd : kMaximum, x, zero, {dim});
        return Binary(kSubtract, x, compile::Broadcast(sums, dims, kept));
      }
      case 9:
        return compile::DynamicUpdate(x, compile::Slice(x, dim, size / 2, size), Starts(x));
      case 10:
        return compile::Take(x, Binary(kAdd, compile::Iota(entry_, x->shape(), dim), x));
      default:
        for (const Op y : earlier) {
          if (y->shape() == x->shape())
            return Binary(kAdd, Binary(kDivide, x, compile::Like(x, 3)),
                          Binary(kXor, y, Input(dims)));
        }
        return x;
    }
  }

  std::mt19937 random_;
  ElementType type_;
  hlo::Module module_;
  hlo::Computation& entry_;
  Literals arguments_;
};

const char* IsaFor(int seed) { return seed % 4 == 1 ? "avx2" : seed % 16 == 2 ? "sse4" : ""; }

TEST_CASE("fusion, lanes and threads change no integer result") {
  const int seed = GENERATE(range(0, 80));
  CAPTURE(seed);
  const ElementType type = seed % 3 == 0 ? ElementType::kS8 : ElementType::kS32;
  Generator fused(seed, type), separate(seed, type);
  fused.Chain(false);
  separate.Chain(true);
  const Literals want = separate.Run(1);
  const ScopedVariable limit("CHORUS_MAX_ISA", IsaFor(seed));
  CHECK((fused.Run(3) == want));
}

TEST_CASE("dots and convolutions by Gemm equal those by generated loops") {
  const int seed = GENERATE(range(0, 120));
  CAPTURE(seed);
  Generator real(seed, seed % 5 == 0 ? ElementType::kF64 : ElementType::kF32),
      whole(seed, ElementType::kS32);
  const bool narrow = seed >= 90;
  for (Generator* generator : {&real, &whole}) {
    if (seed % 3 == 0) {
      generator->Convolution(narrow);
    } else {
      narrow ? generator->NarrowDot() : generator->Dot();
    }
  }
  const Literals want = whole.Run(1);
  const ScopedVariable limit("CHORUS_MAX_ISA", IsaFor(seed));
  CHECK((real.Run(1 + seed % 7) == want));
}

}  // namespace
}  // namespace chorus::testing
