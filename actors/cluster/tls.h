#pragma once

#include <absl/status/status.h>

#include "chorus/actors/options.h"

namespace chorus::cluster {

inline bool UsesTls(const TlsFiles& files) {
  return !files.certificate.empty() || !files.key.empty() || !files.authority.empty();
}

/// InvalidArgument, naming the file, for what CAF would answer by ending the process.
absl::Status CheckTlsFiles(const TlsFiles& files);

/// OpenSSL keeps errors by thread, and CAF never clears them, so one refused or broken connection
/// would fail all the others. This keeps the connections that the calling thread makes apart.
void IsolateTlsErrorsOnThisThread();

}  // namespace chorus::cluster
