#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace chorus::compile {

/// For its life, has this thread treat subnormal numbers as zero, or not. Kernels do, as XLA's do
/// on CPUs, because some processors are a hundred times slower on them.
class DenormalMode {
 public:
  DenormalMode(const DenormalMode&) = delete;
  DenormalMode& operator=(const DenormalMode&) = delete;

#ifdef __x86_64__
  explicit DenormalMode(bool flush) : saved_(_mm_getcsr()) {
    _mm_setcsr(flush ? saved_ | kFlushBits : saved_ & ~kFlushBits);
  }
  ~DenormalMode() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  unsigned saved_;
#else
  explicit DenormalMode(bool /*flush*/) {}
#endif
};

}  // namespace chorus::compile
