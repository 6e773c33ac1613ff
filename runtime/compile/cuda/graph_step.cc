#include "chorus/runtime/compile/cuda/graph_step.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/kernel_graph.h"

namespace chorus::compile {
namespace {

// Launching a graph costs about as much as launching this many kernels.
constexpr size_t kShortestGraph = 3;

using Launches = std::vector<const KernelLaunch*>;

class GraphStep final : public Step {
 public:
  /// `launches` are those of `steps`.
  GraphStep(Steps steps, Launches launches, const Gpus& gpus)
      : Step("control", "graph"), steps_(std::move(steps)), launches_(std::move(launches)) {
    for (const auto& gpu : gpus) devices_.push_back({gpu});
  }

  absl::Status Run(const Frame& frame) const override {
    Device& device = devices_[frame.device];
    // An observer wants to see each step.
    if (frame.context.observer != nullptr || ++device.runs < device.first_graph_run)
      return RunSteps(steps_, frame);
    if ((device.graph == nullptr ? Build(device, frame) : Update(device, frame)).ok())
      return device.graph->Launch(*frame.context.queue);
    // Nothing has run. If more than the graph is wrong, the steps will say so.
    device.graph = nullptr;
    device.first_graph_run = device.runs + device.retry_after;
    device.retry_after *= 2;
    return RunSteps(steps_, frame);
  }

 private:
  struct Device {
    std::shared_ptr<cuda::Gpu> gpu;
    std::unique_ptr<cuda::KernelGraph> graph;
    /// What the graph holds for each buffer of each launch.
    std::vector<std::byte*> addresses;
    int64_t runs = 0;
    /// A program that runs once does not pay for a graph.
    int64_t first_graph_run = 2;
    /// In runs. It grows with each failure, so that a lasting one costs little.
    int64_t retry_after = 1;
  };

  absl::Status Build(Device& device, const Frame& frame) const {
    device.graph = std::make_unique<cuda::KernelGraph>(device.gpu);
    device.addresses.clear();
    for (const KernelLaunch* launch : launches_) {
      CHORUS_RETURN_IF_ERROR(device.graph->Append(launch->function(frame.device), launch->size,
                                                  KernelArguments(*launch, frame).pointers()));
      for (const plan::Slice& buffer : launch->buffers)
        device.addresses.push_back(frame.Address(buffer));
    }
    return device.graph->Instantiate();
  }

  absl::Status Update(Device& device, const Frame& frame) const {
    auto held = device.addresses.begin();
    for (size_t node = 0; node < launches_.size(); ++node) {
      bool moved = false;
      for (const plan::Slice& buffer : launches_[node]->buffers) {
        std::byte* const address = frame.Address(buffer);
        moved |= std::exchange(*held++, address) != address;
      }
      if (!moved) continue;
      CHORUS_RETURN_IF_ERROR(
          device.graph->Update(node, KernelArguments(*launches_[node], frame).pointers()));
    }
    return absl::OkStatus();
  }

  const Steps steps_;
  const Launches launches_;
  mutable std::vector<Device> devices_;
};

}  // namespace

Steps GroupIntoGraphs(Steps steps, const Gpus& gpus) {
  Steps grouped, run;
  Launches launches;
  const auto end_run = [&] {
    if (launches.size() >= kShortestGraph) {
      grouped.push_back(std::make_unique<GraphStep>(std::exchange(run, {}), launches, gpus));
    }
    for (StepPtr& step : std::exchange(run, {})) grouped.push_back(std::move(step));
    launches.clear();
  };
  for (StepPtr& step : steps) {
    if (const auto* kernels = dynamic_cast<const KernelStep*>(step.get())) {
      for (const KernelLaunch& launch : kernels->launches()) launches.push_back(&launch);
      run.push_back(std::move(step));
    } else {
      end_run();
      grouped.push_back(std::move(step));
    }
  }
  end_run();
  return grouped;
}

}  // namespace chorus::compile
