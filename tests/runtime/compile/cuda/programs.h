#pragma once

// Seeded programs that reach each way in which the CUDA back end divides work.

#include <string>
#include <vector>

namespace chorus::testing {

/// The text of modules. `count` is how many random ones follow those that are always there.
std::vector<std::string> LoopPrograms();
std::vector<std::string> ReducePrograms(int count);
std::vector<std::string> ScanPrograms(int count);
std::vector<std::string> DotPrograms(int count);
std::vector<std::string> ConvolutionPrograms(int count);
std::vector<std::string> ScatterPrograms(int count);
std::vector<std::string> SortPrograms(int count);

}  // namespace chorus::testing
