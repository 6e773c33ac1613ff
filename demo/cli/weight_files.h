#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "demo/common/session.h"

namespace chorus::cli {

struct WeightFlags {
  /// Each is a path, or "ARGUMENT=PATH".
  std::vector<std::string> files;
  bool allow_extra = false;
};

/// The safetensors files that give some of a program's parameters.
class WeightFiles {
 public:
  /// Checks their names and shapes, and reads no array yet.
  static absl::StatusOr<WeightFiles> Open(const WeightFlags& flags,
                                          const ProgramSignature& signature);

  bool Has(size_t parameter) const { return parameters_.contains(static_cast<int>(parameter)); }
  /// Puts their handles in their places among `arguments`.
  absl::Status Upload(Session& session, const ProgramSignature& signature,
                      std::span<Handle> arguments) const;

 private:
  std::vector<std::pair<Safetensors, WeightMatching>> files_;
  std::set<int> parameters_;
};

}  // namespace chorus::cli
