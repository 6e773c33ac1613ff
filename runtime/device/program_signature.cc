#include "chorus/runtime/device/program_signature.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <span>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Up to a line or two of them.
std::string List(std::span<const std::string> names) {
  constexpr size_t kShown = 12;
  if (names.size() <= kShown) return absl::StrJoin(names, ", ");
  return Cat(List(names.first(kShown / 2)), ", ..., ", List(names.last(kShown / 2)));
}

absl::StatusOr<int> Find(const std::string& program, const char* noun,
                         const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    return InvalidArgument(
        program, " has no ", noun, " '", name, "'; ",
        names.empty() ? Cat("its ", noun, "s have no names") : Cat("it has ", List(names)));
  }
  if (std::find(found + 1, names.end(), name) != names.end())
    return InvalidArgument(program, " has several ", noun, "s named '", name, "'");
  return static_cast<int>(found - names.begin());
}

}  // namespace

absl::StatusOr<int> ProgramSignature::FindParameter(const std::string& wanted) const {
  return Find(name, "parameter", parameter_names, wanted);
}

absl::StatusOr<int> ProgramSignature::FindResult(const std::string& wanted) const {
  return Find(name, "result", result_names, wanted);
}

std::string ProgramSignature::DescribeParameter(size_t position) const {
  return Cat(position, " of ", name,
             position < parameter_names.size() ? Cat(" ('", parameter_names[position], "')") : "");
}

std::string ProgramSignature::ListParameters() const { return List(parameter_names); }

absl::Status ProgramSignature::CheckArgumentCount(size_t count) const {
  if (count == parameters.size()) return absl::OkStatus();
  return InvalidArgument(name, " takes ", parameters.size(), " arguments, but got ", count,
                         parameter_names.empty() ? "" : Cat("; it takes ", ListParameters()));
}

}  // namespace chorus
