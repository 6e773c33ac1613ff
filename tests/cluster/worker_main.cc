// A worker for tests to kill and freeze. It prints its address, answers each line of its standard
// input with one of its own, and ends with that input. In its environment, TEST_USER gives it a
// user id, and TEST_INSECURE makes it insecure.

#include <unistd.h>

#include <iostream>
#include <mutex>

#include "chorus/actors/cluster/cluster.h"
#include "tests/cluster/collective_programs.h"
#include "tests/cuda_stand_in/stand_in.h"

namespace {

std::string AskStandIn([[maybe_unused]] const std::string& line) {
#ifdef CHORUS_HAS_NCCL
  namespace stand_in = chorus::stand_in;
  const std::string name = line.substr(line.find(' ') + 1);
  if (line.starts_with("calls ")) return std::to_string(stand_in::Calls(name));
  if (line.starts_with("fail ")) stand_in::FailCall(name, stand_in::kUnknownError);
  if (line == "pause" || line == "resume") stand_in::SetPaused(line == "pause");
  if (line == "ruin") stand_in::FailQueuedWork(0);
#endif
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (const char* user = std::getenv("TEST_USER"); user != nullptr && setuid(std::stoi(user)) != 0)
    return 2;
  std::mutex mutex;
  std::string warnings;
  const auto worker = chorus::WorkerServer::Start(
      {.listen = argv[1],
       .insecure = std::getenv("TEST_INSECURE") != nullptr,
       .compiler = chorus::testing::MakeCollectiveCompiler(),
       .kernels = {{"identity", [](const chorus::KernelCall&) { return absl::OkStatus(); }}},
       .on_warning = [&](const std::string& warning) {
         const std::lock_guard lock(mutex);
         warnings += warning + ";";
       }});
  std::cout << (worker.ok() ? (*worker)->address() : worker.status().ToString()) << '\n';
  // Reading flushes the output.
  for (std::string line; std::getline(std::cin, line);) {
    const std::lock_guard lock(mutex);
    std::cout << (line == "warnings" ? warnings : AskStandIn(line)) << '\n';
  }
  return worker.ok() ? 0 : 1;
}
