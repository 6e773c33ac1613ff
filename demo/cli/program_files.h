#pragma once

// A program and the files that go into it.

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "demo/cli/weight_files.h"
#include "demo/common/session.h"

namespace chorus::cli {

/// One literal for each replica.
using Replicated = std::vector<Literal>;

/// How many files a value of this shape takes.
size_t CountArrays(const Shape& shape);

struct ProgramFile {
  /// The program must not contradict the flags' number of replicas.
  static absl::StatusOr<ProgramFile> Read(const std::string& path, const RuntimeFlags& flags,
                                          const WeightFlags& weights);

  /// One for each parameter, from one file for each array among them. A weight's is empty.
  absl::StatusOr<std::vector<Replicated>> ReadArguments(
      const std::vector<std::string>& paths) const;
  /// For each replica, its infeed's items.
  absl::StatusOr<std::vector<Enqueue>> ReadInfeeds(const std::vector<std::string>& paths) const;

  absl::StatusOr<Program> Load(Session& session, bool use_cache) const;
  absl::StatusOr<std::vector<Handle>> UploadArguments(Session& session,
                                                      std::vector<Replicated> arguments) const;

  std::string path;
  std::string text;
  std::shared_ptr<Compiler> compiler;
  ProgramSignature signature;
  WeightFiles weights;
  int replicas = 1;
};

}  // namespace chorus::cli
