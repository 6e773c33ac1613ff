#include "chorus/runtime/device/weight_matching.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// A name's runs of letters and digits, with a space after each. HLO text without debug information
// keeps no more of a name than that.
std::string Words(const std::string& name) {
  std::string words;
  for (const char letter : name + " ") {
    if (absl::ascii_isalnum(letter)) {
      words += letter;
    } else if (!words.empty() && words.back() != ' ') {
      words += ' ';
    }
  }
  return words;
}

std::string Root(const std::string& name) { return name.substr(0, name.find('.')); }

// The words that most arrays' names lack, compared with their parameters' names.
absl::StatusOr<std::string> InferPrefix(const std::multimap<std::string, int>& parameters,
                                        const std::map<std::string, Shape>& arrays) {
  std::set<std::string> offered;
  for (const auto& [name, shape] : arrays) offered.insert(Words(name));
  std::map<std::string, int> votes = {{"", 0}};
  for (const auto& [words, position] : parameters) {
    for (size_t start = 0; start < words.size(); start = words.find(' ', start) + 1) {
      if (offered.contains(words.substr(start))) ++votes[words.substr(0, start)];
    }
  }
  // Whole names win a tie, since they come first.
  const auto best = std::ranges::max_element(votes, {}, [](auto& vote) { return vote.second; });
  const auto rival = std::find_if(std::next(best), votes.end(),
                                  [&](auto& vote) { return vote.second == best->second; });
  if (best->first.empty() || rival == votes.end()) return best->first;
  return InvalidArgument("the arrays suit both '", absl::StripAsciiWhitespace(best->first),
                         "' and '", absl::StripAsciiWhitespace(rival->first),
                         "'; say which argument they are for");
}

std::vector<Shape> GlobalShapes(const ProgramSignature& program) {
  if (program.parameter_shardings.empty()) return program.parameters;
  std::vector<Shape> shapes;
  int64_t leaf = 0;
  for (const Shape& parameter : program.parameters) {
    shapes.push_back(parameter.is_tuple() ? parameter : program.parameter_shardings[leaf].global);
    leaf += parameter.leaf_count();
  }
  return shapes;
}

}  // namespace

absl::StatusOr<std::map<std::string, int>> MatchWeights(const ProgramSignature& program,
                                                        const std::map<std::string, Shape>& arrays,
                                                        const WeightMatching& matching) {
  const std::vector<std::string>& names = program.parameter_names;
  std::multimap<std::string, int> parameters;
  for (int i = 0; i < std::ssize(names); ++i) parameters.emplace(Words(names[i]), i);
  std::string prefix = Words(matching.argument);
  if (prefix.empty()) {
    CHORUS_ASSIGN_OR_RETURN(prefix, InferPrefix(parameters, arrays));
  }

  const std::vector<Shape> shapes = GlobalShapes(program);
  std::map<std::string, int> positions;
  std::map<int, std::string> array_for;
  std::set<std::string> roots;
  std::vector<std::string> faults;
  for (const auto& [name, shape] : arrays) {
    std::vector<int> candidates;
    for (auto [at, end] = parameters.equal_range(prefix + Words(name)); at != end; ++at)
      candidates.push_back(at->second);
    if (candidates.empty()) {
      if (!matching.allow_extra) faults.push_back(Cat("extra: '", name, "' is no parameter"));
      continue;
    }
    if (candidates.size() > 1) {
      std::erase_if(candidates,
                    [&, end = "." + name](int i) { return !("." + names[i]).ends_with(end); });
    }
    if (candidates.size() != 1) {
      faults.push_back(Cat("ambiguous: '", name, "' suits several parameters; export the program ",
                           "with debug_info=True, which keeps their punctuation"));
      continue;
    }
    const int position = positions[name] = candidates[0];
    roots.insert(Root(names[position]));
    if (const auto [other, is_new] = array_for.emplace(position, name); !is_new) {
      faults.push_back(Cat("extra: '", name, "' and '", other->second, "' are one parameter"));
    } else if (!shape.Compatible(shapes[position].AtBounds())) {
      faults.push_back(Cat("misshapen: '", name, "' is ", shape.ToString(), ", but '",
                           names[position], "' is ", shapes[position].ToString()));
    }
  }
  // The arrays are meant to be all of each argument that they are part of.
  for (const auto& [words, i] : parameters) {
    const bool expected =
        words.starts_with(prefix) && (roots.empty() || roots.contains(Root(names[i])));
    if (expected && !array_for.contains(i))
      faults.push_back(Cat("missing: '", names[i], "', ", shapes[i].ToString()));
  }
  if (faults.empty() && !positions.empty()) return positions;
  if (faults.empty()) return InvalidArgument("no array is a parameter of ", program.name);
  std::ranges::sort(faults);
  return InvalidArgument("the weights do not suit ", program.name, ":\n  ",
                         absl::StrJoin(faults, "\n  "));
}

}  // namespace chorus
