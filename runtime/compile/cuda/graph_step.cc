#include "chorus/runtime/compile/cuda/graph_step.h"

#include <algorithm>
#include <span>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::compile {
namespace {

// Launching a graph costs about as much as launching this many kernels.
constexpr size_t kShortestGraph = 3;
constexpr size_t kGraphsPerDevice = 8;
// Another thread can ruin a capture by waiting for the whole device.
constexpr int kCaptureAttempts = 4;

class GraphStep final : public Step {
 public:
  GraphStep(Steps steps, const Gpus& gpus, size_t allocations)
      : Step("control", "graph"), steps_(std::move(steps)), allocations_(allocations) {
    for (const auto& gpu : gpus) devices_.push_back({gpu});
  }

  ~GraphStep() override {
    for (const Device& device : devices_) {
      for (const Recent& recent : device.recent) Discard(device, recent.graph);
    }
  }

  absl::Status Run(const Frame& frame) const override {
    Device& device = devices_[frame.device];
    // An observer wants to see each step.
    if (frame.context.observer != nullptr || device.failed_captures == kCaptureAttempts)
      return RunSteps(steps_, frame);
    if (!Recall(device, frame.context.replica, {frame.bases, allocations_}))
      return RunSteps(steps_, frame);

    CUgraphExec& graph = device.recent.front().graph;
    if (graph == nullptr) {
      const absl::StatusOr<CUgraphExec> captured = Capture(*device.gpu->context(), frame);
      if (!captured.ok()) {
        // Nothing has run. If more than the capture is wrong, the steps will say so.
        if (!frame.context.cancellation->cancelled()) ++device.failed_captures;
        return RunSteps(steps_, frame);
      }
      graph = *captured;
    }
    return device.gpu->context()->Check(
        device.gpu->driver().GraphLaunch(graph, cuda::StreamOf(*frame.context.queue)),
        "launching a graph");
  }

 private:
  struct Recent {
    int rank = 0;
    std::vector<std::byte*> bases;
    CUgraphExec graph = nullptr;
  };
  struct Device {
    std::shared_ptr<cuda::Gpu> gpu;
    std::vector<Recent> recent;  // The latest first.
    int failed_captures = 0;
  };

  /// Puts `rank` and `bases` first among the recent ones. True if they were there before.
  static bool Recall(Device& device, int rank, std::span<std::byte* const> bases) {
    std::vector<Recent>& recent = device.recent;
    auto entry = std::ranges::find_if(recent, [&](const Recent& other) {
      return other.rank == rank && std::ranges::equal(other.bases, bases);
    });
    const bool known = entry != recent.end();
    if (!known) {
      if (recent.size() < kGraphsPerDevice) recent.emplace_back();
      entry = recent.end() - 1;
      Discard(device, std::exchange(entry->graph, nullptr));
      entry->rank = rank;
      entry->bases.assign(bases.begin(), bases.end());
    }
    std::rotate(recent.begin(), entry, entry + 1);
    return known;
  }

  // The driver keeps a graph that is still running until it has ended.
  static void Discard(const Device& device, CUgraphExec graph) {
    if (graph == nullptr) return;
    device.gpu->Dispose([graph](const cuda::Driver& driver) { driver.GraphExecDestroy(graph); });
  }

  absl::StatusOr<CUgraphExec> Capture(cuda::Context& context, const Frame& frame) const {
    const cuda::Driver& driver = context.driver();
    const CUstream stream = cuda::StreamOf(*frame.context.queue);
    CHORUS_RETURN_IF_ERROR(
        context.Check(driver.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                      "capturing a graph"));
    absl::Status status = RunSteps(steps_, frame);
    CUgraph graph = nullptr;
    status.Update(context.Check(driver.StreamEndCapture(stream, &graph), "capturing a graph"));
    CUgraphExec executable = nullptr;
    if (status.ok()) {
      status = context.Check(driver.GraphInstantiateWithFlags(&executable, graph, 0),
                             "instantiating a graph");
    }
    if (graph != nullptr) driver.GraphDestroy(graph);
    CHORUS_RETURN_IF_ERROR(status);
    return executable;
  }

  const Steps steps_;
  const size_t allocations_;
  mutable std::vector<Device> devices_;
};

}  // namespace

Steps GroupIntoGraphs(Steps steps, const Gpus& gpus, size_t allocations) {
  Steps grouped;
  for (auto first = steps.begin(); first != steps.end();) {
    const auto end =
        std::find_if_not(first, steps.end(), [](auto& step) { return step->capturable(); });
    if (static_cast<size_t>(end - first) < kShortestGraph) {
      grouped.push_back(std::move(*first++));
      continue;
    }
    grouped.push_back(std::make_unique<GraphStep>(
        Steps(std::make_move_iterator(first), std::make_move_iterator(end)), gpus, allocations));
    first = end;
  }
  return grouped;
}

}  // namespace chorus::compile
