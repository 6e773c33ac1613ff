#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "chorus/runtime/cuda/module.h"

namespace chorus::cuda {

/// A CUDA graph that launches kernels one after another. It is built node by node, since capturing
/// a stream would fail the application's cudaDeviceSynchronize.
///
/// One thread at a time uses it, with its GPU's context current; any thread may destroy it. Its
/// kernels' modules must outlive it. After a failure it is good only for destroying.
class KernelGraph {
 public:
  explicit KernelGraph(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}
  /// Launches that are queued still run.
  ~KernelGraph();
  KernelGraph(const KernelGraph&) = delete;
  KernelGraph& operator=(const KernelGraph&) = delete;

  /// Adds a node, before Instantiate(). The arguments are as for Launch(), and are copied.
  absl::Status Append(CUfunction kernel, LaunchSize size, void** arguments);
  absl::Status Instantiate();
  /// Gives the node at `index` new arguments, for the launches that are not yet queued.
  absl::Status Update(size_t index, void** arguments);
  absl::Status Launch(CommandQueue& queue);

 private:
  struct Node {
    CUDA_KERNEL_NODE_PARAMS With(void** arguments) const;

    CUfunction kernel;
    LaunchSize size;
    CUgraphNode handle = nullptr;
  };

  const std::shared_ptr<Gpu> gpu_;
  std::vector<Node> nodes_;
  /// It owns the nodes, by which the executable is updated.
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
};

}  // namespace chorus::cuda
