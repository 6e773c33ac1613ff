#include "chorus/runtime/plan/step_graph.h"

#include <algorithm>

namespace chorus::plan {
namespace {

// Sorts the nodes depth first, with the wishes of overwrites as extra edges. Where those close a
// cycle, the overwrite of the smallest value in it is given up, and will cost a copy.
class OverwriteSorter {
 public:
  OverwriteSorter(const Dataflow& flow, std::vector<Overwrite> overwrites, StepGraph& graph)
      : flow_(flow),
        overwrites_(std::move(overwrites)),
        graph_(graph),
        wishes_(graph.nodes.size()),
        given_up_(overwrites_.size()),
        state_(graph.nodes.size()),
        patience_(1'000'000 + 50 * std::ssize(state_)) {
    for (int i = 0; i < std::ssize(overwrites_); ++i) {
      const auto [id, writer] = overwrites_[i];
      const Value& value = flow.value(id);
      if (value.readers.empty() && value.origin->index() != writer) {
        wishes_[writer].push_back({value.origin->index(), i});
      }
      for (const int reader : value.readers) {
        if (reader != writer) wishes_[writer].push_back({reader, i});
      }
    }
  }

  void Run() {
    for (int node = 0; node < std::ssize(state_); ++node) {
      if (state_[node] == kNew) Enter(node, kRequired);
      while (!path_.empty()) Advance();
    }
    for (size_t node = 0; node < wishes_.size(); ++node) {
      for (const auto [before, overwrite] : wishes_[node]) {
        if (!given_up_[overwrite]) graph_.nodes[node].before.push_back(before);
      }
    }
  }

 private:
  enum State : uint8_t { kNew, kOpen, kDone };
  static constexpr int kRequired = -1;
  struct Edge {
    int node, overwrite;
  };
  struct Visit {
    Edge entered_by;
    size_t next = 0;
  };

  void Enter(int node, int overwrite) {
    state_[node] = kOpen;
    path_.push_back({{node, overwrite}});
  }

  void Advance() {
    const int node = path_.back().entered_by.node;
    const size_t next = path_.back().next++;
    const StepGraph::Ids& required = graph_.nodes[node].before;
    if (next >= required.size() + wishes_[node].size()) {
      state_[node] = kDone;
      graph_.written_order.push_back(node);
      path_.pop_back();
      return;
    }
    const Edge edge = next < required.size() ? Edge{required[next], kRequired}
                                             : wishes_[node][next - required.size()];
    if (state_[edge.node] == kDone) return;
    if (edge.overwrite != kRequired) {
      if (patience_ < 0) given_up_[edge.overwrite] = true;
      if (given_up_[edge.overwrite]) return;
    }
    const bool closes_cycle = state_[edge.node] == kOpen;
    if (!closes_cycle) return Enter(edge.node, edge.overwrite);
    BreakCycle(edge);
  }

  void BreakCycle(Edge closing) {
    const auto cost = [&](int overwrite) {
      return overwrite == kRequired ? INT64_MAX : flow_.value(overwrites_[overwrite].value).size;
    };
    int cheapest = closing.overwrite;
    size_t keep = path_.size();
    for (size_t i = path_.size() - 1; path_[i].entered_by.node != closing.node; --i, --patience_) {
      if (cost(path_[i].entered_by.overwrite) >= cost(cheapest)) continue;
      cheapest = path_[i].entered_by.overwrite;
      keep = i;
    }
    given_up_[cheapest] = true;
    for (; path_.size() > keep; path_.pop_back()) state_[path_.back().entered_by.node] = kNew;
  }

  const Dataflow& flow_;
  const std::vector<Overwrite> overwrites_;
  StepGraph& graph_;
  std::vector<std::vector<Edge>> wishes_;
  std::vector<bool> given_up_;
  std::vector<State> state_;
  std::vector<Visit> path_;
  int64_t patience_;  // Bounds the time spent on cycles.
};

std::vector<StepGraph::Bytes> Weigh(const Dataflow& flow, const Contract& contract,
                                    const Options& options) {
  std::vector<bool> is_result(flow.values().size()), is_tied(flow.values().size());
  for (size_t leaf = 0; leaf < contract.size(); ++leaf) {
    if (contract[leaf] >= 0 && flow.parameter_values()[contract[leaf]] != kNoValue) {
      is_tied[flow.parameter_values()[contract[leaf]]] = true;
    }
    int id = flow.root_values()[leaf];
    for (; id != kNoValue && !is_result[id]; id = flow.value(id).previous) is_result[id] = true;
  }
  std::vector<StepGraph::Bytes> bytes(flow.values().size());
  for (size_t id = 0; id < bytes.size(); ++id) {
    const Value& value = flow.values()[id];
    if (value.is_constant() || (value.is_parameter() && !is_tied[id])) continue;
    if (options.color(*value.origin, value.leaf) == MemoryKind::kPinnedHost) continue;
    bytes[id] = {value.size, is_result[id] || is_tied[value.head] ? 0 : value.size};
  }
  return bytes;
}

}  // namespace

StepGraph BuildStepGraph(const Dataflow& flow, const Contract& contract, const Options& options,
                         std::span<const int64_t> callee_peaks) {
  StepGraph graph{.nodes = std::vector<StepGraph::Node>(flow.order().size()),
                  .bytes = Weigh(flow, contract, options)};
  int last_effect = -1;
  for (const hlo::Instruction* it : flow.order()) {
    StepGraph::Node& node = graph.nodes[it->index()];
    for (const auto* edges : {&it->operands(), &it->control_predecessors()}) {
      for (const hlo::Instruction* before : *edges) node.before.push_back(before->index());
    }
    node.is_free = IsFree(*it);
    if (node.is_free) continue;
    if (it->HasSideEffect()) {
      if (last_effect >= 0) node.before.push_back(last_effect);
      last_effect = it->index();
    }
    if (!IsControlFlow(it->opcode())) node.scratch = options.scratch_bytes(*it);
    for (const hlo::Computation* callee : it->callees()) {
      node.scratch = std::max(node.scratch, callee_peaks[callee->id()]);
    }
  }
  for (int id = 0; id < std::ssize(flow.values()); ++id) {
    const Value& value = flow.value(id);
    if (graph.bytes[id].total == 0) continue;
    if (!value.is_parameter()) graph.nodes[value.origin->index()].writes.push_back(id);
    for (const int reader : value.readers) graph.nodes[reader].reads.push_back(id);
  }
  OverwriteSorter(flow, flow.Overwrites(contract, options), graph).Run();
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const int before : graph.nodes[node].before) graph.nodes[before].after.push_back(node);
  }
  return graph;
}

}  // namespace chorus::plan
