#pragma once

#include <memory>
#include <string>

#include "chorus/actors/client.h"
#include "chorus/runtime/compile/hlo_compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/support/status.h"

namespace chorus::testing {

/// A runtime and a client on a fresh stand-in.
struct OnCuda {
  /// Dead buffers are poisoned by default. Each fill ends a graph.
  explicit OnCuda(const stand_in::Options& options = {.keep_ptx = true},
                  const HloCompilerOptions& compiler = {.cache_folder = "",
                                                        .poison_dead_buffers = true})
      : fresh(options),
        runtime(
            Unwrap(Runtime::Start({.platform = "cuda", .compiler = MakeHloCompiler(compiler)}))) {}

  Program Load(const std::string& module) {
    return Unwrap(client.Call(LoadProgram{.text = module}));
  }

  std::string PtxOf(const std::string& module) {
    stand_in::TakeLoadedPtx();
    Load(module);
    std::string all;
    for (const std::string& ptx : stand_in::TakeLoadedPtx()) all += ptx;
    return all;
  }

  FreshStandIn fresh;
  const std::unique_ptr<Runtime> runtime;
  Client client{*runtime};
};

}  // namespace chorus::testing
