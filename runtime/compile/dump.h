#pragma once

#include <string>
#include <string_view>

namespace chorus::compile {

/// Whether CHORUS_DUMP_DIR names a folder for the compiler's intermediate results.
bool Dumping();
/// Writes one of them, if it can.
void Dump(const std::string& name, std::string_view contents);

}  // namespace chorus::compile
