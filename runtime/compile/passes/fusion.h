#pragma once

#include <functional>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

struct FusionOptions {
  /// Whether a reduce, dot or convolution may run as an inner loop of its user's kernel. If not,
  /// it is its fusion's root, or the operand of a root that is a get-tuple-element.
  bool nest_reductions = true;
  /// Whether a kernel may also store values that it computes on the way to its result. Its root
  /// is then a tuple of the result and those.
  bool side_outputs = true;
  /// Whether the back end follows LoopPlan::staged.
  bool stage_rows = true;
  /// Whether a conversion to a wider type is computed by all of its users, however many, so that
  /// the narrower array is the one in memory.
  bool repeat_widenings = false;
  /// Instructions to leave alone, for a library; none by default.
  std::function<bool(const hlo::Instruction&)> is_library_call;
};

/// Whether the emitter defines the instruction.
bool IsFusible(const hlo::Instruction& instruction);

/// Puts each fusible instruction of the global computations into one or more fusions, except that
/// a reshape of a value in memory becomes a bitcast. Constants in fusions are scalars.
///
/// A fusion whose root is a scatter, or a dynamic-update-slice of whole bytes, updates its first
/// parameters in place and reads them in no other way. A scatter or a scan is always a root.
void Fuse(hlo::Module& module, const FusionOptions& options);

/// Whether keeping a row of `instruction` beats computing it again.
bool IsWorthStaging(const hlo::Instruction& instruction);

}  // namespace chorus::compile
