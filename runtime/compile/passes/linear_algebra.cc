#include "chorus/runtime/compile/passes/expansions.h"
namespace chorus::compile {
bool IsLinearAlgebra(const hlo::Instruction&) { return false; }
Op ExpandLinearAlgebra(Op instruction) { return instruction; }
}  // namespace chorus::compile
