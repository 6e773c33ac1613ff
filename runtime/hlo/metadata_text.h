#pragma once

// Instructions' metadata in HLO text, and the stack-frame tables that it refers to.

#include <absl/functional/function_ref.h>

#include <string>
#include <string_view>
#include <unordered_map>

#include "chorus/runtime/hlo/module.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::hlo {

/// Serves one module, and reports errors through its scanner.
class MetadataReader {
 public:
  explicit MetadataReader(Scanner& in) : in_(in) {}

  /// False, with nothing read, unless a table comes next.
  bool ReadFrameTable();
  /// The value of `metadata=`.
  Metadata Read();

 private:
  struct Location {
    int64_t file = 0, line = 0;
  };

  void ReadRecord(absl::FunctionRef<bool(std::string_view)> read);

  Scanner& in_;
  std::unordered_map<int64_t, std::string> files_;
  std::unordered_map<int64_t, Location> locations_, frames_;
};

}  // namespace chorus::hlo
