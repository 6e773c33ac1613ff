#pragma once

// Where the time of a load and of an execution goes, from their traces.

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "chorus/runtime/device/trace.h"

namespace chorus::cli {

class Profile {
 public:
  /// `load` has one load, and `executions` any number of executions of its program.
  Profile(Trace load, Trace executions);

  /// Adds the fields `load_phases` and `steps`.
  void AddTo(nlohmann::ordered_json& report) const;
  void Print() const;

  struct Row {
    TraceSpan span;
    /// Both for each execution. The time leaves out that of nested rows.
    double calls = 0, seconds = 0;

    /// Billions a second of what one call does `amount` of.
    double Rate(int64_t amount) const;
  };

 private:
  /// Phases in their order, and the steps of replica 0 with the slowest first.
  std::vector<Row> phases_, steps_;
};

}  // namespace chorus::cli
