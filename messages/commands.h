#pragma once

// What a device is told, and what it reports. Not installed.
//
// Commands are data: they name buffers and programs by id, so the same ones go to a device in this
// process and to one in a worker. A request gives a device at most one command, which is reported
// complete exactly once. A device takes orders in the order sent.

#include <absl/container/inlined_vector.h>

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "chorus/messages/buffers.h"
#include "chorus/messages/local.h"
#include "chorus/messages/management.h"
#include "chorus/runtime/device/execution_needs.h"
#include "chorus/runtime/device/feed_binding.h"
#include "chorus/runtime/device/ids.h"

namespace chorus {

class Executor;
class SessionSlot;
struct SharedUpload;

namespace command {

/// Chosen by the tracker, and never used again. 0 is no buffer.
using BufferId = uint64_t;
using BufferIds = absl::InlinedVector<BufferId, 3>;

struct NewBuffer {
  BufferId id = 0;
  MemoryKind kind = MemoryKind::kDevice;
  int64_t size = 0;
};

/// Between two whole buffers of one size.
struct BufferCopy {
  BufferId from = 0;
  BufferId to = 0;
};

/// Ranges of a device's memory, which stay allocated while `owner` lives.
struct Loan {
  std::vector<DeviceMemory> ranges;
  std::shared_ptr<void> owner;
  Executor* lender = nullptr;
  /// If set, the memory of each range, which the receivers keep in place of a copy.
  std::vector<std::shared_ptr<void>> blocks;
};

/// What goes into a command's outputs, or came out of its inputs, in one of three forms.
struct Payload {
  Literal value;
  /// One for each buffer, in the device's form.
  std::vector<HostBuffer> bytes;
  detail::Local<std::shared_ptr<const Loan>> loan;
};

// Operations. Each says what it makes of the command's inputs and outputs.

/// Runs a program, whose parameter and result leaves they are.
struct Launch {
  /// Whether it gives its device to other work while it waits for an item.
  bool MayYield(const ExecutionNeeds& needs) const {
    return order == 0 && feeds && !feeds->infeed_parameters.empty() && !needs.collectives;
  }

  uint64_t program = 0;
  /// For a run over feeds.
  std::optional<FeedBinding> feeds;
  /// By MemoryKind. Executions may share these, since they run one at a time.
  std::array<BufferId, kMemoryKinds> scratch = {};
  /// Made after the program, from stand-ins for buffers that it could not update where they are.
  std::vector<BufferCopy> write_backs;
  /// Where the execution runs, by rank. Empty for all replicas.
  std::vector<int> replicas;
  /// If not 0, its place in the one order of executions that span replicas or name none.
  uint64_t order = 0;
  /// Has the device report when it could start, and then wait for Proceed.
  bool gated = false;
  /// Set if the program has collectives.
  detail::Local<std::shared_ptr<SessionSlot>> session;
};
/// Fills the outputs, the leaves of `shape`, from the payload's value.
struct Upload {
  Shape shape;
  /// Set if the outputs are to have the same memory as other replicas', or as the payload.
  detail::Local<std::shared_ptr<SharedUpload>> shared;
};
/// Fills the outputs with the zeros of `shape`.
struct Zero {
  Shape shape;
};
/// Gives the value of `shape` that the inputs hold: in `destination`, or else in `layout`.
struct Download {
  Shape shape;
  std::optional<Shape> layout;
  detail::Local<std::optional<Literal>> destination;
};
/// Gives the actual sizes of the dynamic `shape` that the inputs hold.
struct ReadShape {
  Shape shape;
};
/// Puts the payload's bytes or loan at `offset` in each output.
struct Write {
  int64_t offset = 0;
};
/// Gives a payload with a range of each input, which runs to its end unless `size` is set.
struct Read {
  int64_t offset = 0;
  std::optional<int64_t> size;
  /// Gives a loan in place of bytes. Writers wait until it has been dropped.
  bool lend = false;
  /// Lets the borrowers of whole buffers share them until one is written. For host devices.
  bool share = false;
  detail::Local<std::optional<HostBuffer>> destination;
};
/// From the one input to the one output.
struct Copy {
  int64_t from_offset = 0;
  int64_t to_offset = 0;
  int64_t size = 0;
};
struct Advise {
  MemoryAdvice advice = MemoryAdvice::kPrefetchToDevice;
};
/// Completes when the inputs are defined. With none, it shows that earlier orders have been taken.
struct Wait {};
/// As Wait, and gives a payload with a loan of the inputs. The tracker keeps writers away.
struct Lend {
  bool after_readers = false;
};
/// Makes buffers of the application's memory. With `await_ready`, that defines the outputs.
struct Adopt {
  struct Memory {
    BufferId id = 0;
    /// Ignored if the buffer exists.
    DeviceMemory range;
    std::shared_ptr<void> owner;
  };

  detail::Local<std::vector<Memory>> buffers;
  /// The user's own, from ShapedBuffer.
  detail::Local<decltype(ShapedBuffer::await_ready)> await_ready;
};
/// Gives the replica's statistics.
struct Measure {};
/// Fails all work with `cause`, and completes once the device's buffers, pools, staging and threads
/// are gone. Later commands run on new ones.
struct Reset {
  absl::Status cause;
};

/// StartTrace and StopTrace act on all the devices of a process.
using Operation = std::variant<Wait, Launch, Upload, Zero, Download, ReadShape, Write, Read, Copy,
                               Advise, Lend, Adopt, Measure, Reset, StartTrace, StopTrace>;

/// It runs after the earlier commands that write its inputs, and fails if they do; and after those
/// that read or write its outputs.
struct Command {
  RequestId request = 0;
  ClientId client = kNoClient;
  int priority = 0;
  /// Their bytes are already counted in the replica's budget.
  absl::InlinedVector<NewBuffer, 1> creates;
  /// Made before the operation.
  std::vector<BufferCopy> copies;
  BufferIds inputs;
  BufferIds outputs;
  Operation operation;
  /// An Upload or a Write that has none reports that it is ready for it, and waits for Proceed.
  std::shared_ptr<Payload> payload;
};

/// Stops a command, unless it has completed.
struct Abort {
  RequestId request = 0;
  absl::Status cause;
  /// Whose request it is now, if the tracker is the one that stops it.
  std::optional<ClientId> owner;
  bool owner_ended = false;
};

/// Lets a gated launch start, or brings a command's payload.
struct Proceed {
  RequestId request = 0;
  std::shared_ptr<Payload> payload;
  /// How many devices are given this payload.
  int receivers = 1;
};

/// It has one holder at a time. Passing the pointer is much cheaper than moving the command.
using CommandPtr = std::shared_ptr<Command>;
using Order = std::variant<CommandPtr, Abort, Proceed>;

struct Orders {
  int replica = 0;
  /// Buffers that no unfinished command uses.
  BufferIds frees;
  absl::InlinedVector<Order, 2> orders;
};

using Result = std::variant<Done, std::shared_ptr<Payload>, Shape,
                            std::shared_ptr<ReplicaStatistics>, std::shared_ptr<Trace>>;

/// After this the device touches none of the command's memory.
struct Completion {
  RequestId request = 0;
  absl::Status status;
  Result result;
};

struct Report {
  int replica = 0;
  /// Set when it changes. A device that is not OK has lost its buffers, and fails every command.
  std::optional<absl::Status> health;
  /// Commands that now wait for Proceed.
  std::vector<RequestId> ready;
  absl::InlinedVector<Completion, 1> completions;
};

}  // namespace command
}  // namespace chorus
