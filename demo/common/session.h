#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "chorus/actors/client.h"
#include "demo/common/interrupts.h"

namespace chorus::cli {

/// The flags of every command that runs a program.
struct RuntimeFlags {
  std::string platform = "auto";
  /// 0 if not given.
  int replicas = 0;
  std::string memory = "device";
  bool tf32 = false;
  /// 0 for none.
  double timeout_seconds = 0;
  std::string trace;
  std::vector<std::string> workers;
  TlsFiles tls;
  bool trusted_network = false;
  absl::Duration silence_limit = RuntimeOptions().silence_limit;
};

/// A command's runtime and client, with its timeout, its trace and its handling of Ctrl-C.
class Session {
 public:
  /// Starts a runtime, calls `body`, writes the trace and stops. Call it on the only thread.
  static absl::Status Run(const RuntimeFlags& flags, int replicas,
                          std::shared_ptr<Compiler> compiler,
                          const std::function<absl::Status(Session&)>& body);

  Runtime& runtime() { return *runtime_; }
  Client& client() { return client_; }
  int replicas() const { return runtime_->replica_count(); }
  /// For each request: what is left of the timeout.
  Control control() const;

 private:
  Session(std::unique_ptr<Runtime> runtime, absl::Time deadline, Interrupts& interrupts);
  ~Session();

  const std::unique_ptr<Runtime> runtime_;
  Client client_;
  const absl::Time deadline_;
  Interrupts& interrupts_;
};

/// Runs a command's `action` so that it makes the most of a limited address space, and so that
/// running out of memory is ResourceExhausted. Call it on the only thread.
absl::Status WithinLimits(const std::function<absl::Status()>& action);

/// The exit code for `status`, after printing a failure on standard error.
int Report(const char* command, const absl::Status& status);

}  // namespace chorus::cli
