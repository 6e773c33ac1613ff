#include "chorus/runtime/plan/report.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/plan/internal.h"
#include "chorus/runtime/plan/occupancy.h"

namespace chorus::plan {
namespace {

bool IsTemporary(const LiveRange& range) { return range.slice.allocation < kMemoryKinds; }

// Text from the module, made safe for a terminal.
std::string Printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

void AppendTotals(const Plan& plan, std::string& out) {
  const Statistics& statistics = plan.statistics();
  const auto row = [&](const std::string& name, int64_t bytes, const std::string& note) {
    absl::StrAppendFormat(&out, "  %-14s %11s%s%s\n", name, FormatBytes(bytes),
                          note.empty() ? "" : "   ", note);
  };
  const auto counted = [](const Statistics::Total& total, std::string_view what) {
    return total.count == 0 ? "" : Cat(total.count, total.count == 1 ? " array" : " arrays", what);
  };
  const auto besides = [&](const Statistics::Total& total, std::string_view what) {
    return total.count == 0 ? ""
                            : Cat("; ", total.count, " (", FormatBytes(total.bytes), ") ", what);
  };
  row("parameters", statistics.parameters.bytes,
      counted(statistics.parameters, "") + besides(statistics.donated, "donated to results"));
  row("results", statistics.results.bytes,
      counted(statistics.results, "") +
          besides(statistics.temporaries_in_results, "temporaries reuse them"));
  row("constants", statistics.constants.bytes, counted(statistics.constants, ""));
  std::string packed = counted(statistics.temporaries, "");
  if (const auto bound = static_cast<double>(statistics.lower_bound_bytes); bound > 0) {
    const double excess = 100 * (static_cast<double>(statistics.temp_bytes) / bound - 1);
    packed += Cat(" (", FormatBytes(statistics.temporaries.bytes), "), packed ");
    packed += excess == 0 ? "at the lower bound"
                          : absl::StrFormat("%.2f%% above the lower bound", excess);
  }
  row("temporaries", statistics.temp_bytes, packed);
  for (const MemoryKind color : {MemoryKind::kPinnedHost, MemoryKind::kUnified}) {
    if (plan.temp_bytes(color) > 0) row(Cat("  ", Name(color)), plan.temp_bytes(color), "");
  }
  row("total", statistics.total_bytes, "");
  if (const Statistics::Total& copies = statistics.inserted_copies; copies.count > 0) {
    out += Cat("\nThe plan copies ", counted(copies, ""), " (", FormatBytes(copies.bytes),
               ") that cannot be passed on or updated in place.\n");
  }
}

}  // namespace

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return Cat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; value >= 1024; value /= 1024) ++prefix;
  return absl::StrFormat("%.2f %ciB", value, *prefix);
}

std::string ContentsOf(const LiveRange& range) {
  return range.leaf < 0 ? "scratch"
                        : range.origin->shape().Leaves()[range.leaf].WithoutLayout().ToString();
}

std::string NameOf(const LiveRange& range) {
  const std::string& name = range.origin->name();
  if (range.leaf < 0) return name + "{scratch}";
  return range.origin->shape().is_tuple() ? Cat(name, "{", range.leaf, "}") : name;
}

std::string SourceOf(const LiveRange& range) {
  const hlo::Instruction* origin = range.origin;
  if (origin->opcode() == hlo::Opcode::kFusion && origin->metadata().op_name.empty() &&
      origin->position().line == 0) {
    origin = origin->callee()->root();
  }
  const hlo::Metadata& metadata = origin->metadata();
  std::string source =
      metadata.op_name.empty() ? std::string(origin->opcode_name()) : metadata.op_name;
  if (!metadata.source_file.empty()) {
    source += Cat(" at ", metadata.source_file, ":", metadata.source_line);
  } else if (origin->position().line != 0) {
    source += Cat(" on line ", origin->position().line);
  }
  return source;
}

Peak FindPeak(const Plan& plan) {
  Sections live{.count = static_cast<int>(plan.steps().size())};
  for (const LiveRange& range : plan.live_ranges()) {
    if (IsTemporary(range)) live.blocks.push_back({range.lower, range.upper, range.slice.size});
  }
  const std::vector<int64_t> loads = live.Loads();
  const auto highest = std::ranges::max_element(loads);
  Peak peak{.step = highest - loads.begin(), .bytes = *highest};
  for (const LiveRange& range : plan.live_ranges()) {
    if (IsTemporary(range) && range.lower <= peak.step && peak.step < range.upper) {
      peak.live.push_back(&range);
    }
  }
  std::ranges::stable_sort(peak.live, std::greater(),
                           [](const LiveRange* r) { return r->slice.size; });
  return peak;
}

std::string Report(const Plan& plan, int max_rows) {
  const size_t steps = plan.steps().size() - 2;
  std::string out =
      Cat(Printable(plan.module().name()), ": ", steps, steps == 1 ? " step\n" : " steps\n");
  AppendTotals(plan, out);
  const Peak peak = FindPeak(plan);
  if (peak.live.empty()) return out;

  const hlo::Instruction* step = plan.steps()[peak.step];
  out += Cat("\nAt the peak, step ", peak.step, step ? Cat(" (", Printable(step->name()), ")") : "",
             ", ", FormatBytes(peak.bytes), " of temporaries are live:\n");
  const auto shown =
      std::span(peak.live).first(std::min<size_t>(peak.live.size(), std::max(max_rows, 0)));
  int name_width = 4, shape_width = 5;
  for (const LiveRange* range : shown) {
    name_width = std::max(name_width, static_cast<int>(NameOf(*range).size()));
    shape_width = std::max(shape_width, static_cast<int>(ContentsOf(*range).size()));
  }
  const auto row = [&](const std::string& size, const std::string& span, const std::string& shape,
                       const std::string& name, const std::string& source) {
    absl::StrAppendFormat(&out, "  %11s  %-11s  %-*s  %-*s  %s\n", size, span, shape_width, shape,
                          name_width, name, source);
  };
  row("size", "steps", "shape", "name", "from");
  int64_t rest = peak.bytes;
  for (const LiveRange* range : shown) {
    row(FormatBytes(range->slice.size), Cat(range->lower, "-", range->upper - 1),
        ContentsOf(*range), Printable(NameOf(*range)), Printable(SourceOf(*range)));
    rest -= range->slice.size;
  }
  if (shown.size() < peak.live.size()) {
    absl::StrAppendFormat(&out, "  %11s  in %d more\n", FormatBytes(rest),
                          peak.live.size() - shown.size());
  }
  return out;
}

}  // namespace chorus::plan
