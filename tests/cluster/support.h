#pragma once

#include "chorus/actors/cluster/cluster.h"
#include "tests/cluster/collective_programs.h"
#include "tests/support/rig.h"

namespace chorus::testing {

/// `options` on the workers at `addresses`.
inline RuntimeOptions On(std::vector<std::string> addresses, RuntimeOptions options = {}) {
  options.workers = std::move(addresses);
  options.cluster = MakeCluster();
  return options;
}

/// Workers in this process, behind loopback ports.
struct Workers {
  explicit Workers(int count,
                   const WorkerOptions& options = {.compiler = MakeCollectiveCompiler()}) {
    for (int i = 0; i < count; ++i) {
      servers.push_back(Unwrap(WorkerServer::Start(options)));
      addresses.push_back(servers.back()->address());
    }
  }

  std::vector<std::unique_ptr<WorkerServer>> servers;
  std::vector<std::string> addresses;
};

inline Literal Floats(int64_t count, float value) {
  return Literal::Vector<float>(std::vector(count, value));
}

/// Checks that an all-reduce over all replicas works.
inline void RequireSumWorks(Rig& rig, std::optional<ProgramId> sum_of_four = std::nullopt) {
  const int replicas = rig.runtime().replica_count();
  const Handle ones = rig.Put(Floats(4, 1));
  const Handle sum = rig.Run(sum_of_four ? *sum_of_four : rig.Load("all-reduce 4 1"), {ones});
  for (int replica = 0; replica < replicas; ++replica)
    REQUIRE(rig.Get(sum, replica) == Floats(4, static_cast<float>(replicas)));
  rig.Must(Release{{ones, sum}});
}

}  // namespace chorus::testing
