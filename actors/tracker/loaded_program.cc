#include "chorus/actors/tracker/loaded_program.h"

#include <set>

namespace chorus {

LoadedProgram::LoadedProgram(std::shared_ptr<const Executable> loaded)
    : executable(std::move(loaded)),
      result_leaves(executable->signature().result.Leaves()),
      aliased_leaf(result_leaves.size(), kNotAliased) {
  const ProgramSignature& signature = executable->signature();
  std::vector<int> parameter_of_leaf;
  for (int i = 0; i < std::ssize(signature.parameters); ++i) {
    parameter_of_leaf.insert(parameter_of_leaf.end(), signature.parameters[i].leaf_count(), i);
  }
  std::set<int> donated;
  for (const Alias& alias : signature.aliases) {
    aliased_leaf[alias.result_leaf] = alias.parameter_leaf;
    donated.insert(parameter_of_leaf[alias.parameter_leaf]);
  }
  donated_parameters.assign(donated.begin(), donated.end());
}

}  // namespace chorus
