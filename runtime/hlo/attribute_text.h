#pragma once

// The typed attributes of instructions, as HLO spells them. One table serves both directions.

#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/hlo/attributes.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::hlo {

/// Reads the value of the attribute `name`. False, with nothing read, if `opcode` has no field
/// of that name.
bool ReadAttribute(Scanner& in, Opcode opcode, std::string_view name, Attributes& attributes);

/// An attribute that `opcode` needs and `given` lacks; empty if there is none.
std::string_view MissingAttribute(Opcode opcode, const std::vector<std::string_view>& given);

/// Appends ", name=value" for each field of `opcode` that is required or not at its default.
void AppendAttributes(Opcode opcode, const Attributes& attributes, std::string& out);

/// `text` in quotes, escaped.
std::string Quoted(std::string_view text);
/// Such as "{1,2}".
std::string Braced(const Dims& values);

/// Reads a list of groups, as written out or in the iota or mesh form.
std::vector<Dims> ReadReplicaGroups(Scanner& in);

}  // namespace chorus::hlo
