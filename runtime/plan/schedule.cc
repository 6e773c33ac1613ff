#include "chorus/runtime/plan/schedule.h"

#include <algorithm>
#include <queue>

namespace chorus::plan {
namespace {

// Runs nodes one at a time and follows the live bytes. If eager, it also runs each node as soon
// as that is possible without growing them.
class Simulation {
 public:
  Simulation(const Dataflow& flow, const StepGraph& graph, bool eager)
      : flow_(flow),
        graph_(graph),
        eager_(eager),
        nodes_(graph.nodes.size()),
        values_(graph.bytes.size()) {
    for (int id = 0; id < std::ssize(values_); ++id) {
      const Value& value = flow.value(id);
      const StepGraph::Bytes& bytes = graph.bytes[id];
      values_[id].unread = static_cast<int>(value.readers.size()) + (value.in_root ? 1 : 0);
      for (const int reader : value.readers) values_[id].readers ^= reader;
      negligible_ = std::max(negligible_, bytes.temporary / 1024);
      if (values_[id].unread == 0) continue;
      if (value.is_parameter()) live_.total += bytes.total;
      nodes_[value.origin->index()].growth += bytes.temporary;
      if (values_[id].unread == 1 && !value.in_root)
        nodes_[values_[id].readers].growth -= bytes.temporary;
    }
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      nodes_[node].waiting = static_cast<int>(graph.nodes[node].before.size());
      Offer(node);
    }
    RunEagerNodes();
  }

  bool done(int node) const { return nodes_[node].done; }

  void Run(int node) {
    if (!done(node)) RunOne(node);
    RunEagerNodes();
  }

  // Runs whichever ready node grows memory least, until none is left.
  void RunGreedily() {
    while (!ready_.empty()) {
      const int node = -ready_.top().second;
      ready_.pop();
      Run(node);
    }
  }

  Schedule Take() { return {std::move(order_), peak_.temporary, peak_.temporary + peak_.total}; }

 private:
  struct NodeState {
    int waiting = 0;
    bool done = false;
    int64_t growth = 0;  // Of the temporary bytes, if it ran now.
  };
  struct ValueState {
    int unread = 0;
    int readers = 0;  // The exclusive or of those yet to run, which names the last one.
  };

  void Offer(int node) {
    const NodeState& state = nodes_[node];
    if (!eager_ || state.waiting > 0 || state.done) return;
    if (state.growth <= negligible_) {
      eager_nodes_.push(-node);
    } else {
      ready_.emplace(-state.growth, -node);
    }
  }

  void RunEagerNodes() {
    while (!eager_nodes_.empty()) {
      const int node = -eager_nodes_.top();
      eager_nodes_.pop();
      if (!done(node)) RunOne(node);
    }
  }

  void Change(int id, int sign) {
    live_.total += sign * graph_.bytes[id].total;
    live_.temporary += sign * graph_.bytes[id].temporary;
  }

  void RunOne(int index) {
    const StepGraph::Node& node = graph_.nodes[index];
    nodes_[index].done = true;
    order_.push_back(index);
    StepGraph::Bytes shared;
    for (const int id : node.writes) {
      Change(id, 1);
      const int previous = flow_.value(id).previous;
      if (previous == kNoValue || values_[previous].unread != 1) continue;
      shared.total += graph_.bytes[previous].total;
      shared.temporary += graph_.bytes[previous].temporary;
    }
    peak_.total = std::max(peak_.total, live_.total - shared.total + node.scratch);
    peak_.temporary = std::max(peak_.temporary, live_.temporary - shared.temporary + node.scratch);
    for (const int id : node.writes) {
      if (values_[id].unread == 0) Change(id, -1);
    }
    for (const int id : node.reads) {
      ValueState& value = values_[id];
      value.readers ^= index;
      if (--value.unread == 0) Change(id, -1);
      if (value.unread != 1 || flow_.value(id).in_root) continue;
      nodes_[value.readers].growth -= graph_.bytes[id].temporary;
      Offer(value.readers);
    }
    for (const int after : node.after) {
      --nodes_[after].waiting;
      Offer(after);
    }
  }

