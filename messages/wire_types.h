#pragma once

// Applies a macro to each type that satisfies WireMessage. Not installed.

// clang-format off
#define CHORUS_FOR_EACH_WIRE_MESSAGE(X) \
  X(Execute) X(Release) X(Await) X(Upload) X(Download) X(Deconstruct) X(Allocate) \
  X(ReadShape) X(WriteBytes) X(ReadBytes) X(CopyBytes) X(Advise) X(RunOverFeeds) \
  X(LoadProgram) X(LoadKernel) X(Unload) X(Cancel) X(GetStatistics) X(StartTrace) \
  X(StopTrace) X(ResetDevice) X(Shutdown) X(Enqueue) X(EnqueueBytes) X(Close) X(Discard) \
  X(Dequeue) X(Grant) X(Unsubscribe) X(OutfeedItems) X(OutfeedEnd) X(Done) X(Handle) \
  X(Handles) X(Program) X(Literal) X(HostBuffer) X(Shape) X(Items) X(Statistics) X(Trace) \
  X(ProgramId) X(Ticket) X(CopyValue) X(SplitByReplica) X(JoinByReplica) X(Invoke) X(Results) \
  X(Bind) X(FeedId) X(OpenFeed) X(WriteFeed) X(ReadFeed) X(CloseFeed) X(ReleaseFeed)

// And to those that name actors or are local.
#define CHORUS_FOR_EACH_OTHER_MESSAGE(X) \
  X(Subscribe) X(HandOver) X(GetEndpoints) X(Endpoints) X(DownloadInto) X(ReadBytesInto) \
  X(AllocatePinned) X(Register) X(Resolve) X(Lease) X(RegisterKernel) X(DequeueInto)
// clang-format on
