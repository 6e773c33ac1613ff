#pragma once

// Follows the emitter through a fusion without generating code, and notes all that it would do.

#include <vector>

#include "chorus/runtime/compile/index/access.h"

namespace chorus::compile {

/// Work that is done on each iteration of one loop.
struct Use {
  enum Kind : uint8_t { kArithmetic, kLoad, kStore, kIndex };
  Kind kind;
  int loop;
  double cost = 0;
  Affine address;
};

struct KernelTrace {
  AccessModel model;
  std::vector<Use> uses;
  /// The memory that is read and written, and the operations in the code.
  double bytes = 0, size = 0;
  /// In bytes, of the elements that decide how many fit in a vector.
  int widest = 4;
  /// As in KernelPlan.
  std::vector<bool> parameter_in_step, result_in_step;
};

KernelTrace TraceKernel(const hlo::Computation& fused);

}  // namespace chorus::compile
