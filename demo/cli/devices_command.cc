#include "demo/cli/devices_command.h"

#include <absl/strings/str_format.h>

#include <nlohmann/json.hpp>

#include "chorus/actors/discovery.h"

namespace chorus::cli {

absl::Status RunDevices(const DevicesFlags& flags) {
  nlohmann::ordered_json report;
  std::string text;
  for (const char* platform : {"host", "cuda"}) {
    const absl::StatusOr<std::vector<DeviceInfo>> devices = ListDevices(platform);
    nlohmann::ordered_json& listed = report[platform]["devices"] = nlohmann::ordered_json::array();
    if (!devices.ok()) {
      report[platform]["reason"] = std::string(devices.status().message());
      absl::StrAppendFormat(&text, "%s: none; %s\n", platform, devices.status().message());
      continue;
    }
    for (const DeviceInfo& device : *devices) {
      absl::StrAppendFormat(&text, "%s:%d  %s, %.1f GiB%s\n", platform, listed.size(), device.name,
                            static_cast<double>(device.memory_bytes) / (1 << 30),
                            device.unified_memory ? "" : ", no unified memory");
      listed.push_back({{"name", device.name},
                        {"memory_bytes", device.memory_bytes},
                        {"unified_memory", device.unified_memory}});
    }
  }
  const absl::StatusOr<std::vector<LibraryInfo>> libraries = ListLibraries("cuda");
  if (!libraries.ok()) return libraries.status();
  for (const LibraryInfo& library : *libraries) {
    nlohmann::ordered_json& entry = report["cuda"]["libraries"][library.name];
    if (library.status.ok()) {
      absl::StrAppendFormat(&text, "%s %s  %s\n", library.name, library.version, library.path);
      entry = {{"version", library.version}, {"path", library.path}};
    } else {
      absl::StrAppendFormat(&text, "%s missing: %s\n", library.name, library.status.message());
      entry["reason"] = std::string(library.status.message());
    }
  }
  absl::PrintF("%s",
               flags.json
                   ? report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n"
                   : text);
  return absl::OkStatus();
}

}  // namespace chorus::cli
