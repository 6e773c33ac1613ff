#pragma once

#include <cstdint>
#include <string>

namespace chorus::compile {

/// The processor that kernels are made for.
struct Processor {
  /// As LLVM spells them.
  std::string name, features;
  /// 64 for AVX-512, 32 for AVX2 with FMA, and otherwise 16.
  int vector_bytes = 16;
  /// The private cache of one core.
  int64_t level2_bytes = 0;
  /// Whether multiplying and adding pairs of bf16 numbers is faster than doing so for each in f32.
  bool multiplies_pairs = false;

  bool has_fma() const { return vector_bytes > 16; }

  /// This machine's. CHORUS_MAX_ISA, if it is "avx2" or "sse4", limits an x86 to that.
  static Processor Detect();
};

}  // namespace chorus::compile
