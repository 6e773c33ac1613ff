// Runs the benchmarks, then prints each one's speed as a multiple of its group's baseline.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace {

class RatioReporter final : public benchmark::ConsoleReporter {
 public:
  RatioReporter() : ConsoleReporter(OO_None) {}

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.repetitions == 1 || run.aggregate_name == "median")
        ConsoleReporter::ReportRuns({run});
      if (run.run_type == Run::RT_Iteration && run.iterations > 0) {
        seconds_[run.run_name.function_name].push_back(run.real_accumulated_time /
                                                       static_cast<double>(run.iterations));
      }
    }
  }

  void Finalize() override {
    std::printf("\n%-28s %14s %14s %8s\n", "median of the repetitions", "us", "baseline, us",
                "speed");
    for (auto& [name, seconds] : seconds_) {
      const auto baseline = seconds_.find(name.substr(0, name.find('/')) + "/baseline");
      if (baseline == seconds_.end() || baseline->first == name) continue;
      const double ours = Median(seconds);
      const double theirs = Median(baseline->second);
      std::printf("%-28s %14.2f %14.2f %7.2fx\n", name.c_str(), 1e6 * ours, 1e6 * theirs,
                  theirs / ours);
    }
  }

 private:
  static double Median(std::vector<double>& values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  std::map<std::string, std::vector<double>> seconds_;
};

}  // namespace

int main(int argc, char** argv) {
  // A machine's speed drifts, so short repetitions in random order give the steadiest ratios.
  std::string defaults[] = {"--benchmark_enable_random_interleaving=true",
                            "--benchmark_repetitions=15", "--benchmark_min_time=0.2"};
  std::vector<char*> arguments = {argv[0]};
  for (std::string& flag : defaults) arguments.push_back(flag.data());
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) return 2;
  RatioReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::Shutdown();
}
