#include "demo/cli/bench_command.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "chorus/runtime/core/half.h"
#include "chorus/runtime/core/status.h"
#include "demo/cli/bench_client.h"
#include "demo/cli/program_files.h"

namespace chorus::cli {
namespace {

struct StepTime {
  std::string category;
  std::string name;
  /// Both for each execution. The time leaves out that of nested steps.
  double calls = 0;
  double seconds = 0;
};

struct Measurements {
  double load_seconds = 0;
  double cached_load_seconds = 0;
  int64_t temp_bytes = 0;
  std::vector<double> times;  // Sorted.
  std::vector<StepTime> steps;
};

// Floats are normal and integers are 0 or 1, which most programs take as indices or counts.
absl::StatusOr<Literal> RandomLiteral(const Shape& shape, std::mt19937& random) {
  CHORUS_ASSIGN_OR_RETURN(const Literal zeros, Literal::Zeros(shape));
  std::normal_distribution<float> normal;
  for (const Literal& leaf : zeros.Leaves()) {
    const ElementType type = leaf.shape().type();
    std::byte* const data = leaf.buffer().data();
    for (int64_t i = 0; i < leaf.shape().element_count(); ++i) {
      switch (type) {
        case ElementType::kF16:
          reinterpret_cast<uint16_t*>(data)[i] = FloatToF16(normal(random));
          break;
        case ElementType::kBF16:
          reinterpret_cast<uint16_t*>(data)[i] = FloatToBF16(normal(random));
          break;
        case ElementType::kF32:
          reinterpret_cast<float*>(data)[i] = normal(random);
          break;
        case ElementType::kF64:
          reinterpret_cast<double*>(data)[i] = normal(random);
          break;
        default:
          data[i * HostByteWidth(type)] = static_cast<std::byte>(random() & 1);
      }
    }
  }
  return zeros;
}

absl::StatusOr<std::vector<Replicated>> ChooseArguments(const ProgramFile& file,
                                                        const std::vector<std::string>& paths) {
  if (!paths.empty()) return file.ReadArguments(paths);
  std::mt19937 random(1);
  std::vector<Replicated> arguments;
  for (const Shape& parameter : file.signature.parameters) {
    CHORUS_ASSIGN_OR_RETURN(arguments.emplace_back().emplace_back(),
                            RandomLiteral(parameter, random));
  }
  return arguments;
}

// The steps of replica 0, slowest first.
std::vector<StepTime> Summarize(std::vector<TraceSpan> spans) {
  std::erase_if(spans, [](const TraceSpan& span) { return span.track != "compute 0"; });
  // A span is added when it ends, so those after the last job belong to an unfinished one.
  while (!spans.empty() && spans.back().category != "job") spans.pop_back();
  const auto executions =
      static_cast<double>(std::ranges::count(spans, "job", &TraceSpan::category));
  std::map<std::pair<std::string, std::string>, StepTime> totals;
  std::vector<const TraceSpan*> outermost;
  for (const TraceSpan& span : spans) {
    int64_t own_ns = span.end_ns - span.begin_ns;
    for (; !outermost.empty() && outermost.back()->begin_ns >= span.begin_ns;
         outermost.pop_back()) {
      own_ns -= outermost.back()->end_ns - outermost.back()->begin_ns;
    }
    outermost.push_back(&span);
    StepTime& total = totals[{span.category, span.name}];
    total = {span.category, span.category == "job" ? "(between steps)" : span.name,
             total.calls + 1 / executions,
             total.seconds + 1e-9 * static_cast<double>(own_ns) / executions};
  }
  std::vector<StepTime> steps;
  steps.reserve(totals.size());
  for (auto& [key, step] : totals) steps.push_back(std::move(step));
  std::ranges::sort(steps, std::greater(), &StepTime::seconds);
  return steps;
}

absl::StatusOr<Program> TimeLoad(Session& session, const ProgramFile& file, bool use_cache,
                                 double& seconds) {
  const absl::Time start = absl::Now();
  absl::StatusOr<Program> program = file.Load(session, use_cache);
  seconds = absl::ToDoubleSeconds(absl::Now() - start);
  return program;
}

absl::Status Measure(Session& session, const BenchFlags& flags, const ProgramFile& file,
                     std::vector<Replicated> arguments, Measurements& out) {
  Client& client = session.client();
  CHORUS_ASSIGN_OR_RETURN(const Program program,
                          TimeLoad(session, file, /*use_cache=*/false, out.load_seconds));
  out.temp_bytes = program.temp_bytes;
  CHORUS_ASSIGN_OR_RETURN(std::vector<Handle> handles,
                          file.UploadArguments(session, std::move(arguments)));
  CHORUS_ASSIGN_OR_RETURN(out.times, TimeExecutions(session, program, handles, flags.seconds));
  std::ranges::sort(out.times);
  if (flags.profile) {
    CHORUS_RETURN_IF_ERROR(client.Call(StartTrace()).status());
    CHORUS_RETURN_IF_ERROR(
        TimeExecutions(session, program, handles, std::min(flags.seconds, 0.25)).status());
    CHORUS_ASSIGN_OR_RETURN(Trace trace, client.Call(StopTrace()));
    out.steps = Summarize(std::move(trace.spans));
  }
  // The first of these fills the cache.
  CHORUS_RETURN_IF_ERROR(file.Load(session, /*use_cache=*/true).status());
  return TimeLoad(session, file, /*use_cache=*/true, out.cached_load_seconds).status();
}

void PrintJson(const Measurements& measured, bool profile) {
  nlohmann::ordered_json report = {{"median_seconds", measured.times[measured.times.size() / 2]},
                                   {"min_seconds", measured.times.front()},
                                   {"executions", measured.times.size()},
                                   {"load_seconds", measured.load_seconds},
                                   {"cached_load_seconds", measured.cached_load_seconds},
                                   {"temp_bytes", measured.temp_bytes}};
  if (profile) report["steps"] = nlohmann::ordered_json::array();
  for (const StepTime& step : measured.steps) {
    report["steps"].push_back({{"category", step.category},
                               {"name", step.name},
                               {"calls", step.calls},
                               {"seconds", step.seconds}});
  }
  absl::PrintF("%s\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void PrintText(const Measurements& measured) {
  absl::PrintF("execution  %.1f us, the median of %d; fastest %.1f us\n",
               1e6 * measured.times[measured.times.size() / 2], measured.times.size(),
               1e6 * measured.times.front());
  absl::PrintF("load       %.1f ms; %.1f ms from the cache\n", 1e3 * measured.load_seconds,
               1e3 * measured.cached_load_seconds);
  absl::PrintF("temporary  %d bytes per replica\n", measured.temp_bytes);
  if (measured.steps.empty()) return;
  double total = 0;
  for (const StepTime& step : measured.steps) total += step.seconds;
  absl::PrintF("\n%10s %6s %8s  %-10s %s\n", "us", "share", "calls", "kind", "step of replica 0");
  for (const StepTime& step : measured.steps) {
    absl::PrintF("%10.1f %5.1f%% %8.0f  %-10s %s\n", 1e6 * step.seconds, 100 * step.seconds / total,
                 step.calls, step.category, step.name);
  }
}

}  // namespace

absl::Status RunBench(const BenchFlags& flags) {
  CHORUS_ASSIGN_OR_RETURN(const ProgramFile file,
                          ProgramFile::Read(flags.module, flags.runtime.replicas));
  if (!file.signature.infeed_shapes.empty() || !file.signature.outfeed_shapes.empty()) {
    return InvalidArgument(flags.module,
                           " uses a feed, which bench does not supply; use run with --trace");
  }
  CHORUS_ASSIGN_OR_RETURN(std::vector<Replicated> arguments, ChooseArguments(file, flags.inputs));
  Measurements measured;
  CHORUS_RETURN_IF_ERROR(
      Session::Run(flags.runtime, file.replicas, file.compiler, [&](Session& session) {
        return Measure(session, flags, file, std::move(arguments), measured);
      }));
  flags.json ? PrintJson(measured, flags.profile) : PrintText(measured);
  return absl::OkStatus();
}

}  // namespace chorus::cli
