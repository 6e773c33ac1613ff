#pragma once

// The collectives, in host memory, as transfers between the members of a group. Each is the body of
// an Endpoint::Run. Gloo's own algorithms cannot be cancelled, and add in another order than the
// collectives within a process do; these give the same bits.

#include "chorus/runtime/collective/collective_call.h"
#include "chorus/runtime/collective/gloo/endpoint.h"
#include "chorus/runtime/core/host_buffer.h"

namespace chorus::mesh {

struct Member {
  Endpoint& endpoint;
  ReplicaGroup group;
  /// This member's place in `group`.
  int index = 0;
  /// Kept between calls, and allocated as needed: where the others' data lands before it is
  /// reduced, and where small buffers are put together.
  HostBuffer& landing;
  HostBuffer& bundle;
};

/// `buffers` are the call's, or their copies in host memory.
absl::Status RunCollective(const Member& member, const CollectiveCall& call,
                           std::span<const ReduceBuffer> buffers);
void AllGather(const Member& member, DeviceMemory input, DeviceMemory output);

}  // namespace chorus::mesh
