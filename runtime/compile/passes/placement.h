#pragma once

// Requests that a value be kept in host or device memory. After Flatten each is a copy whose shape
// has the memory space, which the planner then follows.

#include <string>

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// Whether the instruction only gives its operand in some kind of memory: a copy into another
/// kind, or a call of annotate_device_placement, MoveToHost or MoveToDevice.
bool IsPlacement(const hlo::Instruction& instruction);
/// Names the kind of memory that a placement asks for if it is unknown; empty otherwise.
std::string WhyNotPlaced(const hlo::Instruction& instruction);
Op LowerPlacement(Op placement);
Op CopyToSpace(Op array, int space);

/// The memory spaces of the leaves of a flattened entry's parameters and result.
class EntrySpaces {
 public:
  /// Takes the placements off the results, so that they hide nothing from the passes until Apply.
  explicit EntrySpaces(hlo::Module& module);
  void Apply() const;

 private:
  hlo::Computation& entry_;
  std::vector<int> spaces_;  // Empty if the entry places nothing.
};

/// Keeps in host memory the arrays that offloaded values are written into, as the residuals of a
/// scan are. In a module that uses device memory alone, it drops the placements.
void Offload(hlo::Module& module);

}  // namespace chorus::compile
