#pragma once

// input_output_alias, buffer_donor and output_to_operand_aliasing in HLO text.

#include <unordered_map>
#include <utility>
#include <vector>

#include "chorus/runtime/hlo/module.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::hlo {

/// An alias as it is written: paths into tuples, which may stop above the leaves.
struct AliasText {
  size_t offset = 0;
  Dims result_path;
  int64_t operand = 0;
  Dims operand_path;
};

/// Serves one module, and reports errors through its scanner.
class AliasReader {
 public:
  explicit AliasReader(Scanner& in) : in_(in) {}

  /// Donors are written without results.
  std::vector<AliasText> Read(bool with_results);
  /// One alias for each leaf under the paths. `result` is null for donors.
  std::vector<LeafAlias> Resolve(const std::vector<AliasText>& aliases, const Shape* result,
                                 const std::vector<Instruction*>& operands);

 private:
  std::pair<int64_t, int64_t> LeavesAt(const Shape& shape, const Dims& path, size_t offset);

  Scanner& in_;
  // For the tuples that aliases name, the first leaf of each element.
  std::unordered_map<const std::vector<Shape>*, Dims> leaf_offsets_;
};

}  // namespace chorus::hlo
