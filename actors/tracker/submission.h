#pragma once

// What the service asks of the allocation tracker, and hears back.

#include <memory>
#include <variant>
#include <vector>

#include "chorus/actors/support/message.h"
#include "chorus/actors/support/reply.h"
#include "chorus/actors/tracker/loaded_program.h"

namespace chorus {

/// An Execute, or a RunOverFeeds whose loop is now the program. Its replicas have been checked.
struct Execution {
  std::shared_ptr<const LoadedProgram> program;
  Execute execute;
};

/// A GetStatistics, with the service's own figures.
struct Survey {
  int64_t programs = 0;
  /// Unfinished requests that are not with the devices.
  int64_t unfinished_elsewhere = 0;
};

/// Answered once the replica's device has taken the orders of all earlier submissions.
struct Probe {
  int replica = 0;
};

/// The part of a HandOver that concerns handles and unfinished requests.
struct Reassign {
  std::vector<Handle> handles;
  ClientId to = kNoClient;
};

struct Stop {
  Selector selector;
  absl::Status cause;
  /// The selector names a client that has ended, whose handles go too.
  bool owner_ended = false;
};

/// Has the tracker send Idle once no request is unfinished, or with `quit` end then.
struct Drain {
  bool quit = false;
};

/// Requests that become commands for the devices, or change handles.
using TrackedRequest =
    std::variant<Execution, Release, Await, Upload, Download, Register, Resolve, Deconstruct,
                 Allocate, DownloadInto, ReadShape, WriteBytes, ReadBytes, ReadBytesInto, CopyBytes,
                 AllocatePinned, Advise, CopyValue, SplitByReplica, JoinByReplica, Reassign, Survey,
                 Probe, StartTrace, StopTrace, ResetDevice>;

/// The tracker takes these in the order sent.
struct Submission : InternalMessage {
  Caller caller;
  ReplyPtr reply;
  std::variant<TrackedRequest, Stop, Drain> content;
};

/// A request that had a deadline no longer needs it.
struct RequestEnded : InternalMessage {
  TimePoint deadline;
  RequestId request = 0;
};

struct Idle : InternalMessage {};

}  // namespace chorus
