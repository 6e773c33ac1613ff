#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "tests/cuda_stand_in/ptx/program.h"
#include "tests/cuda_stand_in/ptx/tokens.h"

namespace chorus::stand_in::ptx {

/// What a module declares outside its kernels.
struct ModuleScope {
  struct Function {
    /// Those of the results, then those of the parameters.
    std::vector<std::string_view> names;
    /// The position of its '{'.
    size_t body = 0;
  };

  std::map<std::string_view, Function> functions;
  std::map<std::string_view, uint64_t> global_addresses;
  std::map<std::string_view, Declaration> shared_variables;
};

/// Parses a kernel, from the name after `.entry` to its closing brace.
Kernel ParseKernel(Tokens& tokens, const ModuleScope& module);

}  // namespace chorus::stand_in::ptx
