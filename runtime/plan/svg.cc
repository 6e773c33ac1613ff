#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/plan/internal.h"
#include "chorus/runtime/plan/report.h"

namespace chorus::plan {
namespace {

// In pixels.
constexpr double kLeft = 90, kRight = 30, kAbove = 62, kBelow = 48;
constexpr double kPlotHeight = 640, kMinPlotWidth = 1100, kMaxPlotWidth = 4000;
constexpr double kCharacterWidth = 6.1, kLineHeight = 11;

constexpr std::string_view kStyle =
    "<style>text{font:12px sans-serif;fill:#222}.title{font-size:16px;font-weight:bold}"
    ".name{font:10px monospace;pointer-events:none}line{stroke:#ddd}"
    ".value{stroke:#345;stroke-width:.3}.value:hover{stroke:#000;stroke-width:2}"
    ".peak{stroke:#c22;stroke-dasharray:5 4;pointer-events:none}</style>\n";

// `text` with U+FFFD in place of whatever is not UTF-8. The JSON library has the only decoder here.
std::string ValidUtf8(std::string_view text) {
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

// XML allows no broken UTF-8, few control characters, and neither U+FFFE nor U+FFFF.
std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char c : ValidUtf8(text)) {
    if (std::string_view("<>&\"'").find(c) != std::string_view::npos) {
      escaped += Cat("&#", int{c}, ";");
    } else {
      escaped += c != '\n' && absl::ascii_iscntrl(c) ? '?' : c;
    }
  }
  return absl::StrReplaceAll(escaped, {{"\xEF\xBF\xBE", "?"}, {"\xEF\xBF\xBF", "?"}});
}

// How many bytes of valid UTF-8 make its first `count` characters, or all that it has.
size_t BytesOfFirst(size_t count, std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const bool starts_character = (text[at] & 0xC0) != 0x80;
    if (starts_character && count-- == 0) return at;
  }
  return text.size();
}

// One temporary block.
class Panel {
 public:
  Panel(const Plan& plan, MemoryKind color, double top, double width, std::string& out)
      : plan_(plan), color_(color), top_(top + kAbove), width_(width), out_(out) {}

  void Draw(const Peak& peak) {
    Text(kLeft, top_ - 36, "class='title'",
         Cat(plan_.module().name(), ": ", FormatBytes(plan_.temp_bytes(color_)), " of temporary ",
             Name(color_), " memory"));
    Text(kLeft, top_ - 18, "", "Orange values are live at the peak. Point at one for its source.");
    DrawAxes();
    for (const LiveRange& range : plan_.live_ranges()) {
      if (range.slice.allocation != static_cast<int>(color_)) continue;
      DrawValue(range, range.lower <= peak.step && peak.step < range.upper);
    }
    const double x = (X(peak.step) + X(peak.step + 1)) / 2;
    if (peak.bytes > 0) Line(x, top_ - 8, x, Y(0), "class='peak'");
  }

 private:
  double X(int64_t step) const {
    return kLeft + width_ * static_cast<double>(step) / static_cast<double>(plan_.steps().size());
  }
  double Y(int64_t offset) const {
    const auto height = static_cast<double>(std::max<int64_t>(plan_.temp_bytes(color_), 1));
    return top_ + kPlotHeight * (1 - static_cast<double>(offset) / height);
  }

  void Text(double x, double y, const char* attributes, std::string_view text) {
    absl::StrAppendFormat(&out_, "<text x='%.1f' y='%.1f' %s>%s</text>\n", x, y, attributes,
                          Escaped(text));
  }
  void Line(double x1, double y1, double x2, double y2, const char* attributes = "") {
    absl::StrAppendFormat(&out_, "<line x1='%.1f' y1='%.1f' x2='%.1f' y2='%.1f' %s/>\n", x1, y1, x2,
                          y2, attributes);
  }

