#include "chorus/runtime/device/kernel.h"

#include <exception>

#include "chorus/runtime/core/status.h"

namespace chorus {

absl::Status CallKernel(std::string_view name, const Kernel& kernel, const KernelCall& call) {
  try {
    return WithContext(kernel(call), "kernel '", name, "'");
  } catch (const std::exception& error) {
    return Internal("kernel '", name, "' threw an exception: ", error.what());
  } catch (...) {
    return Internal("kernel '", name, "' threw an exception");
  }
}

}  // namespace chorus
