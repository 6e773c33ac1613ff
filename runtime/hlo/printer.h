#pragma once

#include <string>

#include "chorus/runtime/hlo/module.h"

namespace chorus::hlo {

/// HLO text that parses back to the same module. Names that clash get a suffix.
std::string Print(const Module& module);
/// Without what it calls.
std::string Print(const Computation& computation);
/// One line, without a newline.
std::string Print(const Instruction& instruction);

}  // namespace chorus::hlo
