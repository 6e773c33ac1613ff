#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "chorus/actors/options.h"  // IWYU pragma: export

namespace caf {
class actor_system;
class actor_system_config;
}  // namespace caf

namespace chorus {

struct Endpoints;  // In chorus/messages/protocol.h.
namespace detail {
struct RuntimeState;
}

/// Prepares an application's CAF configuration, before it is parsed: registers Chorus's message
/// types and the settings of the [chorus] group, and tunes the scheduler for low latency and an
/// idle cost of nothing, where the application has not set it. Optional within one process.
void Configure(caf::actor_system_config& config);

/// A running Chorus: its actors, and the threads and devices behind them. A process may have
/// several.
class Runtime {
 public:
  /// Starts in `system`, which must outlive the runtime and its clients. Settings in the system's
  /// [chorus] group override `options`. Opening CUDA devices blocks for a moment.
  /// InvalidArgument for a bad option; Unavailable if the platform has no device.
  static absl::StatusOr<std::unique_ptr<Runtime>> Start(caf::actor_system& system,
                                                        RuntimeOptions options = {});
  /// Starts in an actor system of its own.
  static absl::StatusOr<std::unique_ptr<Runtime>> Start(RuntimeOptions options = {});

  explicit Runtime(std::shared_ptr<detail::RuntimeState> state) : state_(std::move(state)) {}
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Cancels what is unfinished and joins the threads, so no kernel runs afterwards. To let work
  /// finish, send Shutdown first.
  ~Runtime();

  int replica_count() const;
  const Endpoints& endpoints() const;
  caf::actor_system& system() const;

 private:
  friend class Client;

  std::shared_ptr<detail::RuntimeState> state_;
};

}  // namespace chorus
