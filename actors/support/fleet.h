#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "chorus/actors/options.h"
#include "chorus/actors/support/request.h"
#include "chorus/runtime/device/platform.h"
#include "chorus/runtime/transfer/replica.h"

namespace chorus {

/// Which of a cluster's replicas a process has. Inside the runtime a replica has an index from 0;
/// programs and messages see its number.
struct Numbering {
  int NumberOf(int index) const { return first + index * stride; }

  int first = 0;
  int stride = 1;
  /// Over all processes. 0 if there is no other.
  int total = 0;
};

absl::Status Validate(const RuntimeOptions& options);
/// A new runtime's Fleet::first_id.
uint64_t NextFirstId();

/// What tests, and a worker of a cluster, put in place of the usual parts.
struct Substitutes {
  std::shared_ptr<Platform> platform;
  WorkerFactory workers = MakeThreadWorker;
  Numbering numbering;
};

/// The machinery under one runtime's actors. Its fields do not change after start-up.
struct Fleet {
  /// Checks `options` and opens the devices.
  static absl::StatusOr<std::shared_ptr<Fleet>> Create(RuntimeOptions options,
                                                       Substitutes substitutes);

  int size() const { return static_cast<int>(replicas.size()); }
  absl::Status CheckReplica(int replica) const;
  /// Fails all work, and blocks until the threads have ended. Called once.
  void Stop();

  RuntimeOptions options;
  /// Its total is set.
  Numbering numbering;
  std::shared_ptr<Progress> progress = std::make_shared<Progress>();
  std::shared_ptr<Tracer> tracer = std::make_shared<Tracer>();
  std::vector<std::unique_ptr<Replica>> replicas;
  std::shared_ptr<Collectives> collectives;
  /// Compiles programs and destroys them, both of which block.
  std::shared_ptr<Worker> loader;
  /// Where handles and programs are numbered from: 1 in a process's first runtime, and far apart in
  /// the others, so that one's are unknown to another.
  uint64_t first_id = 0;
  std::atomic<bool> stopping = false;
};

}  // namespace chorus
