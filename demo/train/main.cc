// The demo's flags and its report. The tutorial starts in training.cc.

#include <absl/strings/str_format.h>

#include <nlohmann/json.hpp>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "demo/common/flags.h"
#include "demo/train/training.h"

namespace demo {
namespace {

// A replica's values are all in one kind of memory or all in the other.
int64_t Total(const chorus::ReplicaStatistics& replica,
              int64_t chorus::MemoryStatistics::* figure) {
  return replica.device_memory.*figure + replica.unified_memory.*figure;
}

void PrintJson(const Outcome& outcome) {
  nlohmann::ordered_json report = {{"test_accuracy", outcome.test_accuracy},
                                   {"images_per_second", outcome.images_per_second},
                                   {"replicas_identical", outcome.replicas_identical}};
  for (const chorus::ReplicaStatistics& replica : outcome.statistics.replicas) {
    report["replicas"].push_back(
        {{"device", replica.device},
         {"bytes_in_use", Total(replica, &chorus::MemoryStatistics::bytes_in_use)},
         {"peak_bytes", Total(replica, &chorus::MemoryStatistics::peak_bytes)}});
  }
  report["losses"] = outcome.losses;
  absl::PrintF("%s\n", report.dump());
}

void PrintText(const Outcome& outcome) {
  constexpr double kMiB = 1 << 20;
  absl::PrintF("Test accuracy: %.2f%%\nImages per second: %.0f\n", 100 * outcome.test_accuracy,
               outcome.images_per_second);
  int index = 0;
  for (const chorus::ReplicaStatistics& replica : outcome.statistics.replicas) {
    absl::PrintF("Replica %d on %s: %.1f MiB in use, %.1f MiB at the peak\n", index++,
                 replica.device, Total(replica, &chorus::MemoryStatistics::bytes_in_use) / kMiB,
                 Total(replica, &chorus::MemoryStatistics::peak_bytes) / kMiB);
  }
  if (index > 1)
    absl::PrintF("The replicas' weights %s.\n",
                 outcome.replicas_identical ? "are identical" : "differ");
}

int Main(int argc, char** argv) {
  CLI::App app("Trains a classifier on Fashion-MNIST across replicas, two by default.",
               "chorus-demo");
  app.footer("Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.");
  Settings settings;
  chorus::cli::RuntimeFlags flags = {.replicas = 2};
  bool json = false;
  app.add_option("--epochs", settings.epochs, "Passes over the training images")
      ->check(CLI::Range(1, 10'000))
      ->capture_default_str();
  app.add_option("--steps", settings.steps, "Train for this many steps instead")
      ->check(CLI::Range(1, 10'000'000));
  app.add_option("--seed", settings.seed, "For the first weights and the order of the images")
      ->capture_default_str();
  app.add_option("--data", settings.data_folder, "The folder with the data set's four files")
      ->capture_default_str();
  app.add_option(
         "--checkpoint", settings.checkpoint,
         "Go on from this file if it exists, and save to it after each epoch and at the end")
      ->type_name("FILE.safetensors");
  app.add_flag("--json", json, "Print one JSON object");
  chorus::cli::AddRuntimeFlags(app, flags, /*max_replicas=*/8);
  if (const std::optional<int> exit_code = chorus::cli::Parse(app, argc, argv)) return *exit_code;

  absl::StatusOr<Outcome> outcome;
  const absl::Status status = chorus::cli::WithinLimits([&] {
    return chorus::cli::Session::Run(flags, flags.replicas,
                                     chorus::MakeHloCompiler({.allow_tf32 = flags.tf32}),
                                     [&](chorus::cli::Session& session) {
                                       outcome = TrainAndTest(session, settings);
                                       return outcome.status();
                                     });
  });
  if (status.ok()) json ? PrintJson(*outcome) : PrintText(*outcome);
  return chorus::cli::Report("chorus-demo", status);
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) { return demo::Main(argc, argv); }
