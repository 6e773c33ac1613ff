#pragma once

#include <string>

namespace chorus::testing {

/// Assembles `ptx` with the toolkit's ptxas. Empty if it is accepted without a warning, and
/// otherwise what ptxas said.
std::string AssemblerComplaints(const std::string& ptx, int architecture);

}  // namespace chorus::testing
