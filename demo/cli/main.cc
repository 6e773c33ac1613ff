// The `chorus` command: its flags, and which function serves each subcommand.

#include "demo/cli/bench_command.h"
#include "demo/cli/devices_command.h"
#include "demo/cli/pack_command.h"
#include "demo/cli/plan_command.h"
#include "demo/cli/run_command.h"
#include "demo/cli/worker_command.h"
#include "demo/common/flags.h"

namespace chorus::cli {
namespace {

using Action = std::function<absl::Status()>;

// Adds a subcommand whose flags outlive parsing, and which makes `run` the action if it is chosen.
template <class Flags>
std::pair<CLI::App&, Flags&> AddCommand(CLI::App& app, const char* name, const char* help,
                                        absl::Status (*run)(const Flags&), Action& action) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([flags, run, &action] { action = [flags, run] { return run(*flags); }; });
  return {command, *flags};
}

void AddModule(CLI::App& command, std::string& path) {
  command.add_option("module", path, "HLO text")->required()->type_name("FILE.hlo");
}

void AddArrays(CLI::App& command, const char* flag, std::vector<std::string>& paths,
               const char* help) {
  command.add_option(flag, paths, help)->type_name("FILE.npy")->allow_extra_args(false);
}

void AddWeights(CLI::App& command, WeightFlags& flags) {
  command
      .add_option(
          "--weights", flags.files,
          "Parameters by name: a safetensors file, its shards' index or a folder with either")
      ->type_name("[ARGUMENT=]PATH")
      ->allow_extra_args(false);
  command.add_flag("--allow-extra-weights", flags.allow_extra,
                   "Pass over arrays that are no parameter");
}

void AddJson(CLI::App& command, bool& json) {
  command.add_flag("--json", json, "Print one JSON object");
}

void AddRun(CLI::App& app, Action& action) {
  auto [command, flags] = AddCommand(app, "run", "Run a program once", RunProgram, action);
  AddModule(command, flags.module);
  AddArrays(command, "--input", flags.inputs,
            "One for each array among the parameters that are not weights, in order");
  AddWeights(command, flags.weights);
  AddArrays(command, "--infeed", flags.infeeds,
            "One for each array of an infeed item, with the items stacked");
  command
      .add_option("--output-dir", flags.output_dir,
                  "Write K.npy and outfeed-K.npy here in place of printing, over earlier results")
      ->type_name("FOLDER");
  AddRuntimeFlags(command, flags.runtime);
  command.footer(
      "A pmap or shard_map export takes and gives its global arrays. Any other program on several\n"
      "replicas has a leading replica axis on every file; an input without it goes to all.");
}

void AddBench(CLI::App& app, Action& action) {
  auto [command, flags] =
      AddCommand(app, "bench", "Time a program's loading and execution", RunBench, action);
  AddModule(command, flags.module);
  AddArrays(command, "--input", flags.inputs, "As for run; random values if none is given");
  AddWeights(command, flags.weights);
  command.add_option("--seconds", flags.seconds, "How long to keep executing")
      ->check(Seconds())
      ->capture_default_str();
  command.add_flag("--profile", flags.profile, "Also show the time of each step");
  AddJson(command, flags.json);
  AddRuntimeFlags(command, flags.runtime);
  command.get_option("--profile")->excludes("--trace");
}

void AddPlan(CLI::App& app, Action& action) {
  auto [command, flags] = AddCommand(app, "plan", "Show a program's memory plan", RunPlan, action);
  AddModule(command, flags.module);
  CLI::Option* platform =
      command.add_option("--platform", flags.platform, "Plan for host or cuda; needs no device")
          ->check(CLI::IsMember({"host", "cuda"}));
  command.add_flag("--keep-schedule", flags.keep_schedule, "Take the fusions and order as written")
      ->excludes(platform);
  command.add_option("--svg", flags.svg, "Draw offset against time")->type_name("FILE.svg");
  AddJson(command, flags.json);
}

void AddPack(CLI::App& app, Action& action) {
  auto [command, flags] =
      AddCommand(app, "pack", "Give offsets to buffers with known lifetimes", RunPack, action);
  command
      .add_option("table", flags.file,
                  "Rows of id,lower,upper,size[,alignment]; upper is exclusive")
      ->required()
      ->type_name("FILE.csv");
  command
      .add_option("--seconds", flags.seconds,
                  "Search this long, in place of a fixed amount of work")
      ->check(Seconds());
  command.add_option("--output", flags.output, "Write the table here in place of printing")
      ->type_name("FILE.csv");
}

void AddDevices(CLI::App& app, Action& action) {
  auto [command, flags] =
      AddCommand(app, "devices", "List the devices and their memory", RunDevices, action);
  AddJson(command, flags.json);
}

void AddWorker(CLI::App& app, Action& action) {
  auto [command, flags] =
      AddCommand(app, "worker", "Serve this machine's devices to --workers", RunWorker, action);
  command.add_option("--listen", flags.listen, "Where; port 0 picks one. It is printed when ready")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  AddNetworkFlags(command, flags);
  AddTf32Flag(command, flags.tf32);
  command.add_flag("--insecure", flags.insecure, "Without TLS, serve anyone who can connect");
  command.add_option("--interface", flags.interface, "The network interface for collectives")
      ->type_name("NAME");
  command.add_option("--threads", flags.host_threads, "How many cores each application may use")
      ->check(CLI::Range(1, 4096));
}

int Main(int argc, char** argv) {
  CLI::App app("Runs and inspects HLO programs on replicated CPU and CUDA devices.", "chorus");
  app.require_subcommand(1);
  Action action;
  for (const auto add : {AddRun, AddBench, AddPlan, AddPack, AddDevices, AddWorker})
    add(app, action);
  if (const std::optional<int> exit_code = Parse(app, argc, argv)) return *exit_code;
  return Report("chorus", WithinLimits(action));
}

}  // namespace
}  // namespace chorus::cli

int main(int argc, char** argv) { return chorus::cli::Main(argc, argv); }
