// With CHORUS_TEST_WORKERS=N, every rig has its replicas on that many workers. They are in this
// process, so that they share its gate, but are reached only through loopback ports.

#include <cstdlib>

#include "chorus/actors/cluster/cluster.h"
#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

std::shared_ptr<void> StartWorkers(RuntimeOptions& options) {
  const char* const count = std::getenv("CHORUS_TEST_WORKERS");
  if (count == nullptr) return nullptr;
  auto workers = std::make_shared<std::vector<std::unique_ptr<WorkerServer>>>(std::stoi(count));
  for (std::unique_ptr<WorkerServer>& worker : *workers) {
    worker =
        Unwrap(WorkerServer::Start({.compiler = options.compiler, .kernels = options.kernels}));
    options.workers.push_back(worker->address());
  }
  options.cluster = MakeCluster();
  return workers;
}

[[maybe_unused]] const bool kInstalled = (Rig::start_workers = StartWorkers) != nullptr;

}  // namespace
}  // namespace chorus::testing
