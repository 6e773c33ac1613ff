// The driver's calls on streams and events.

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

struct Event : Resource {
  static constexpr const char* kKind = "event";
  Point point;
};

const Point& RecordedPoint(const Event& event) {
  Require(event.point.stream != nullptr, "the event has never been recorded");
  return event.point;
}

CUresult QueryCall(const char* name, absl::FunctionRef<Point()> point) {
  bool ready = true;
  const CUresult result = Call(name, kContext | kBlocks, [&] { ready = Query(point()); });
  return ready ? result : CUDA_ERROR_NOT_READY;
}

}  // namespace

extern "C" {

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return Call("cuStreamCreate", kContext, [&] {
    Require(flags == CU_STREAM_NON_BLOCKING, "a stream must be non-blocking");
    Create<Stream>(stream);
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return Call("cuStreamDestroy", kContext | kReleases, [&] {
    Uncaptured(stream);
    Destroy<Stream>(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return Call("cuStreamSynchronize", kContext | kBlocks, [&] { Await(Uncaptured(stream).end()); });
}

CUresult cuStreamQuery(CUstream stream) {
  return QueryCall("cuStreamQuery", [&] { return Uncaptured(stream).end(); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return Call("cuStreamWaitEvent", kContext, [&] {
    Require(flags == CU_EVENT_WAIT_DEFAULT, "unexpected flags");
    Enqueue(Uncaptured(stream), {.name = "cuStreamWaitEvent",
                                 .after = {RecordedPoint(GetFromAnyContext<Event>(event))}});
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return Call("cuLaunchHostFunc", kContext,
              [&] { Enqueue(Get<Stream>(stream), {"cuLaunchHostFunc", [=] { function(data); }}); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return Call("cuEventCreate", kContext, [&] {
    Require(flags == CU_EVENT_DISABLE_TIMING, "an event must have timing disabled");
    Create<Event>(event);
  });
}

CUresult cuEventDestroy(CUevent event) {
  return Call("cuEventDestroy", kContext | kReleases, [&] { Destroy<Event>(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return Call("cuEventRecord", kContext,
              [&] { Get<Event>(event).point = Uncaptured(stream).end(); });
}

CUresult cuEventQuery(CUevent event) {
  return QueryCall("cuEventQuery", [&] { return RecordedPoint(Get<Event>(event)); });
}

CUresult cuEventSynchronize(CUevent event) {
  return Call("cuEventSynchronize", kContext | kBlocks,
              [&] { Await(RecordedPoint(Get<Event>(event))); });
}

}  // extern "C"
}  // namespace chorus::stand_in
