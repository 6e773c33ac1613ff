#pragma once

// The call graph, and how values pass along it.

#include <optional>
#include <unordered_map>
#include <vector>

#include "chorus/runtime/plan/dataflow.h"

namespace chorus::plan {

/// Clones computations until each global one has one caller and no thread-local use. Returns the
/// global computations, each after those that it calls.
std::vector<hlo::Computation*> SeparateCallees(hlo::Module& module);

/// Decides, from the leaves of the call graph up, which values control flow passes through or
/// updates in place. The decisions hold while computations are reordered and gain copies.
class CallingConventions {
 public:
  /// `computations` are from SeparateCallees.
  CallingConventions(const std::vector<hlo::Computation*>& computations, const Options& options);

  const Contract& ContractOf(const hlo::Computation& computation) const {
    return contracts_[computation.id()];
  }
  const Dataflow& FlowOf(const hlo::Computation& computation) const {
    return *flows_[computation.id()];
  }
  /// Brings FlowOf() up to date, in place, after an edit.
  void Reanalyze(hlo::Computation& computation);

 private:
  /// The parameter leaf that a root leaf comes from, unchanged or by updates in place.
  struct Source {
    int64_t parameter_leaf = -1;
    bool updated = false;
  };

  void DecideEntry(const hlo::Computation& entry);
  Passing DecideWhile(const hlo::Instruction& loop);
  Passing DecideBranches(const hlo::Instruction& step, const Dataflow& flow);
  bool IsKnownReadOnly(const Value& value) const;

  const Options& options_;
  // By computation id.
  std::vector<std::optional<Dataflow>> flows_;
  std::vector<Contract> contracts_;
  std::vector<std::vector<Source>> sources_;
  std::unordered_map<const hlo::Instruction*, Passing> passings_;
  std::vector<bool> donated_;  // By entry parameter leaf.
};

}  // namespace chorus::plan
