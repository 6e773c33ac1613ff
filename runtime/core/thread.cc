#include "chorus/runtime/core/thread.h"

#include <pthread.h>

#include <string>

#include "chorus/runtime/core/status.h"

namespace chorus {

absl::StatusOr<std::thread> StartThread(std::string_view name, std::function<void()> body) {
  try {
    return std::thread([name = std::string(name.substr(0, 15)), body = std::move(body)] {
      pthread_setname_np(pthread_self(), name.c_str());
      body();
    });
  } catch (const std::exception& error) {
    return ThreadFailure(name, error);
  }
}

absl::Status ThreadFailure(std::string_view name, const std::exception& error) {
  return ResourceExhausted("cannot start a thread (", name, "): ", error.what(),
                           "; check the limits on threads (ulimit -u, pids.max) and on address "
                           "space (ulimit -v)");
}

}  // namespace chorus
