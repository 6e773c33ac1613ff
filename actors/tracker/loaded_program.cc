#include "chorus/actors/tracker/loaded_program.h"

#include <algorithm>

namespace chorus {

LoadedProgram::LoadedProgram(std::shared_ptr<const ProgramId> id, ProgramSignature signature,
                             const ExecutionNeeds& needs, std::optional<FeedBinding> feeds)
    : id(std::move(id)),
      signature(std::move(signature)),
      needs(needs),
      feeds(std::move(feeds)),
      result_leaves(this->signature.result.Leaves()),
      aliased_leaf(result_leaves.size(), kNotAliased),
      overwritten(this->signature.parameters.size()) {
  for (const Shape& parameter : this->signature.parameters)
    first_leaf.push_back(first_leaf.back() + parameter.leaf_count());
  overwritten_leaf.resize(first_leaf.back());
  for (const Alias& alias : this->signature.aliases) {
    aliased_leaf[alias.result_leaf] = alias.parameter_leaf;
    overwritten_leaf[alias.parameter_leaf] = true;
    overwritten[std::ranges::upper_bound(first_leaf, alias.parameter_leaf) - first_leaf.begin() -
                1] = true;
  }
}

}  // namespace chorus
