#include "demo/cli/profile.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

namespace chorus::cli {
namespace {

using Row = Profile::Row;

// One row for each distinct span, which come in the order of their ends.
std::vector<Row> Summarize(const std::vector<TraceSpan>& spans, double repeats) {
  std::vector<Row> rows;
  std::map<std::tuple<std::string, std::string, std::string, std::string>, size_t> positions;
  std::vector<const TraceSpan*> outermost;
  for (const TraceSpan& span : spans) {
    int64_t own_ns = span.end_ns - span.begin_ns;
    for (; !outermost.empty() && outermost.back()->begin_ns >= span.begin_ns;
         outermost.pop_back()) {
      own_ns -= outermost.back()->end_ns - outermost.back()->begin_ns;
    }
    outermost.push_back(&span);
    const auto [position, added] = positions.try_emplace(
        {span.category, span.name, span.work.shapes, span.work.source}, rows.size());
    Row& row = added ? rows.emplace_back(Row{span}) : rows[position->second];
    row.calls += 1 / repeats;
    row.seconds += 1e-9 * static_cast<double>(own_ns) / repeats;
  }
  return rows;
}

std::string RateText(double rate) { return rate > 0 ? absl::StrFormat("%.1f", rate) : ""; }

}  // namespace

double Row::Rate(int64_t amount) const {
  return seconds > 0 ? 1e-9 * static_cast<double>(amount) * calls / seconds : 0;
}

Profile::Profile(Trace load, Trace executions) {
  // Each worker loads the program, at the same time as the others.
  std::erase_if(load.spans, [](const TraceSpan& span) { return span.category != "load"; });
  const std::string loader = load.spans.empty() ? "" : load.spans[0].track;
  std::erase_if(load.spans, [&](const TraceSpan& span) { return span.track != loader; });
  phases_ = Summarize(load.spans, 1);

  std::vector<TraceSpan>& spans = executions.spans;
  std::erase_if(spans, [](const TraceSpan& span) { return span.track != "compute 0"; });
  // A span is added when it ends, so those after the last job belong to an unfinished one.
  while (!spans.empty() && spans.back().category != "job") spans.pop_back();
  double jobs = 0;
  for (TraceSpan& span : spans) {
    if (span.category == "job") span.name = "(between steps)", ++jobs;
  }
  steps_ = Summarize(spans, jobs);
  std::ranges::stable_sort(steps_, std::greater(), &Row::seconds);
}

void Profile::AddTo(nlohmann::ordered_json& report) const {
  report["load_phases"] = report["steps"] = nlohmann::ordered_json::array();
  for (const Row& phase : phases_)
    report["load_phases"].push_back({{"name", phase.span.name}, {"seconds", phase.seconds}});
  for (const Row& step : steps_) {
    const StepWork& work = step.span.work;
    report["steps"].push_back({{"category", step.span.category},
                               {"name", step.span.name},
                               {"calls", step.calls},
                               {"seconds", step.seconds},
                               {"operation", work.operation},
                               {"shapes", work.shapes},
                               {"source", work.source},
                               {"gflops_per_second", step.Rate(work.flops)},
                               {"gigabytes_per_second", step.Rate(work.bytes)}});
  }
}

void Profile::Print() const {
  absl::PrintF("\n%10s  %s\n", "ms", "phase of the load");
  for (const Row& phase : phases_)
    absl::PrintF("%10.2f  %s\n", 1e3 * phase.seconds, phase.span.name);
  double total = 0;
  for (const Row& step : steps_) total += step.seconds;
  absl::PrintF("\n%10s %6s %6s %8s %6s  %-10s %s\n", "us", "share", "calls", "GFLOP/s", "GB/s",
               "kind", "step of replica 0");
  for (const Row& step : steps_) {
    const StepWork& work = step.span.work;
    absl::PrintF("%10.1f %5.1f%% %6.0f %8s %6s  %-10s %s", 1e6 * step.seconds,
                 100 * step.seconds / total, step.calls, RateText(step.Rate(work.flops)),
                 RateText(step.Rate(work.bytes)), step.span.category, step.span.name);
    for (const std::string* part : {&work.operation, &work.shapes, &work.source}) {
      if (!part->empty()) absl::PrintF(" | %s", *part);
    }
    absl::PrintF("\n");
  }
}

}  // namespace chorus::cli
