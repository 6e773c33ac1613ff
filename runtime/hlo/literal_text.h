#pragma once

// The values of constants, as HLO spells them.

#include <optional>
#include <string>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::hlo {

/// A row-major value of `shape`. None after a failure, or if any part is abbreviated as {...}.
std::optional<Literal> ReadLiteral(Scanner& in, const Shape& shape);

/// Appends text that reads back to the same bits.
void AppendLiteral(const Literal& literal, std::string& out);

}  // namespace chorus::hlo
