#pragma once

#include <nlohmann/json.hpp>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/status.h"

namespace demo {

/// Gives `use` the contents of a JSON file. Its errors, and those that it throws for a field that
/// is missing or of the wrong type, name the path.
template <class Use>
absl::Status UseJsonFile(const std::string& path, Use use) try {
  CHORUS_ASSIGN_OR_RETURN(const std::string text, chorus::ReadFile(path));
  return chorus::WithContext(use(nlohmann::json::parse(text)), path);
} catch (const nlohmann::json::exception& error) {
  return chorus::InvalidArgument(path, " is damaged: ", error.what());
}

}  // namespace demo
