// The driver's calls on streams, events and graphs.

#include <utility>

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

struct Event : Resource {
  static constexpr const char* kKind = "event";
  Point point;
};

struct Graph : Resource {
  static constexpr const char* kKind = "graph";
  std::vector<Command> commands;
};

struct ExecutableGraph : Graph {
  static constexpr const char* kKind = "executable graph";
  Point last_launch;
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

Stream& Uncaptured(CUstream handle) {
  Stream& stream = Get<Stream>(handle);
  if (!stream.capture) return stream;
  stream.capture->invalid = true;
  throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured"};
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

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Call("cuStreamBeginCapture", kContext | kBlocks, [&] {
    Require(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, "a capture must be thread-local");
    Stream& stream = Uncaptured(handle);
    stream.capture = Stream::Capture{};
    CapturingStream() = &stream;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  const CUresult result = Call("cuStreamEndCapture", kContext | kReleases, [&] {
    Stream& stream = Get<Stream>(handle);
    if (CapturingStream() != &stream) {
      throw Failure{CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "this thread began no such capture"};
    }
    CapturingStream() = nullptr;
    Stream::Capture capture = *std::exchange(stream.capture, std::nullopt);
    if (capture.invalid) throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    Create<Graph>(graph).commands = std::move(capture.commands);
  });
  // A capture that ends in an error gives no graph.
  if (result != CUDA_SUCCESS && *graph != nullptr) cuGraphDestroy(std::exchange(*graph, nullptr));
  return result;
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Call("cuGraphDestroy", kContext | kReleases, [&] { Destroy<Graph>(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
  return Call("cuGraphInstantiateWithFlags", kContext | kBlocks, [&] {
    Require(flags == 0, "unexpected flags");
    const Graph& source = Get<Graph>(graph);
    Create<ExecutableGraph>(executable).commands = source.commands;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Call("cuGraphExecDestroy", kContext | kReleases,
              [&] { Destroy<ExecutableGraph>(executable); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return Call("cuGraphLaunch", kContext, [&] {
    auto& graph = Get<ExecutableGraph>(executable);
    Stream& stream = Uncaptured(handle);
    if (graph.last_launch.stream) {
      Enqueue(stream, {.name = "cuGraphLaunch", .after = {graph.last_launch}});
    }
    for (const Command& command : graph.commands) Enqueue(stream, command);
    graph.last_launch = stream.end();
  });
}

}  // extern "C"
}  // namespace chorus::stand_in
