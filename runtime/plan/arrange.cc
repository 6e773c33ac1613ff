#include "chorus/runtime/plan/arrange.h"

#include <algorithm>
#include <optional>

#include "chorus/runtime/plan/copies.h"
#include "chorus/runtime/plan/lodging.h"
#include "chorus/runtime/plan/schedule.h"

namespace chorus::plan {
namespace {

using hlo::Computation;
using hlo::Instruction;

class Arranger {
 public:
  Arranger(const std::vector<Computation*>& computations, CallingConventions& conventions,
           const Options& options)
      : module_(*computations.back()->parent()),
        conventions_(conventions),
        options_(options),
        peaks_(module_.computation_id_limit()) {
    for (const Computation* each : computations) instructions_ += each->instruction_count();
  }

  const Statistics::Total& copies() const { return copies_; }

  // Readers first move ahead of what overwrites their values, so that few copies are needed. The
  // copies are then scheduled like any other step.
  void Arrange(Computation& computation) {
    const Contract& contract = conventions_.ContractOf(computation);
    const Ordering ordering = options_.ordering(computation);
    const Dataflow& flow = conventions_.FlowOf(computation);
    std::optional<StepGraph> graph;

    if (ordering != Ordering::kAsWritten) {
      graph = BuildStepGraph(flow, contract, options_, peaks_);
      if (Reorder(computation, flow.order(), graph->written_order)) graph.reset();
    }
    const std::vector<const Instruction*> copies = InsertCopies(flow, contract, options_);
    for (const Instruction* copy : copies) copies_.bytes += options_.size(copy->shape());
    copies_.count += std::ssize(copies);
    if (!copies.empty()) {
      graph.reset();
      conventions_.Reanalyze(computation);
    }
    if (ordering == Ordering::kAsWritten) return;
    if (ordering == Ordering::kDependencies) return OrderOverwrites(flow, contract, options_);

    if (!graph) graph = BuildStepGraph(flow, contract, options_, peaks_);
    const std::vector<Schedule> schedules = ProposeSchedules(flow, *graph);
    const std::vector<Instruction*> nodes = computation.instructions();
    const Schedule& best = &computation == module_.entry() ? Try(nodes, schedules) : schedules[0];
    peaks_[computation.id()] = best.peak;
    Reorder(computation, nodes, best.order);
  }

 private:
  // False if that is its order already.
  bool Reorder(Computation& computation, const std::vector<Instruction*>& nodes,
               const std::vector<int>& indices) {
    std::vector<Instruction*> order;
    order.reserve(indices.size());
    for (const int index : indices) order.push_back(nodes[index]);
    if (order == conventions_.FlowOf(computation).order()) return false;
    computation.SetOrder(order);
    conventions_.Reanalyze(computation);
    return true;
  }

  // The scheduler's estimates know nothing of sharing, so the entry's best schedules are measured:
  // all of them in a small module, and only as many as are cheap in a large one.
  const Schedule& Try(const std::vector<Instruction*>& nodes,
                      const std::vector<Schedule>& schedules) {
    constexpr size_t kInstructionsToMeasure = 20'000;
    const size_t count = std::min(schedules.size(), kInstructionsToMeasure / instructions_);
    if (count < 2 || !options_.reuse) return schedules[0];
    Options quick = options_;
    quick.budget = {.work = 0};
    size_t best = 0;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < count && least > 0; ++i) {
      Reorder(*module_.entry(), nodes, schedules[i].order);
      const Buffers buffers = FindBuffers(module_, conventions_, options_);
      std::vector<Lodging> lodgings(buffers.buffers.size());
      int64_t peak = 0;
      for (int color = 0; color < kMemoryKinds; ++color) {
        peak += Lodge(buffers, static_cast<MemoryKind>(color), quick, lodgings);
      }
      if (peak < least) best = i;
      least = std::min(least, peak);
    }
    return schedules[best];
  }

  hlo::Module& module_;
  CallingConventions& conventions_;
  const Options& options_;
  std::vector<int64_t> peaks_;  // By computation id.
  size_t instructions_ = 0;
  Statistics::Total copies_;
};

}  // namespace

Statistics::Total Arrange(const std::vector<Computation*>& computations,
                          CallingConventions& conventions, const Options& options) {
  Arranger arranger(computations, conventions, options);
  for (Computation* computation : computations) arranger.Arrange(*computation);
  return arranger.copies();
}

}  // namespace chorus::plan
