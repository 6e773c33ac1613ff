#include "chorus/runtime/hlo/opcode.h"

#include <algorithm>
#include <array>

namespace chorus::hlo {
namespace {

using enum Opcode;

struct Spelling {
  Opcode opcode;
  std::string_view name;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {kAbs, "abs"},
    {kAcos, "acos"},
    {kAcosh, "acosh"},
    {kAsin, "asin"},
    {kAsinh, "asinh"},
    {kAtanh, "atanh"},
    {kCbrt, "cbrt"},
    {kCeil, "ceil"},
    {kClz, "count-leading-zeros"},
    {kCos, "cosine"},
    {kCosh, "cosh"},
    {kDigamma, "digamma"},
    {kErf, "erf"},
    {kExp, "exponential"},
    {kExp2, "exp2"},
    {kExpm1, "exponential-minus-one"},
    {kFloor, "floor"},
    {kImag, "imag"},
    {kIsFinite, "is-finite"},
    {kLgamma, "lgamma"},
    {kLog, "log"},
    {kLog1p, "log-plus-one"},
    {kLog2, "log2"},
    {kLogistic, "logistic"},
    {kNegate, "negate"},
    {kNot, "not"},
    {kPopulationCount, "popcnt"},
    {kReal, "real"},
    {kRoundNearestAfz, "round-nearest-afz"},
    {kRoundNearestEven, "round-nearest-even"},
    {kRsqrt, "rsqrt"},
    {kSign, "sign"},
    {kSin, "sine"},
    {kSinh, "sinh"},
    {kSqrt, "sqrt"},
    {kTan, "tan"},
    {kTanh, "tanh"},
    {kConvert, "convert"},
    {kReducePrecision, "reduce-precision"},
    {kAdd, "add"},
    {kAnd, "and"},
    {kAtan2, "atan2"},
    {kCompare, "compare"},
    {kComplex, "complex"},
    {kDivide, "divide"},
    {kMaximum, "maximum"},
    {kMinimum, "minimum"},
    {kMulhi, "mulhi"},
    {kMultiply, "multiply"},
    {kOr, "or"},
    {kPower, "power"},
    {kRemainder, "remainder"},
    {kShiftLeft, "shift-left"},
    {kShiftRightArithmetic, "shift-right-arithmetic"},
    {kShiftRightLogical, "shift-right-logical"},
    {kSubtract, "subtract"},
    {kXor, "xor"},
    {kClamp, "clamp"},
    {kFma, "fma"},
    {kSelect, "select"},
    {kConstant, "constant"},
    {kIota, "iota"},
    {kParameter, "parameter"},
    {kPartitionId, "partition-id"},
    {kReplicaId, "replica-id"},
    {kRng, "rng"},
    {kRngBitGenerator, "rng-bit-generator"},
    {kRngGetAndUpdateState, "rng-get-and-update-state"},
    {kBitcast, "bitcast"},
    {kBitcastConvert, "bitcast-convert"},
    {kBroadcast, "broadcast"},
    {kConcatenate, "concatenate"},
    {kCopy, "copy"},
    {kDynamicReshape, "dynamic-reshape"},
    {kDynamicSlice, "dynamic-slice"},
    {kDynamicUpdateSlice, "dynamic-update-slice"},
    {kGather, "gather"},
    {kGetDimensionSize, "get-dimension-size"},
    {kPad, "pad"},
    {kReshape, "reshape"},
    {kReverse, "reverse"},
    {kScatter, "scatter"},
    {kSetDimensionSize, "set-dimension-size"},
    {kSlice, "slice"},
    {kTranspose, "transpose"},
    {kBatchNormGrad, "batch-norm-grad"},
    {kBatchNormInference, "batch-norm-inference"},
    {kBatchNormTraining, "batch-norm-training"},
    {kCholesky, "cholesky"},
    {kConvolution, "convolution"},
    {kDot, "dot"},
    {kFft, "fft"},
    {kMap, "map"},
    {kReduce, "reduce"},
    {kReduceWindow, "reduce-window"},
    {kSelectAndScatter, "select-and-scatter"},
    {kSort, "sort"},
    {kTopK, "topk"},
    {kTriangularSolve, "triangular-solve"},
    {kAddDependency, "add-dependency"},
    {kAfterAll, "after-all"},
    {kCall, "call"},
    {kConditional, "conditional"},
    {kCustomCall, "custom-call"},
    {kDomain, "domain"},
    {kFusion, "fusion"},
    {kGetTupleElement, "get-tuple-element"},
    {kOptimizationBarrier, "opt-barrier"},
    {kTuple, "tuple"},
    {kWhile, "while"},
    {kAllGather, "all-gather"},
    {kAllReduce, "all-reduce"},
    {kAllToAll, "all-to-all"},
    {kCollectiveBroadcast, "collective-broadcast"},
    {kCollectivePermute, "collective-permute"},
    {kReduceScatter, "reduce-scatter"},
    {kInfeed, "infeed"},
    {kOutfeed, "outfeed"},
    {kUnknown, "unknown"},
});

constexpr bool InOpcodeOrder() {
  for (size_t i = 0; i < kSpellings.size(); ++i) {
    if (static_cast<size_t>(kSpellings[i].opcode) != i) return false;
  }
  return true;
}
static_assert(InOpcodeOrder());

}  // namespace

std::string_view Name(Opcode opcode) { return kSpellings[static_cast<size_t>(opcode)].name; }

Opcode ParseOpcode(std::string_view name) {
  static const auto kByName = [] {
    auto sorted = kSpellings;
    std::ranges::sort(sorted, {}, &Spelling::name);
    return sorted;
  }();
  const auto found = std::ranges::lower_bound(kByName, name, {}, &Spelling::name);
  return found != kByName.end() && found->name == name ? found->opcode : kUnknown;
}

}  // namespace chorus::hlo
