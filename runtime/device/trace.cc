#include "chorus/runtime/device/trace.h"

#include <algorithm>
#include <limits>
#include <map>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

std::string Quote(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (code < 0x20 || code >= 0x7F || c == '"' || c == '\\') {
      absl::StrAppend(&quoted, "\\u", absl::Hex(code, absl::kZeroPad4));
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

std::string Microseconds(int64_t ns) {
  return Cat(ns / 1000, ".", absl::Dec(ns % 1000, absl::kZeroPad3));
}

}  // namespace

std::string Trace::ToJson() const {
  std::map<std::string, int> tracks;
  std::map<uint64_t, const TraceSpan*> requests;
  int64_t origin = std::numeric_limits<int64_t>::max();
  for (const TraceSpan& span : spans) {
    tracks.emplace(span.track, 0);
    if (span.category == "request") requests[span.request] = &span;
    origin = std::min(origin, span.begin_ns);
  }
  std::string json =
      Cat(R"({"displayTimeUnit":"ns","droppedSpans":)", dropped, R"(,"traceEvents":[)", "\n",
          R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"Chorus"}})");
  int last_track = 0;
  for (auto& [name, id] : tracks) {
    id = ++last_track;
    absl::StrAppend(&json, ",\n", R"({"ph":"M","pid":1,"name":"thread_name","tid":)", id,
                    R"(,"args":{"name":)", Quote(name), "}}");
  }
  const auto start_of = [&](const TraceSpan& span) {
    return Cat(R"("pid":1,"tid":)", tracks[span.track], R"(,"ts":)",
               Microseconds(span.begin_ns - origin));
  };
  int64_t arrows = 0;
  for (const TraceSpan& span : spans) {
    absl::StrAppend(&json, ",\n", R"({"ph":"X",)", start_of(span), R"(,"dur":)",
                    Microseconds(span.end_ns - span.begin_ns), R"(,"cat":)", Quote(span.category),
                    R"(,"name":)", Quote(span.name), "}");
    const auto request = requests.find(span.request);
    if (span.category != "job" || request == requests.end()) continue;
    const std::string arrow = Cat(R"("cat":"request","name":"request","id":)", ++arrows, ",");
    absl::StrAppend(&json, ",\n", R"({"ph":"s",)", arrow, start_of(*request->second), "},\n",
                    R"({"ph":"f","bp":"e",)", arrow, start_of(span), "}");
  }
  return json + "\n]}\n";
}

}  // namespace chorus
