#pragma once

// How the other actors talk to devices and loaders, in this process or in a worker.

#include <vector>

#include "chorus/actors/device/replica_info.h"
#include "chorus/actors/support/caf_support.h"
#include "chorus/messages/commands.h"
#include "chorus/runtime/device/execution_needs.h"

namespace chorus {

/// The first message to a loader or a feed.
struct Attach : InternalMessage {
  caf::actor service;
};

/// The first message to a device.
struct ReportTo : InternalMessage {
  caf::actor tracker;
};

/// To the stand-in for a worker: the runtime is being destroyed, and waits for the worker no more.
struct HangUp : InternalMessage {};

struct ToDevice : InternalMessage {
  command::Orders orders;
};
struct FromDevice : InternalMessage {
  command::Report report;
};

// A loader compiles programs for the devices of its process.

/// Answered with Loaded once the devices can run it, unless Unload comes first.
struct Load : InternalMessage {
  ProgramId program;
  std::variant<LoadProgram, LoadKernel> source;
};

struct Loaded : InternalMessage {
  ProgramId program;
  absl::Status status;
  ProgramSignature signature;
  ExecutionNeeds needs;
};

/// Stops a compilation, or forgets a program that no unfinished command runs.
struct DropProgram : InternalMessage {
  ProgramId program;
};

struct AddKernel : InternalMessage {
  RegisterKernel kernel;
  ReplyPtr reply;
};

/// The actors of one replica. Each ends when it is dismissed.
struct ReplicaActors {
  ReplicaInfo info;
  caf::actor device;
  caf::actor infeed;
  caf::actor outfeed;
};

/// Everything that a service supervises, apart from its tracker.
struct Deployment {
  std::vector<ReplicaActors> replicas;
  /// One for each process that has replicas.
  std::vector<caf::actor> loaders;
};

}  // namespace chorus
