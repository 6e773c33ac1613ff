#pragma once

#include <cstdint>

namespace chorus {

/// Numbers a request within its runtime. Its commands on the devices go by the same number.
using RequestId = uint64_t;

/// Names a client actor or a Client. It is never used again for another.
using ClientId = uint64_t;
/// Stands for anonymous senders, and owns what nobody else does.
inline constexpr ClientId kNoClient = 0;

/// The most replicas that a runtime may have.
inline constexpr int kMaxRuntimeReplicas = 1024;

}  // namespace chorus
