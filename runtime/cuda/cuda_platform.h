#pragma once

#include <functional>
#include <memory>

#include "chorus/runtime/device/platform.h"

namespace chorus {

/// The platform of CUDA devices. It opens the driver on first use; without a driver, a device or
/// a build with the toolkit, Devices() says which is missing.
std::unique_ptr<Platform> MakeCudaPlatform();

/// A CUDA platform that starts no thread, for simulations.
struct PumpedCudaPlatform {
  std::unique_ptr<Platform> platform;
  /// Polls each watched fence once, runs the callbacks that are due, and carries out pending
  /// frees. True if it did anything or a fence is still watched. It may outlive the platform.
  std::function<bool()> pump;
};
PumpedCudaPlatform MakePumpedCudaPlatform();

}  // namespace chorus
