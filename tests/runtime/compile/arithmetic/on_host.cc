#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {

std::vector<Literal> RunProgram(const std::string& text, const std::vector<Literal>& arguments) {
  INFO(text);
  return Unwrap(Machine({.compiler = kStrict}).Run(text, arguments));
}

}  // namespace chorus::testing
