#pragma once

#include <cstdint>
#include <string_view>

namespace chorus::hlo {

enum class Opcode : uint8_t {
  // Elementwise, with one operand.
  kAbs,
  kAcos,
  kAcosh,
  kAsin,
  kAsinh,
  kAtanh,
  kCbrt,
  kCeil,
  kClz,
  kCos,
  kCosh,
  kDigamma,  // As with kLgamma, XLA has only a custom call for it.
  kErf,
  kExp,
  kExp2,
  kExpm1,
  kFloor,
  kImag,
  kIsFinite,
  kLgamma,
  kLog,
  kLog1p,
  kLog2,
  kLogistic,
  kNegate,
  kNot,
  kPopulationCount,
  kReal,
  kRoundNearestAfz,
  kRoundNearestEven,
  kRsqrt,
  kSign,
  kSin,
  kSinh,
  kSqrt,
  kTan,
  kTanh,
  kConvert,
  kReducePrecision,
  // Elementwise, with two.
  kAdd,
  kAnd,
  kAtan2,
  kCompare,
  kComplex,
  kDivide,
  kMaximum,
  kMinimum,
  kMulhi,
  kMultiply,
  kOr,
  kPower,
  kRemainder,
  kShiftLeft,
  kShiftRightArithmetic,
  kShiftRightLogical,
  kSubtract,
  kXor,
  // Elementwise, with three.
  kClamp,
  kFma,
  kSelect,
  // Sources.
  kConstant,
  kIota,
  kParameter,
  kPartitionId,
  kReplicaId,
  kRng,
  kRngBitGenerator,
  kRngGetAndUpdateState,
  // Data movement.
  kBitcast,
  kBitcastConvert,
  kBroadcast,
  kConcatenate,
  kCopy,
  kDynamicReshape,
  kDynamicSlice,
  kDynamicUpdateSlice,
  kGather,
  kGetDimensionSize,
  kPad,
  kReshape,
  kReverse,
  kScatter,
  kSetDimensionSize,
  kSlice,
  kTranspose,
  // Reductions and linear algebra.
  kBatchNormGrad,
  kBatchNormInference,
  kBatchNormTraining,
  kCholesky,
  kConvolution,
  kDot,
  kFft,
  kMap,
  kReduce,
  kReduceWindow,
  kSelectAndScatter,
  kSort,
  kTopK,
  kTriangularSolve,
  // Structure and control.
  kAddDependency,
  kAfterAll,
  kCall,
  kConditional,
  kCustomCall,
  kDomain,
  kFusion,
  kGetTupleElement,
  kOptimizationBarrier,
  kTuple,
  kWhile,
  // Collectives.
  kAllGather,
  kAllReduce,
  kAllToAll,
  kCollectiveBroadcast,
  kCollectivePermute,
  kReduceScatter,
  // Feeds.
  kInfeed,
  kOutfeed,
  /// Any other operation, whose spelling is in Attributes::target. It can be planned but not run.
  kUnknown,
};

/// HLO's spelling, such as "dynamic-slice".
std::string_view Name(Opcode opcode);
/// kUnknown if `name` is none of the above.
Opcode ParseOpcode(std::string_view name);

/// Whether each result element depends only on the operands' elements at the same index. The
/// bounds of a clamp and the predicate of a select may be scalars.
constexpr bool IsElementwise(Opcode opcode) { return opcode <= Opcode::kSelect; }
constexpr bool IsUnary(Opcode opcode) { return opcode < Opcode::kAdd; }
constexpr bool IsBinary(Opcode opcode) { return opcode >= Opcode::kAdd && opcode <= Opcode::kXor; }
constexpr bool IsCollective(Opcode opcode) {
  return opcode >= Opcode::kAllGather && opcode <= Opcode::kReduceScatter;
}
/// Whether the callees run as sequences of steps that pass values by sharing buffers.
constexpr bool IsControlFlow(Opcode opcode) {
  return opcode == Opcode::kCall || opcode == Opcode::kConditional || opcode == Opcode::kWhile;
}

}  // namespace chorus::hlo
