#include "chorus/runtime/device/trace.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

using Json = nlohmann::ordered_json;

double Microseconds(int64_t ns) { return static_cast<double>(ns) / 1000; }

}  // namespace

void Trace::Shift(int64_t ns) {
  for (TraceSpan& span : spans) {
    span.begin_ns += ns;
    span.end_ns += ns;
  }
}

std::string Trace::ToJson() const {
  std::map<std::string, int> tracks;
  std::map<uint64_t, const TraceSpan*> requests;
  int64_t origin = std::numeric_limits<int64_t>::max();
  for (const TraceSpan& span : spans) {
    tracks.emplace(span.track, 0);
    if (span.category == "request") requests[span.request] = &span;
    origin = std::min(origin, span.begin_ns);
  }
  // Each event becomes text at once, since a tree of them all would take many times the memory.
  std::string events;
  const auto add = [&](const Json& event) {
    absl::StrAppend(&events, events.empty() ? "\n" : ",\n",
                    event.dump(-1, ' ', false, Json::error_handler_t::replace));
  };
  add({{"ph", "M"}, {"pid", 1}, {"name", "process_name"}, {"args", {{"name", "Chorus"}}}});
  int last_track = 0;
  for (auto& [name, id] : tracks) {
    id = ++last_track;
    add({{"ph", "M"},
         {"pid", 1},
         {"name", "thread_name"},
         {"tid", id},
         {"args", {{"name", name}}}});
  }
  const auto add_at_start = [&](const TraceSpan& span, Json event) {
    event["pid"] = 1;
    event["tid"] = tracks[span.track];
    event["ts"] = Microseconds(span.begin_ns - origin);
    add(event);
  };
  int64_t arrow = 0;
  for (const TraceSpan& span : spans) {
    Json event = {{"ph", "X"},
                  {"cat", span.category},
                  {"name", span.name},
                  {"dur", Microseconds(span.end_ns - span.begin_ns)}};
    if (const StepWork& work = span.work; !work.operation.empty())
      event["args"] = {
          {"operation", work.operation}, {"shapes", work.shapes}, {"source", work.source}};
    add_at_start(span, std::move(event));
    const auto request = requests.find(span.request);
    if (span.category != "job" || request == requests.end()) continue;
    ++arrow;
    add_at_start(*request->second,
                 {{"ph", "s"}, {"cat", "request"}, {"name", "request"}, {"id", arrow}});
    add_at_start(
        span, {{"ph", "f"}, {"bp", "e"}, {"cat", "request"}, {"name", "request"}, {"id", arrow}});
  }
  return Cat(R"({"displayTimeUnit":"ns","droppedSpans":)", dropped, R"(,"traceEvents":[)", events,
             "\n]}\n");
}

}  // namespace chorus
