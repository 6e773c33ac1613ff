#pragma once

// The vocabulary of the protocol.
//
// A request is a struct whose `Reply` names its answer. Every request gets exactly one: that
// value, or an absl::Status. Besides the codes that it lists, any request may get
//   Cancelled          by Cancel, by its sender's death or by shutdown;
//   DeadlineExceeded   when its timeout passes;
//   ResourceExhausted  when too many of its sender's requests are unfinished;
//   Unavailable        when its device has been lost or the runtime has stopped;
// and any that names a handle, a program or a feed may get
//   NotFound           if that never existed;
//   InvalidArgument    if it is gone, or has no buffer on the replica asked for.
//
// Requests from one sender to one actor take effect in the order sent, except that one that waits
// for memory is passed by those that have nothing to do with it. Later releases may add
// fields at the end of a struct, so name the fields that you set.

#include <absl/time/time.h>

#include <cstdint>
#include <vector>

namespace chorus {

/// Names a value on the devices: an array, a token or a tuple, with a copy on each of its
/// replicas, which may be any of them.
///
/// A handle can be used as soon as it is received; work on it waits until its value is defined,
/// and fails if that failed. It belongs to the actor that asked for it, and is released when that
/// actor ends. Writing through one handle never changes another.
struct Handle {
  uint64_t id = 0;
  bool operator==(const Handle&) const = default;
};

struct Handles {
  std::vector<Handle> handles;
  /// Where a placed execution ran, by rank, or where each part of a split is. Otherwise empty.
  std::vector<int> replicas;
};

/// Names a loaded program. Like a handle, it belongs to the actor that asked for it.
struct ProgramId {
  uint64_t id = 0;
  bool operator==(const ProgramId&) const = default;
};

/// Names an opened feed. Like a handle, it belongs to the actor that asked for it.
struct FeedId {
  uint64_t id = 0;
  bool operator==(const FeedId&) const = default;
};

/// The answer that carries nothing.
struct Done {};

/// A label for requests, by which any actor can cancel them. Many requests may share one.
struct Ticket {
  static Ticket New();

  uint64_t id = 0;
  bool operator==(const Ticket&) const = default;
};

/// How urgent a request is, and how it can be stopped. Stopping covers the work as well as the
/// reply: the handles that the work was to write fail with the cause, and its memory comes back.
struct Control {
  /// From the request's arrival.
  absl::Duration timeout = absl::InfiniteDuration();
  Ticket ticket;
  /// Of the work that is ready on a device, the highest goes first, and clients take turns among
  /// equals. It overtakes nothing that it must follow, and feeds ignore it.
  int priority = 0;
};

enum class ReplyWhen : uint8_t {
  /// Once arguments are checked and memory is reserved. A later failure travels with the handles.
  /// A sender that runs far ahead of the devices is answered later, which paces it.
  kAccepted,
  /// Once the work has ended. A failure is the answer, and leaves no new handle behind.
  kDone,
};

}  // namespace chorus
