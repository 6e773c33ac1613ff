#pragma once

// Runs C++ that is written for any width of vector with the processor's own instructions.

#include <cstdint>

#define CHORUS_UNROLLED _Pragma("GCC unroll 16")

namespace chorus::compile {

template <class T, int kBytes>
struct VectorOf {
  // An attribute on an alias declaration would be dropped for a dependent type.
  typedef T Vector __attribute__((vector_size(kBytes), aligned(alignof(T)), may_alias));
  static constexpr int64_t kLanes = kBytes / sizeof(T);

  static Vector& At(T* p) { return *reinterpret_cast<Vector*>(p); }
  static const Vector& At(const T* p) { return *reinterpret_cast<const Vector*>(p); }

  [[gnu::always_inline]] static T Sum(const Vector& x) {
    if constexpr (kBytes == 16) {
      return kLanes == 2 ? x[0] + x[1] : (x[0] + x[kLanes / 2]) + (x[1] + x[kLanes - 1]);
    } else {
      using Half = VectorOf<T, kBytes / 2>;
      const T* lanes = reinterpret_cast<const T*>(&x);
      const typename Half::Vector sum = Half::At(lanes) + Half::At(lanes + kLanes / 2);
      return Half::Sum(sum);
    }
  }
};

#ifdef __x86_64__
template <class T, class Body>
[[gnu::flatten, gnu::target("avx512f,avx512dq,avx512vl,fma")]] void WithAvx512(const Body& body) {
  body(VectorOf<T, 64>());
}

template <class T, class Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void WithAvx2(const Body& body) {
  body(VectorOf<T, 32>());
}
#endif

/// Calls `body` with the VectorOf of Processor::vector_bytes. All that it calls is inlined.
template <class T, class Body>
void WithVectors([[maybe_unused]] int vector_bytes, const Body& body) {
#ifdef __x86_64__
  if (vector_bytes == 64) return WithAvx512<T>(body);
  if (vector_bytes == 32) return WithAvx2<T>(body);
#endif
  body(VectorOf<T, 16>());
}

}  // namespace chorus::compile
