#pragma once

// Catch2, in version 2 or 3.

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#define CHORUS_CATCH_CONTAINS ContainsSubstring
#else
#include <catch2/catch.hpp>
#define CHORUS_CATCH_CONTAINS Contains
#endif

#include <string>

namespace chorus {

inline auto Contains(const std::string& text) {
  return Catch::Matchers::CHORUS_CATCH_CONTAINS(text);
}
using Catch::Matchers::EndsWith;

}  // namespace chorus
