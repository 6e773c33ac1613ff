#include "chorus/runtime/compile/entry_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

std::string FromPath(const std::string& path) {
  const std::string name =
      absl::StrReplaceAll(path, {{"['", "."}, {"']", ""}, {"[", "."}, {"]", ""}});
  return name.substr(name.starts_with('.') ? 1 : 0);
}

bool IsNumber(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// XLA puts an underscore for each bracket, quote and dot, and then a number that makes the name
// unique: params['a'][0] is params__a___0_.1. A lone underscore may have been one all along.
std::string FromIdentifier(std::string name) {
  if (const size_t dot = name.rfind('.'); dot != name.npos && IsNumber(name.substr(dot + 1)))
    name.resize(dot);
  std::string path;
  for (size_t end = 0, start = 0; (start = name.find_first_not_of('_', end)) != name.npos;) {
    const size_t before = start - end;
    end = std::min(name.find('_', start), name.size());
    const size_t next = std::min(name.find_first_not_of('_', end), name.size());
    const std::string word = name.substr(start, end - start);
    const bool index =
        IsNumber(word) && (next - end == 3 || (next - end == 1 && next == name.size()));
    if (!path.empty()) path += before > 1 || index ? '.' : '_';
    path += word;
  }
  return path;
}

}  // namespace

std::vector<std::string> ParameterNames(const hlo::Module& module) {
  std::vector<std::string> names;
  for (const hlo::Instruction* parameter : module.entry()->parameters()) {
    const std::string& path = parameter->metadata().op_name;
    names.push_back(path.empty() ? FromIdentifier(parameter->name()) : FromPath(path));
  }
  return names;
}

absl::StatusOr<std::vector<std::string>> ResultNames(std::string_view text, const Shape& result) {
  constexpr std::string_view kMarker = "\n// results: [\"";
  std::vector<std::string> names;
  const size_t marker = text.rfind(kMarker);
  if (marker == text.npos) return names;
  const size_t start = text.find('[', marker);
  const auto paths = nlohmann::json::parse(text.substr(start, text.find('\n', start) - start),
                                           nullptr, /*allow_exceptions=*/false);
  const size_t count = result.is_tuple() ? result.elements().size() : 1;
  if (paths.size() != count ||
      !std::all_of(paths.begin(), paths.end(), [](const auto& path) { return path.is_string(); })) {
    return InvalidArgument("the comment that names the results must be a JSON list of ", count,
                           " strings");
  }
  for (const auto& path : paths) names.push_back(FromPath(path.get<std::string>()));
  return names;
}

}  // namespace chorus::compile
