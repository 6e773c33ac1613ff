#pragma once

#include <absl/status/statusor.h>
#include <benchmark/benchmark.h>

#include <cstdio>
#include <cstdlib>

#include "chorus/actors/client.h"

namespace chorus::benchmarks {

/// Ends the program on an error, since no figure would mean anything.
inline void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::_Exit(1);
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

}  // namespace chorus::benchmarks
