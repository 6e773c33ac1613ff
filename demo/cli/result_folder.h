#pragma once

// The folder of `chorus run --output-dir`, which never holds the results of two runs.
//
// Each result is marked in an extended attribute, which is how a later run tells it from a file of
// the user's with a name of the same kind. Only marked results that are unchanged are ever removed.
// Where another file is in the way, or might be an earlier result, the run is refused.

#include <absl/status/statusor.h>

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chorus/runtime/core/literal.h"

namespace chorus::cli {

/// The arrays of one run.
struct Outputs {
  std::vector<Literal> results;
  std::vector<Literal> outfeed;

  /// Each array with its name, which is K or outfeed-K.
  std::vector<std::pair<std::string, Literal>> Named() const;
};

class ResultFolder {
 public:
  /// Creates the folder, and refuses before the run what Replace() would refuse after it, given how
  /// many `results` and `outfeed` arrays there will be. `inputs` are the files that the run reads.
  static absl::StatusOr<ResultFolder> Prepare(std::string path,
                                              const std::vector<std::string>& inputs,
                                              size_t results, size_t outfeed);

  /// Puts `outputs` in place of an earlier run's, which stay until all of these have been written.
  absl::Status Replace(const Outputs& outputs) const;

 private:
  /// What is there now, as paths.
  struct Survey {
    /// Earlier results that no new one replaces.
    std::vector<std::string> stale;
    /// Files that new results replace, and that are inputs or not known to be earlier results.
    std::vector<std::string> noteworthy;
  };

  explicit ResultFolder(std::string path) : path_(std::move(path)) {}

  absl::StatusOr<Survey> Look(size_t results, size_t outfeed) const;
  absl::Status LookAtSeries(std::string_view prefix, size_t count, Survey& survey) const;

  std::string path_;
  // As canonical paths.
  std::set<std::string> inputs_;
};

}  // namespace chorus::cli
