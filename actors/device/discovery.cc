#include "chorus/actors/discovery.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/host/host_platform.h"

namespace chorus {

absl::StatusOr<std::vector<DeviceInfo>> ListDevices(std::string_view platform) {
  if (platform != "host" && platform != "cuda")
    return InvalidArgument("there is no platform '", platform, "'; use host or cuda");
  CHORUS_ASSIGN_OR_RETURN(
      const auto found, (platform == "host" ? MakeHostPlatform() : MakeCudaPlatform())->Devices());
  std::vector<DeviceInfo> devices;
  devices.reserve(found.size());
  for (const DeviceDescription& device : found)
    devices.push_back({device.name, device.memory_bytes, device.unified_memory});
  return devices;
}

absl::StatusOr<ProgramSignature> Inspect(const Compiler& compiler, std::string_view text) {
  return compiler.Inspect(text);
}

}  // namespace chorus
