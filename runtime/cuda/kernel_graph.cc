#include "chorus/runtime/cuda/kernel_graph.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {

CUDA_KERNEL_NODE_PARAMS KernelGraph::Node::With(void** arguments) const {
  return {.func = kernel,
          .gridDimX = size.blocks,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = size.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = arguments};
}

KernelGraph::~KernelGraph() {
  if (graph_ == nullptr) return;
  gpu_->Dispose([graph = graph_, executable = executable_](const Driver& driver) {
    if (executable != nullptr) driver.GraphExecDestroy(executable);
    driver.GraphDestroy(graph);
  });
}

absl::Status KernelGraph::Append(CUfunction kernel, LaunchSize size, void** arguments) {
  Context& context = *gpu_->context();
  if (graph_ == nullptr) {
    CUgraph graph = nullptr;
    CHORUS_RETURN_IF_ERROR(
        context.Check(context.driver().GraphCreate(&graph, 0), "creating a graph"));
    graph_ = graph;
  }
  Node node = {kernel, size};
  const CUDA_KERNEL_NODE_PARAMS parameters = node.With(arguments);
  const CUgraphNode* const previous = nodes_.empty() ? nullptr : &nodes_.back().handle;
  CHORUS_RETURN_IF_ERROR(
      context.Check(context.driver().GraphAddKernelNode(&node.handle, graph_, previous,
                                                        previous == nullptr ? 0 : 1, &parameters),
                    "adding a kernel to a graph"));
  nodes_.push_back(node);
  return absl::OkStatus();
}

absl::Status KernelGraph::Instantiate() {
  CUgraphExec executable = nullptr;
  CHORUS_RETURN_IF_ERROR(gpu_->context()->Check(
      gpu_->driver().GraphInstantiateWithFlags(&executable, graph_, 0), "instantiating a graph"));
  executable_ = executable;
  return absl::OkStatus();
}

absl::Status KernelGraph::Update(size_t index, void** arguments) {
  const CUDA_KERNEL_NODE_PARAMS parameters = nodes_[index].With(arguments);
  return gpu_->context()->Check(
      gpu_->driver().GraphExecKernelNodeSetParams(executable_, nodes_[index].handle, &parameters),
      "updating a graph");
}

absl::Status KernelGraph::Launch(CommandQueue& queue) {
  return gpu_->context()->Check(gpu_->driver().GraphLaunch(executable_, StreamOf(queue)),
                                "launching a graph");
}

}  // namespace chorus::cuda
