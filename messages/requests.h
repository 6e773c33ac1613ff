#pragma once

// Every request that needs no CAF header, and which actor takes it.

#include "chorus/messages/buffers.h"       // IWYU pragma: export
#include "chorus/messages/feeds.h"         // IWYU pragma: export
#include "chorus/messages/management.h"    // IWYU pragma: export
#include "chorus/messages/opened_feeds.h"  // IWYU pragma: export
#include "chorus/messages/programs.h"      // IWYU pragma: export

namespace chorus::detail {

template <class... Ts>
struct TypeList {
  template <class T>
  static constexpr bool kHas = (std::is_same_v<T, Ts> || ...);
  template <class... More>
  using With = TypeList<Ts..., More...>;
  template <template <class...> class Template>
  using Apply = Template<Ts...>;
};

// CAF tries handlers in order, so the most frequent requests come first.
using ServiceRequests =
    TypeList<Execute, Invoke, Release, Await, Upload, Download, Register, Resolve, Deconstruct,
             Allocate, DownloadInto, ReadShape, WriteBytes, ReadBytes, ReadBytesInto, CopyBytes,
             AllocatePinned, Advise, CopyValue, SplitByReplica, JoinByReplica, WriteFeed, ReadFeed,
             OpenFeed, CloseFeed, ReleaseFeed, RunOverFeeds, Bind, LoadProgram, RegisterKernel,
             LoadKernel, Unload, Cancel, GetStatistics, StartTrace, StopTrace, ResetDevice,
             Shutdown>;
using InfeedRequests = TypeList<Enqueue, EnqueueBytes, Close, Discard>;
using OutfeedRequests = TypeList<Dequeue, DequeueInto, Close, Discard>;

using Replies = TypeList<Done, Handle, Handles, Program, Literal, HostBuffer, Shape, Lease, Items,
                         Statistics, Trace, Results, FeedId>;

/// The types that cannot cross a network.
using LocalTypes = TypeList<DownloadInto, ReadBytesInto, AllocatePinned, Register, Resolve, Lease,
                            RegisterKernel, DequeueInto>;

}  // namespace chorus::detail
