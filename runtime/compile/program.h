#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "chorus/runtime/compile/backend.h"
#include "chorus/runtime/device/compiler.h"

namespace chorus::compile {

/// Turns a planned module into steps, has the back end finish, and places the constants.
absl::StatusOr<std::shared_ptr<const Executable>> LoadProgram(ProgramSignature signature,
                                                              const plan::Plan& plan,
                                                              std::unique_ptr<Backend> backend,
                                                              const CompileTarget& target,
                                                              bool poison_dead_buffers);

}  // namespace chorus::compile
