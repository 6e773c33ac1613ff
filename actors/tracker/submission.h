#pragma once

// What the service asks of the allocation tracker.

#include <memory>
#include <variant>

#include "chorus/actors/support/request.h"

namespace chorus {

class Buffer;
struct LoadedProgram;

/// An Execute, or a RunOverFeeds whose loop is now the program.
struct Launch {
  std::shared_ptr<const LoadedProgram> program;
  Execute execute;
  bool ends_outfeed = false;
};

/// The part of a HandOver that concerns handles. The submission's owner is the new one.
struct Reassign {
  std::vector<Handle> handles;
};

/// The submission's owner has ended.
struct ReleaseOwned {};

/// A lease has shown these buffers' addresses to the application.
struct IndexAddresses {
  std::vector<std::pair<int, std::weak_ptr<Buffer>>> buffers;  // With their replicas.
};

/// A GetStatistics, with the service's own figure.
struct Report {
  int64_t programs = 0;
};

/// Submissions take effect in the order sent. The tracker ends each one's request, or publishes
/// the jobs that will.
struct Submission {
  RequestRef request;
  /// Of new handles.
  ClientId owner = kNoClient;
  std::variant<Launch, Release, Await, Upload, Download, Register, Resolve, Deconstruct, Allocate,
               DownloadInto, ReadShape, WriteBytes, ReadBytes, ReadBytesInto, CopyBytes,
               AllocatePinned, Advise, Reassign, ReleaseOwned, IndexAddresses, Report>
      content;
};

}  // namespace chorus