  const Dataflow& flow_;
  const StepGraph& graph_;
  const bool eager_;
  std::vector<NodeState> nodes_;
  std::vector<ValueState> values_;
  // Nodes are negated, so that ties go to the one written first.
  std::priority_queue<int> eager_nodes_;
  std::priority_queue<std::pair<int64_t, int>> ready_;
  int64_t negligible_ = 0;
  StepGraph::Bytes live_, peak_;
  std::vector<int> order_;
};

int64_t TemporaryBytes(const StepGraph& graph, const StepGraph::Ids& values) {
  int64_t bytes = 0;
  for (const int id : values) bytes += graph.bytes[id].temporary;
  return bytes;
}

// Whether each step depends on the one written before it, which leaves nothing to choose.
bool IsOnlyOrder(const StepGraph& graph) {
  std::vector<int> depth(graph.nodes.size());  // The most steps on a path that ends there.
  int steps = 0;
  for (const int index : graph.written_order) {
    for (const int before : graph.nodes[index].before)
      depth[index] = std::max(depth[index], depth[before]);
    if (!graph.nodes[index].is_free && ++depth[index] != ++steps) return false;
  }
  return true;
}

// Runs each of `goals` after only what it needs, in the order of `needs`.
std::vector<int> DepthFirst(const std::vector<StepGraph::Ids>& needs,
                            const std::vector<int>& goals) {
  std::vector<int> order;
  std::vector<bool> seen(needs.size());
  std::vector<std::pair<int, size_t>> path;
  const auto enter = [&](int node) {
    if (!seen[node]) path.emplace_back(node, 0);
    seen[node] = true;
  };
  for (const int goal : goals) {
    for (enter(goal); !path.empty();) {
      auto& [node, next] = path.back();
      if (next < needs[node].size()) {
        enter(needs[node][next++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

// Each node's predecessors, those first that need the most memory beyond what they leave behind.
// This is Sethi and Ullman's order, which is the best one for a tree.
std::vector<StepGraph::Ids> HungriestFirst(const StepGraph& graph) {
  std::vector<StepGraph::Ids> needs(graph.nodes.size());
  std::vector<double> peak(needs.size()), left(needs.size());
  for (const int index : graph.written_order) {
    const StepGraph::Node& node = graph.nodes[index];
    needs[index] = node.before;
    std::ranges::sort(needs[index], {}, [&](int n) { return std::pair(left[n] - peak[n], n); });
    double held = 0;
    for (const int before : needs[index]) {
      peak[index] = std::max(peak[index], held + peak[before]);
      held += left[before];
    }
    const auto written = static_cast<double>(TemporaryBytes(graph, node.writes));
    left[index] = node.is_free ? (node.before.size() == 1 ? held : 0) : written;
    peak[index] = std::max(peak[index], held + written + static_cast<double>(node.scratch));
  }
  return needs;
}

}  // namespace

std::vector<Schedule> ProposeSchedules(const Dataflow& flow, const StepGraph& graph) {
  std::vector<Schedule> schedules;
  const auto keep = [&](Simulation& simulation) {
    Schedule schedule = simulation.Take();
    if (std::ranges::count(schedules, schedule.order, &Schedule::order) == 0)
      schedules.push_back(std::move(schedule));
  };
  const auto follow = [&](const std::vector<int>& order) {
    for (const bool eager : {false, true}) {
      Simulation simulation(flow, graph, eager);
      for (const int node : order) simulation.Run(node);
      keep(simulation);
    }
  };
  follow(graph.written_order);
  if (IsOnlyOrder(graph)) return schedules;

  // As written, but what is sure to grow memory waits until it is needed; then all on demand.
  std::vector<int> steady, sinks;
  for (const int index : graph.written_order) {
    const StepGraph::Node& node = graph.nodes[index];
    const bool grows = TemporaryBytes(graph, node.writes) > TemporaryBytes(graph, node.reads);
    if (node.after.empty() || (!grows && !node.is_free)) steady.push_back(index);
    if (node.after.empty()) sinks.push_back(index);
  }
  const std::vector<StepGraph::Ids> needs = HungriestFirst(graph);
  follow(DepthFirst(needs, steady));
  follow(DepthFirst(needs, sinks));

  Simulation greedy(flow, graph, /*eager=*/true);
  greedy.RunGreedily();
  keep(greedy);
  std::ranges::stable_sort(schedules, {}, &Schedule::cost);
  return schedules;
}

}  // namespace chorus::plan
