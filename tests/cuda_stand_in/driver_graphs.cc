// The driver's calls that capture, build, update and launch graphs.

#include <algorithm>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/kernels.h"
#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

struct Node {
  /// Null for one that was captured.
  CUgraphNode handle = nullptr;
  Command command;
};

struct Graph : Resource {
  static constexpr const char* kKind = "graph";
  /// In the order in which they run.
  std::vector<Node> nodes;
};

struct ExecutableGraph : Graph {
  static constexpr const char* kKind = "executable graph";
  CUgraph source = nullptr;
  Point last_launch;
};

std::vector<Node>::iterator FindNode(Graph& graph, CUgraphNode handle) {
  const auto node = std::ranges::find(graph.nodes, handle, &Node::handle);
  Require(handle != nullptr && node != graph.nodes.end(), "the node is not the graph's");
  return node;
}

Command CommandOf(const CUDA_KERNEL_NODE_PARAMS& node) {
  Require(node.extra == nullptr, "the stand-in takes no packed arguments");
  return KernelCommand(LoadedKernel(node.func), {node.gridDimX, node.gridDimY, node.gridDimZ},
                       {node.blockDimX, node.blockDimY, node.blockDimZ}, node.sharedMemBytes,
                       node.kernelParams);
}

}  // namespace

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Call("cuThreadExchangeStreamCaptureMode", kReleases,
              [&] { std::swap(*mode, CaptureMode()); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Call("cuStreamBeginCapture", kContext, [&] {
    Stream& stream = Uncaptured(handle);
    stream.capture = Stream::Capture{mode, std::this_thread::get_id()};
    TheMachine().capturing_streams.push_back(stream.shared_from_this());
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  const CUresult result = Call("cuStreamEndCapture", kContext | kReleases, [&] {
    Stream& stream = Get<Stream>(handle);
    if (!stream.capture || (stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                            stream.capture->thread != std::this_thread::get_id())) {
      throw Failure{CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "this thread began no such capture"};
    }
    std::erase(TheMachine().capturing_streams, stream.shared_from_this());
    Stream::Capture capture = *std::exchange(stream.capture, std::nullopt);
    if (capture.invalid) throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    std::vector<Node>& nodes = Create<Graph>(graph).nodes;
    for (Command& command : capture.commands) nodes.push_back({nullptr, std::move(command)});
  });
  // A capture that ends in an error gives no graph.
  if (result != CUDA_SUCCESS && *graph != nullptr) cuGraphDestroy(std::exchange(*graph, nullptr));
  return result;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  return Call("cuGraphCreate", kContext, [&] {
    Require(flags == 0, "the flags must be 0");
    Create<Graph>(graph);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Call("cuGraphDestroy", kContext | kReleases, [&] { Destroy<Graph>(graph); });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph handle, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return Call("cuGraphAddKernelNode", kContext, [&] {
    Graph& graph = Get<Graph>(handle);
    // A node runs as early as it may, which exposes a missing dependency.
    auto place = graph.nodes.begin();
    for (const CUgraphNode earlier : std::span(dependencies, count))
      place = std::max(place, FindNode(graph, earlier) + 1);
    const auto added = reinterpret_cast<CUgraphNode>(TheMachine().next_handle += 16);
    graph.nodes.insert(place, {added, CommandOf(*parameters)});
    *node = added;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return Call("cuGraphInstantiateWithFlags", kContext | kBlocks, [&] {
    Require(flags == 0, "unexpected flags");
    const Graph& source = Get<Graph>(graph);
    auto& created = Create<ExecutableGraph>(executable);
    created.nodes = source.nodes;
    created.source = graph;
  });
}

// Launches that are already queued have their own copies of the commands.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return Call("cuGraphExecKernelNodeSetParams", kContext, [&] {
    auto& graph = Get<ExecutableGraph>(executable);
    FindNode(Get<Graph>(graph.source), node);  // A node ends with the graph that it was added to.
    FindNode(graph, node)->command = CommandOf(*parameters);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Call("cuGraphExecDestroy", kContext | kReleases,
              [&] { Destroy<ExecutableGraph>(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return Call("cuGraphLaunch", kContext, [&] {
    auto& graph = Get<ExecutableGraph>(executable);
    Stream& stream = Uncaptured(handle);
    if (graph.last_launch.stream) {
      Enqueue(stream, {.name = "cuGraphLaunch", .after = {graph.last_launch}});
    }
    for (const Node& node : graph.nodes) Enqueue(stream, node.command);
    graph.last_launch = stream.end();
  });
}

}  // extern "C"
}  // namespace chorus::stand_in
