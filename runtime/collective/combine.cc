#include "chorus/runtime/collective/combine.h"

#include <cmath>
#include <functional>
#include <type_traits>

#include "chorus/runtime/core/half.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// A NaN on either side wins, and -0 is below +0, so the order of the replicas does not matter.
struct Min {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (a == b) return std::signbit(a) ? a : b;
    }
    return a < b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  }
};
struct Max {
  template <class T>
  T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (a == b) return std::signbit(a) ? b : a;
    }
    return a > b || a != a ? a : b;  // NOLINT(misc-redundant-expression)
  }
};
struct Product {
  template <class T>
  T operator()(T a, T b) const {
    return 1U * a * b;  // Keeps narrow unsigned types from being promoted to int.
  }
};

template <class Op, float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
struct InFloat {
  uint16_t operator()(uint16_t a, uint16_t b) const { return kNarrow(Op()(kWiden(a), kWiden(b))); }
};
template <class Op>
using InF16 = InFloat<Op, F16ToFloat, FloatToF16>;
template <class Op>
using InBF16 = InFloat<Op, BF16ToFloat, FloatToBF16>;
template <class Op>
using Directly = Op;

template <class T, class Op>
void Combine(void* out, const void* a, const void* b, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = Op()(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
  }
}

template <class T, template <class> class Via = Directly>
Combiner Arithmetic(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
      return Combine<T, Via<std::plus<>>>;
    case Reduction::kProduct:
      return Combine<T, Via<Product>>;
    case Reduction::kMin:
      return Combine<T, Via<Min>>;
    case Reduction::kMax:
      return Combine<T, Via<Max>>;
    default:
      return nullptr;
  }
}

// Only comparisons depend on the sign; the rest wraps as unsigned arithmetic does.
template <class T>
Combiner Integral(Reduction reduction, bool is_signed) {
  switch (reduction) {
    case Reduction::kAnd:
      return Combine<T, std::bit_and<>>;
    case Reduction::kOr:
      return Combine<T, std::bit_or<>>;
    case Reduction::kXor:
      return Combine<T, std::bit_xor<>>;
    case Reduction::kMin:
      return is_signed ? Combine<std::make_signed_t<T>, Min> : Combine<T, Min>;
    case Reduction::kMax:
      return is_signed ? Combine<std::make_signed_t<T>, Max> : Combine<T, Max>;
    default:
      return Arithmetic<T>(reduction);
  }
}

Combiner Find(ElementType type, Reduction reduction) {
  using enum ElementType;
  switch (type) {
    case kPred:
      return Integral<uint8_t>(reduction == Reduction::kSum ? Reduction::kOr : reduction, false);
    case kS8:
    case kU8:
      return Integral<uint8_t>(reduction, IsSigned(type));
    case kS16:
    case kU16:
      return Integral<uint16_t>(reduction, IsSigned(type));
    case kS32:
    case kU32:
      return Integral<uint32_t>(reduction, IsSigned(type));
    case kS64:
    case kU64:
      return Integral<uint64_t>(reduction, IsSigned(type));
    case kF16:
      return Arithmetic<uint16_t, InF16>(reduction);
    case kBF16:
      return Arithmetic<uint16_t, InBF16>(reduction);
    case kF32:
      return Arithmetic<float>(reduction);
    case kF64:
      return Arithmetic<double>(reduction);
    default:
      return nullptr;
  }
}

}  // namespace

absl::StatusOr<Combiner> FindCombiner(ElementType type, Reduction reduction) {
  if (const Combiner combiner = Find(type, reduction)) return combiner;
  return Unimplemented("collectives do not support this reduction of ", Name(type));
}

}  // namespace chorus
