#pragma once

// Requests to the service that make, read, change and release values on the devices.
// Those marked "local" refer to this process's memory, and cannot cross a network.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chorus/messages/common.h"
#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/memory.h"

namespace chorus {

/// Copies literals to the devices. The request shares their memory until the copy ends; with
/// borrowed memory the reply therefore always waits for that.
/// InvalidArgument for a wrong number of values or unequal shapes; ResourceExhausted;
/// Unimplemented for a kind of memory that the device lacks.
struct Upload {
  using Reply = Handle;
  /// One for all of its replicas, or one for each.
  std::vector<Literal> values;
  /// The shape on the device, if it has dynamic dimensions that the values fit within.
  std::optional<Shape> shape;
  /// Puts the value on this replica alone.
  std::optional<int> replica;
  /// The runtime's default if unset.
  std::optional<MemoryKind> memory;
  /// Shows in statistics and out-of-memory reports.
  std::string tag;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
  /// Puts the value on these replicas, in the order of `values`. All if neither this nor `replica`
  /// is set.
  std::vector<int> replicas;
};

/// Makes a value of all zeros, whose dynamic dimensions have size 0. Otherwise as Upload.
struct Allocate {
  using Reply = Handle;
  Shape shape;
  std::optional<int> replica;
  std::optional<MemoryKind> memory;
  std::string tag;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
  std::vector<int> replicas;
};

/// Answers with a new handle whose value, on each of `replicas`, is one replica's copy of `source`.
/// Devices in one process copy directly. Otherwise as Upload.
struct CopyValue {
  using Reply = Handle;
  Handle source;
  /// All if empty.
  std::vector<int> replicas;
  /// The lowest replica that has the value, if unset.
  std::optional<int> from;
  std::string tag;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
};

/// Answers with one replica's value once it is on the host, or with the failure that it carries.
/// OutOfRange for a dynamic size over its bound.
struct Download {
  using Reply = Literal;
  Handle handle;
  int replica = 0;
  /// The value's shape with the layouts wanted. Row-major if unset.
  std::optional<Shape> layout;
  Control control;
};

/// Local. As Download, but writes into the memory of `destination`, even if that is shared, and
/// answers with a view of it. The memory is not touched after the reply.
/// InvalidArgument unless `destination` has the value's shape, with dynamic sizes at their bounds.
struct DownloadInto {
  using Reply = Literal;
  Handle handle;
  Literal destination;
  int replica = 0;
  Control control;
};

/// Answers with one replica's actual shape, reading dynamic sizes from the device.
struct ReadShape {
  using Reply = Shape;
  Handle handle;
  int replica = 0;
  Control control;
};

/// A position within one leaf of a value, as the device stores it.
struct Location {
  Handle handle;
  int replica = 0;
  int64_t leaf = 0;
  int64_t offset = 0;
};

/// Overwrites bytes of a value, after the work that reads it, and answers when that has ended.
/// OutOfRange if they do not lie within the leaf.
struct WriteBytes {
  using Reply = Done;
  Location to;
  HostBuffer bytes;
  Control control;
};

/// Answers with bytes of a value. OutOfRange if they do not lie within the leaf.
struct ReadBytes {
  using Reply = HostBuffer;
  Location from;
  /// Up to the end of the leaf if unset.
  std::optional<int64_t> size;
  Control control;
};

/// Local. As ReadBytes, but fills `destination` and answers with it.
struct ReadBytesInto {
  using Reply = HostBuffer;
  Location from;
  HostBuffer destination;
  Control control;
};

/// Copies bytes between values, on one device or across two. Otherwise as WriteBytes.
/// InvalidArgument if the ranges overlap.
struct CopyBytes {
  using Reply = Done;
  Location from;
  Location to;
  /// Up to the end of the source leaf if unset.
  std::optional<int64_t> size;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
};

/// Local. Answers with page-locked host memory, which transfers use without staging. It is freed
/// with its last copy, and counts against the replica's pinned limit. ResourceExhausted.
struct AllocatePinned {
  using Reply = HostBuffer;
  int64_t size = 0;
  int replica = 0;
  Control control;
};

/// Passes a hint to the devices once the value is defined, and answers when it has been acted on.
/// FailedPrecondition unless the value is in unified memory.
struct Advise {
  using Reply = Done;
  Handle handle;
  MemoryAdvice advice = MemoryAdvice::kPrefetchToDevice;
  Control control;
};

/// Answers when the values are defined on every replica, or with the first failure.
struct Await {
  using Reply = Done;
  std::vector<Handle> handles;
  Control control;
};

/// Answers at once with a new handle for each element of a tuple, on all of its replicas. Nothing
/// is copied, and the parts and the whole can be released in any order.
/// InvalidArgument if it is not a tuple.
struct Deconstruct {
  using Reply = Handles;
  Handle tuple;
};

/// Answers at once with a new handle for each replica's copy of a value, lowest replica first.
/// Nothing is copied, and the parts and the whole can be released in any order.
struct SplitByReplica {
  using Reply = Handles;
  Handle handle;
};

/// The reverse: answers at once with one new handle for values that are on different replicas.
/// InvalidArgument if there is none, their shapes differ, or two share a replica.
struct JoinByReplica {
  using Reply = Handle;
  std::vector<Handle> handles;
  /// That of the first handle if empty.
  std::string tag;
};

/// Unregisters handles at once; their memory goes when queued work and leases are through with it.
/// If some are not live the others are still released, and the answer is the first error.
struct Release {
  using Reply = Done;
  std::vector<Handle> handles;
};

/// One replica's copy of a value, as addresses on its device.
struct ShapedBuffer {
  /// Row-major.
  Shape shape;
  int replica = 0;
  /// One per leaf, each of at least its Shape::device_bytes().
  std::vector<DeviceMemory> leaves;
  MemoryKind memory = MemoryKind::kDevice;
  /// Keeps the memory valid. It is dropped on any thread, so its deleter must not block.
  std::shared_ptr<void> owner;
  /// Such as "host:0" or "cuda:1". If it is set in a registration, it must be the replica's.
  std::string device;
  /// For registering memory that is still being written. It is called on the replica's upload
  /// stream, with its CUstream on CUDA, and blocks or has that stream wait until the value is
  /// there. Work on the handle waits for it, and fails if it does.
  std::function<absl::Status(void* stream)> await_ready;
  /// The memory must not be written. A write or a donation then works on a copy.
  bool read_only = false;
};

/// Local. Answers at once with a handle for memory that already holds its value. Nothing is copied
/// and no limit counts it; writes and donations change it in place. An address that is registered
/// more than once on a device is one buffer, freed once.
/// InvalidArgument unless the buffers have equal shapes and are in rising order of their replicas.
struct Register {
  using Reply = Handle;
  std::vector<ShapedBuffer> buffers;
  std::string tag;
};

/// Addresses that stay valid while any of their owners lives, even after Release or shutdown.
/// Until then, the runtime writes to a copy instead, so their contents stay as they were.
struct Lease {
  std::vector<ShapedBuffer> buffers;
};

/// Local. Answers with a value's addresses once it is defined.
struct Resolve {
  using Reply = Lease;
  Handle handle;
  /// All of the value's replicas if unset.
  std::optional<int> replica;
  /// Also waits for earlier readers, and first unshares the memory from other handles and from
  /// leases for reading. The lease and the handle then stay one memory: work that is requested
  /// after the holder has written sees what it wrote, and writes through the handle show in the
  /// lease. Meanwhile whatever else would share that memory gets a copy.
  bool for_writing = false;
  Control control;
};

}  // namespace chorus
