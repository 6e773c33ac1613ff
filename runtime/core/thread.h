#pragma once

#include <absl/status/statusor.h>

#include <exception>
#include <functional>
#include <string_view>
#include <thread>

namespace chorus {

/// A thread that runs `body`, or ResourceExhausted. Tools show the first 15 bytes of `name`.
absl::StatusOr<std::thread> StartThread(std::string_view name, std::function<void()> body);

/// The ResourceExhausted for a thread that a library failed to start, with the `error` it threw.
absl::Status ThreadFailure(std::string_view name, const std::exception& error);

}  // namespace chorus
