#pragma once

#include "chorus/runtime/plan/dataflow.h"

namespace chorus::plan {

/// Adds the copies without which, in the present order, an in-place step would destroy a value
/// that is read-only or still needed, or the root would break `contract`. Returns them. `flow`
/// is out of date if there are any.
std::vector<const hlo::Instruction*> InsertCopies(const Dataflow& flow, const Contract& contract,
                                                  const Options& options);

/// Adds control edges so that each overwrite follows the readers of its value in any order. The
/// copies must be in place.
void OrderOverwrites(const Dataflow& flow, const Contract& contract, const Options& options);

}  // namespace chorus::plan