  void DrawAxes() {
    const int64_t height = plan_.temp_bytes(color_), steps = std::ssize(plan_.steps());
    const auto bytes_per_tick =
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(height / 12 + 1)));
    for (int64_t offset = 0; offset <= height; offset += bytes_per_tick) {
      Line(kLeft - 4, Y(offset), X(steps), Y(offset));
      Text(kLeft - 8, Y(offset) + 4, "text-anchor='end'", FormatBytes(offset));
    }
    int64_t steps_per_tick = 1;
    for (int turn = 0; X(steps_per_tick) - kLeft < 60; ++turn) {
      steps_per_tick = turn % 3 == 1 ? steps_per_tick * 5 / 2 : steps_per_tick * 2;
    }
    for (int64_t step = 0; step <= steps; step += steps_per_tick) {
      Line(X(step), top_, X(step), Y(0) + 4);
      Text(X(step), Y(0) + 18, "text-anchor='middle'", Cat(step));
    }
    Text(kLeft + width_ / 2, Y(0) + 38, "text-anchor='middle'", "step");
  }

  void DrawValue(const LiveRange& range, bool at_peak) {
    constexpr const char* kBlues[] = {"#9ecae1", "#c6dbef", "#7fb8dc"};
    constexpr const char* kOranges[] = {"#fdae6b", "#fdd0a2", "#fd9a4f"};
    const auto shade = drawn_++ % 3;
    const Slice& slice = range.slice;
    const double x = X(range.lower), width = X(range.upper) - x;
    const double y = Y(slice.offset + slice.size), height = Y(slice.offset) - y;
    const std::string name = ValidUtf8(NameOf(range));
    const std::string details =
        Cat(name, " ", ContentsOf(range), "\n", FormatBytes(slice.size), " at offset ",
            slice.offset, ", steps ", range.lower, "-", range.upper - 1, "\n", SourceOf(range));
    absl::StrAppendFormat(
        &out_,
        "<rect class='value' x='%.2f' y='%.2f' width='%.2f' height='%.2f' fill='%s'>"
        "<title>%s</title></rect>\n",
        x, y, std::max(width, 0.3), std::max(height, 0.3),
        at_peak ? kOranges[shade] : kBlues[shade], Escaped(details));
    // A name goes along the longer side, where at least a few letters of it fit.
    const bool upright = height > width;
    const auto letters =
        static_cast<size_t>(std::max(std::max(width, height) - 4, 0.0) / kCharacterWidth);
    const bool whole = BytesOfFirst(letters, name) == name.size();
    if (std::min(width, height) < kLineHeight || (!whole && letters < 6)) return;
    const double center_x = x + width / 2, center_y = y + height / 2;
    const std::string turn =
        upright ? absl::StrFormat(" transform='rotate(-90 %.1f %.1f)'", center_x, center_y) : "";
    Text(center_x, center_y + 3, Cat("class='name' text-anchor='middle'", turn).c_str(),
         whole ? name : name.substr(0, BytesOfFirst(letters - 2, name)) + "..");
  }

  const Plan& plan_;
  MemoryKind color_;
  double top_, width_;
  std::string& out_;
  int drawn_ = 0;
};

}  // namespace

std::string DrawSvg(const Plan& plan) {
  const double width =
      std::clamp(static_cast<double>(plan.steps().size()), kMinPlotWidth, kMaxPlotWidth);
  const Peak peak = FindPeak(plan);
  std::string panels;
  double height = 0;
  for (int index = 0; index < kMemoryKinds; ++index) {
    const auto color = static_cast<MemoryKind>(index);
    if (color != MemoryKind::kDevice && plan.temp_bytes(color) == 0) continue;
    Panel(plan, color, height, width, panels).Draw(peak);
    height += kAbove + kPlotHeight + kBelow;
  }
  const std::string opening = absl::StrFormat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='%1$.0f' height='%2$.0f' viewBox='0 0 %1$.0f "
      "%2$.0f'>\n",
      kLeft + width + kRight, height);
  return Cat(opening, kStyle, "<rect width='100%' height='100%' fill='#fff'/>\n", panels,
             "</svg>\n");
}

}  // namespace chorus::plan
