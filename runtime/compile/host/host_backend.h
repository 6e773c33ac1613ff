#pragma once

#include <memory>

#include "chorus/runtime/compile/backend.h"
#include "chorus/runtime/compile/kernel_cache.h"

namespace chorus::compile {

struct HostOptions {
  /// For each replica's kernels.
  int threads = 1;
  /// The number of executors.
  int devices = 1;
  KernelCache cache;
};

std::unique_ptr<Backend> MakeHostBackend(HostOptions options);

}  // namespace chorus::compile
