#pragma once

#include <algorithm>
#include <map>
#include <string>

namespace chorus::compile {

/// What a module uses that cannot run, gathered so that one error can list it all.
struct Refusals {
  void Add(const std::string& what, int line) {
    int& first = first_lines.try_emplace(what, line).first->second;
    if (line != 0) first = first == 0 ? line : std::min(first, line);
  }

  /// A line of 0 is unknown, or the module's header.
  std::map<std::string, int> first_lines;
};

}  // namespace chorus::compile
