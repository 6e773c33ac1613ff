#include "chorus/runtime/hlo/module.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

namespace chorus::hlo {
namespace {

std::vector<Computation*> CalleesOf(const Computation& computation) {
  std::vector<Computation*> callees;
  for (const Instruction* instruction : computation.instructions()) {
    callees.insert(callees.end(), instruction->callees().begin(), instruction->callees().end());
  }
  return callees;
}

}  // namespace

Module::Module(std::string name) { config_.name = std::move(name); }

Module::~Module() = default;

std::vector<Computation*> Module::computations() const {
  std::vector<Computation*> all;
  all.reserve(computations_.size());
  for (const auto& computation : computations_) all.push_back(computation.get());
  return all;
}

std::vector<Computation*> Module::PostOrder() const {
  struct Visit {
    Computation* computation;
    std::vector<Computation*> callees;
    size_t next = 0;
  };
  std::vector<Computation*> order;
  std::vector<bool> seen(next_computation_id_);
  std::vector<Visit> path;
  const auto enter = [&](Computation* computation) {
    if (seen[computation->id()]) return;
    seen[computation->id()] = true;
    path.push_back({computation, CalleesOf(*computation)});
  };
  if (entry_ != nullptr) enter(entry_);
  while (!path.empty()) {
    Visit& visit = path.back();
    if (visit.next < visit.callees.size()) {
      enter(visit.callees[visit.next++]);
    } else {
      order.push_back(visit.computation);
      path.pop_back();
    }
  }
  return order;
}

Computation* Module::AddComputation(std::string name) {
  computations_.emplace_back(new Computation(this, next_computation_id_++, std::move(name)));
  return computations_.back().get();
}

Computation* Module::AddClone(const Computation& original) {
  Computation* clone = AddComputation(original.name());
  clone->set_root(clone->CloneFrom(original, nullptr));
  return clone;
}

bool Module::RemoveUnusedComputations() {
  std::vector<bool> used(next_computation_id_);
  for (const Computation* computation : PostOrder()) used[computation->id()] = true;
  return std::erase_if(computations_, [&](const auto& each) { return !used[each->id()]; }) > 0;
}

void Module::PairDonors() {
  if (config_.buffer_donor.empty()) return;
  const std::vector<Shape> results = entry_->root()->shape().Leaves();
  std::vector<bool> claimed(results.size());
  std::map<std::pair<int64_t, int64_t>, bool> taken;
  for (const LeafAlias& alias : config_.input_output_alias) {
    claimed[alias.result_leaf] = true;
    taken[{alias.operand, alias.operand_leaf}] = true;
  }
  const auto key = [](const Shape& shape) { return shape.WithoutLayout().ToString(); };
  std::map<std::string, std::deque<int64_t>> unclaimed;
  for (size_t leaf = 0; leaf < results.size(); ++leaf) {
    if (claimed[leaf] || !results[leaf].is_array()) continue;
    unclaimed[key(results[leaf])].push_back(static_cast<int64_t>(leaf));
  }
  std::vector<std::vector<Shape>> parameters;
  for (const Instruction* each : entry_->parameters()) parameters.push_back(each->shape().Leaves());
  for (const auto [parameter, leaf] : config_.buffer_donor) {
    std::deque<int64_t>& candidates = unclaimed[key(parameters[parameter][leaf])];
    if (candidates.empty() || std::exchange(taken[{parameter, leaf}], true)) continue;
    config_.input_output_alias.push_back({candidates.front(), parameter, leaf});
    candidates.pop_front();
  }
  config_.buffer_donor.clear();
}

std::unique_ptr<Module> Module::Clone() const {
  auto copy = std::make_unique<Module>();
  copy->config_ = config_;
  std::vector<Computation*> clones(next_computation_id_);
  for (const Computation* original : PostOrder()) {
    copy->entry_ = clones[original->id()] = copy->AddClone(*original);
    for (Instruction* instruction : copy->entry_->instructions()) {
      std::vector<Computation*> callees = instruction->callees();
      for (Computation*& callee : callees) callee = clones[callee->id()];
      instruction->set_callees(std::move(callees));
    }
  }
  return copy;
}

}  // namespace chorus::hlo
