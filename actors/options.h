#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "chorus/runtime/device/kernel.h"
#include "chorus/runtime/device/memory.h"

namespace chorus {

class Cluster;
class Compiler;

/// The PEM files for mutual TLS between an application and its workers: all three, or none.
struct TlsFiles {
  std::string certificate;
  /// Not encrypted.
  std::string key;
  /// The other side's certificate must come from here. Host names are not checked.
  std::string authority;
};

/// How a runtime starts. Limits are for each replica unless they say otherwise.
struct RuntimeOptions {
  /// "host", "cuda", or "auto" for CUDA if it has a device.
  std::string platform = "host";
  /// Placed on the platform's devices in turn. At most 1024.
  int replicas = 1;
  /// From MakeHloCompiler(). Without one, only kernels can be loaded.
  std::shared_ptr<Compiler> compiler;
  KernelRegistry kernels;

  /// Where values, results and temporaries go by default: kDevice or kUnified.
  MemoryKind memory = MemoryKind::kDevice;
  /// 0 means the replica's share of its device, or of what a GPU has free at the start.
  int64_t memory_limit = 0;
  /// May be more than the device has, though much more can hang a GPU. 0 means the replica's share
  /// of the host's memory, or on a GPU the default of `memory_limit`.
  int64_t unified_memory_limit = 0;
  /// 0 means the replica's share of half the host's memory.
  int64_t pinned_memory_limit = 0;
  /// How long a request that is short of memory may wait for running work to free some.
  absl::Duration reclaim_timeout = absl::Seconds(5);

  /// Pinned memory for transfers, allocated as it is needed.
  int64_t staging_bytes = 128 << 20;
  /// Stages transfers even where the host could reach device memory directly.
  bool force_staging = false;

  /// What each feed holds. An empty one also admits one item of any size.
  int64_t feed_items = 256;
  int64_t feed_bytes = 64 << 20;

  /// For each client on each replica: with more requests unfinished than the first, acceptance
  /// waits for the work to end; beyond the second, requests get ResourceExhausted.
  int64_t pace_after_requests = 256;
  int64_t max_unfinished_requests = 4096;

  /// Divided among the replicas of the host platform. 0 means all cores that may be used.
  int host_threads = 0;

  /// "HOST:PORT" of the workers that take the replicas in turn, with their own compilers and
  /// kernels. If empty, the replicas are in this process.
  std::vector<std::string> workers;
  TlsFiles tls;
  /// From MakeCluster(). Needed with `workers`.
  std::shared_ptr<Cluster> cluster;
  /// With TLS, lets collectives go between workers directly and in clear, which is faster. Each
  /// worker must say so too. Otherwise they are relayed over the encrypted connections.
  bool trusted_network = false;
  /// How long a worker may be silent before it counts as lost, with its values.
  absl::Duration silence_limit = absl::Seconds(60);
};

}  // namespace chorus
