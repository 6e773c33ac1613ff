#pragma once

// NVIDIA's libraries, which Chorus opens at run time and can do without. Safe on any thread.

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "chorus/runtime/cuda/shared_library.h"

namespace chorus::cuda {

enum class LibraryName { kCublas, kCudnn, kNccl };

/// As NVIDIA writes it.
constexpr std::string_view Name(LibraryName library) {
  return library == LibraryName::kCublas  ? "cuBLAS"
         : library == LibraryName::kCudnn ? "cuDNN"
                                          : "NCCL";
}

/// The library, from wherever SearchForLibrary() finds a version that this build can call, or
/// Unavailable with the reason. cuBLASLt's symbols can be bound through cuBLAS. May block.
absl::StatusOr<SharedLibrary> OpenLibrary(LibraryName library);

struct LibraryVersion {
  /// Such as "13.1.0".
  std::string version;
  std::string path;
};

/// What OpenLibrary() gives. Needs no driver.
absl::StatusOr<LibraryVersion> DescribeLibrary(LibraryName library);

/// Warns on the standard error stream that some work goes without `library`, and so is slower.
/// A process says so once for each distinct cause.
void ReportFallback(LibraryName library, const absl::Status& cause);

}  // namespace chorus::cuda
