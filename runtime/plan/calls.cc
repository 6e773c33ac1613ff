#include "chorus/runtime/plan/calls.h"

#include <algorithm>
#include <unordered_set>

namespace chorus::plan {
namespace {

using hlo::Computation;
using hlo::Instruction;
using hlo::LeafAlias;
using hlo::Opcode;

// The operand leaves that become the parameter leaves of one callee of a call or conditional.
struct Arguments {
  std::vector<LeafAlias> places;
  std::vector<int> values;
  // The parameter leaf that receives each value; -1 if several do.
  std::unordered_map<int, int64_t> receiver;
};

Arguments ArgumentsOf(const Instruction& step, int callee, const Dataflow& flow) {
  const bool is_call = step.opcode() == Opcode::kCall;
  Arguments arguments;
  for (int i = is_call ? 0 : callee + 1; i < (is_call ? step.operand_count() : callee + 2); ++i) {
    const std::span<const int> values = flow.ValuesOf(*step.operand(i));
    for (int64_t leaf = 0; leaf < std::ssize(values); ++leaf) {
      const auto [at, first] = arguments.receiver.emplace(values[leaf], arguments.values.size());
      if (!first) at->second = -1;
      arguments.places.push_back({0, i, leaf});
      arguments.values.push_back(values[leaf]);
    }
  }
  return arguments;
}

}  // namespace

std::vector<Computation*> SeparateCallees(hlo::Module& module) {
  std::vector<Computation*> reachable = module.PostOrder();
  std::ranges::reverse(reachable);
  std::unordered_set<const Computation*> taken;  // Thread-local, or claimed by a caller.
  for (const Computation* computation : reachable) {
    const bool is_local = taken.contains(computation);
    for (const Instruction* it : computation->instructions()) {
      if (!is_local && IsControlFlow(it->opcode())) continue;
      taken.insert(it->callees().begin(), it->callees().end());
    }
  }
  std::vector<Computation*> global = {module.entry()};
  for (size_t next = 0; next < global.size(); ++next) {
    for (Instruction* it : global[next]->instructions()) {
      if (!IsControlFlow(it->opcode())) continue;
      std::vector<Computation*> callees = it->callees();
      for (Computation*& callee : callees) {
        if (!taken.insert(callee).second) taken.insert(callee = module.AddClone(*callee));
        global.push_back(callee);
      }
      it->set_callees(std::move(callees));
    }
  }
  std::ranges::reverse(global);
  return global;
}

CallingConventions::CallingConventions(const std::vector<Computation*>& computations,
                                       const Options& options)
    : options_(options),
      flows_(computations.back()->parent()->computation_id_limit()),
      contracts_(flows_.size()),
      sources_(flows_.size()) {
  DecideEntry(*computations.back());
  const auto decide = [&](const Instruction& step, const Dataflow& flow) {
    const bool loops = step.opcode() == Opcode::kWhile;
    return passings_[&step] = loops ? DecideWhile(step) : DecideBranches(step, flow);
  };
  for (Computation* computation : computations) {
    const Dataflow& flow = flows_[computation->id()].emplace(*computation, options, decide);
    for (const int id : flow.root_values()) {
      Source& source = sources_[computation->id()].emplace_back();
      if (id == kNoValue) continue;
      const int head = flow.value(id).head;
      source = {flow.value(head).parameter_leaf, head != id};
    }
  }
}

void CallingConventions::Reanalyze(Computation& computation) {
  const auto recall = [&](const Instruction& step, const Dataflow&) { return passings_.at(&step); };
  *flows_[computation.id()] = Dataflow(computation, options_, recall);
}

void CallingConventions::DecideEntry(const Computation& entry) {
  std::vector<int64_t> first_leaf = {0};
  for (const Instruction* parameter : entry.parameters()) {
    first_leaf.push_back(first_leaf.back() + parameter->shape().leaf_count());
  }
  Contract& contract = contracts_[entry.id()];
  contract.assign(entry.root()->shape().leaf_count(), kOwnMemory);
  donated_.resize(first_leaf.back());
  for (const LeafAlias& alias : entry.parent()->config().input_output_alias) {
    contract[alias.result_leaf] = first_leaf[alias.operand] + alias.operand_leaf;
    donated_[contract[alias.result_leaf]] = true;
  }
}

Passing CallingConventions::DecideWhile(const Instruction& loop) {
  contracts_[loop.while_condition()->id()] = {kAnywhere};
  Contract& contract = contracts_[loop.while_body()->id()];
  Passing passing;
  for (const Source& source : sources_[loop.while_body()->id()]) {
    const int64_t leaf = std::ssize(contract);
    const bool invariant = source.parameter_leaf == leaf && !source.updated;
    contract.push_back(invariant ? kAnywhere : leaf);
    (invariant ? passing.forwarded : passing.in_place).push_back({leaf, 0, leaf});
  }
  return passing;
}

Passing CallingConventions::DecideBranches(const Instruction& step, const Dataflow& flow) {
  const int64_t leaves = step.shape().leaf_count();
  const int branches = static_cast<int>(step.callees().size());
  std::vector<Arguments> arguments;
  for (int b = 0; b < branches; ++b) {
    arguments.push_back(ArgumentsOf(step, b, flow));
    contracts_[step.callee(b)->id()].assign(leaves, kOwnMemory);
  }
  const auto source = [&](int b, int64_t leaf) { return sources_[step.callee(b)->id()][leaf]; };
  const auto source_value = [&](int b, int64_t leaf) {
    const int64_t from = source(b, leaf).parameter_leaf;
    return from < 0 ? kNoValue : arguments[b].values[from];
  };
  const auto pair = [&](int b, int64_t parameter_leaf, int64_t leaf) {
    const LeafAlias& place = arguments[b].places[parameter_leaf];
    return LeafAlias{leaf, place.operand, place.operand_leaf};
  };

  Passing passing;
  std::unordered_set<int> claimed = {kNoValue};
  for (int64_t leaf = 0; leaf < leaves; ++leaf) {
    const int value = source_value(0, leaf);
    bool unchanged = value != kNoValue;
    for (int b = 0; b < branches && unchanged; ++b) {
      unchanged = source_value(b, leaf) == value && !source(b, leaf).updated;
    }
    if (!unchanged) continue;
    claimed.insert(value);
    passing.forwarded.push_back(pair(0, source(0, leaf).parameter_leaf, leaf));
    for (const Computation* callee : step.callees()) contracts_[callee->id()][leaf] = kAnywhere;
  }

  // A result takes over an operand that some branch updates or, failing that, returns.
  for (const bool updated : {true, false}) {
    for (int64_t leaf = 0; leaf < leaves; ++leaf) {
      const auto undecided = [&](const Computation* c) {
        return contracts_[c->id()][leaf] == kOwnMemory;
      };
      if (!std::ranges::all_of(step.callees(), undecided)) continue;
      int chosen = 0;
      while (chosen < branches && (source(chosen, leaf).updated != updated ||
                                   claimed.contains(source_value(chosen, leaf)))) {
        ++chosen;
      }
      if (chosen == branches) continue;
      const int value = source_value(chosen, leaf);
      const auto receives_twice = [&](const Arguments& each) {
        return each.receiver.contains(value) && each.receiver.at(value) < 0;
      };
      if (IsKnownReadOnly(flow.value(value)) || std::ranges::any_of(arguments, receives_twice))
        continue;
      claimed.insert(value);
      for (int b = 0; b < branches; ++b) {
        const auto receiver = arguments[b].receiver.find(value);
        if (receiver == arguments[b].receiver.end()) continue;
        contracts_[step.callee(b)->id()][leaf] = receiver->second;
        passing.in_place.push_back(pair(b, receiver->second, leaf));
      }
    }
  }
  return passing;
}

bool CallingConventions::IsKnownReadOnly(const Value& value) const {
  const Computation* computation = value.origin->parent();
  const bool in_entry = computation == computation->parent()->entry();
  return value.is_constant() ||
         (in_entry && value.is_parameter() && !donated_[value.parameter_leaf]);
}

}  // namespace chorus::plan
