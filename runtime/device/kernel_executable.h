#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "chorus/runtime/device/executable.h"
#include "chorus/runtime/device/kernel.h"

namespace chorus {

/// Calls `kernel`, turning an exception into Internal. Errors name the kernel.
absl::Status CallKernel(std::string_view name, const Kernel& kernel, const KernelCall& call);

/// A program that is one call of `kernel`. InvalidArgument for a bad shape or alias.
absl::StatusOr<std::shared_ptr<const Executable>> MakeKernelExecutable(Kernel kernel,
                                                                       ProgramSignature signature,
                                                                       std::string config,
                                                                       bool brief);

}  // namespace chorus
