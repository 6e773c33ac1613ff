#pragma once

#include <memory>
#include <vector>

#include "chorus/actors/device/protocol.h"
#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/device/task_thread.h"
#include "chorus/runtime/device/tracer.h"

namespace chorus {

struct LoaderConfig {
  /// May be null.
  std::shared_ptr<Compiler> compiler;
  KernelRegistry kernels;
  /// The devices of this process, and what they make their executors from.
  std::vector<caf::actor> devices;
  std::vector<std::shared_ptr<Executor>> executors;
  std::shared_ptr<ThreadGroup> threads;
  std::shared_ptr<Tracer> tracer;
  /// The first of the replicas, which tells this loader's tracks from those of other processes.
  int replica = 0;
};

/// Spawns the actor that compiles each program once for all the devices of a process, and installs
/// it on them. It takes Attach, Load, DropProgram and AddKernel.
caf::actor SpawnLoader(caf::actor_system& system, LoaderConfig config);

}  // namespace chorus
