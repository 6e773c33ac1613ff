#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>

#include "chorus/runtime/collective/collective_call.h"

namespace chorus {

/// One replica's means of running collectives with devices in other processes, without going
/// through the host's memory. Only the thread that runs its program uses it.
class Fabric {
 public:
  /// The group of a call, as its hosts know it.
  struct Party {
    /// This member's place.
    int index = 0;
    /// Each member's device(), which is empty for one without a fabric.
    std::span<const std::string_view> devices;
    /// Waits for every member to call it in the same collective, with as many bytes, and gives
    /// what all have said, end to end.
    absl::FunctionRef<absl::StatusOr<std::string>(std::string_view)> meet;
    const Cancellation& cancellation;
  };

  virtual ~Fabric() = default;

  /// Tells the device from every other, on any machine. Not empty.
  virtual const std::string& device() const = 0;

  /// True once the collective has ended on every member. False, for all of them alike, if it must
  /// take another way. It meets nobody unless all have a device(). The call's group has
  /// runtime-wide numbers, and its pairs have places in that group.
  virtual absl::StatusOr<bool> Run(const CollectiveCall& call, const Party& party) = 0;
};

}  // namespace chorus
