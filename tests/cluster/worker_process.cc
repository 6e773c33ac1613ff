#include "tests/cluster/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include "tests/support/catch.h"

namespace chorus::testing {

WorkerProcess::WorkerProcess(std::string listen, std::vector<std::string> settings) {
  int input[2];
  int output[2];
  REQUIRE((pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  // env replaces itself with the worker.
  settings.insert(settings.begin(), "env");
  settings.insert(settings.end(), {CHORUS_TEST_WORKER, std::move(listen)});
  std::vector<char*> arguments(settings.size() + 1);
  std::ranges::transform(settings, arguments.begin(),
                         [](std::string& word) { return word.data(); });
  REQUIRE(posix_spawnp(&pid_, "env", &actions, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(input[0]);
  close(output[1]);
  to_worker_ = input[1];
  from_worker_ = output[0];
  address_ = ReadLine();
}

WorkerProcess::~WorkerProcess() {
  Signal(SIGCONT);
  close(to_worker_);
  int status = 0;
  waitpid(pid_, &status, 0);
  close(from_worker_);
  CHECK((status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)));
}

void WorkerProcess::Signal(int signal) const {
  kill(pid_, signal);
  if (signal == SIGSTOP) waitpid(pid_, nullptr, WUNTRACED);
}

int64_t WorkerProcess::Memory(const std::string& figure) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  for (std::string word; status >> word && word != figure + ":";) {
  }
  int64_t kilobytes = 0;
  REQUIRE(status >> kilobytes);
  return kilobytes << 10;
}

int64_t WorkerProcess::CountResources() const {
  const std::filesystem::path folder = "/proc/" + std::to_string(pid_);
  return std::distance(std::filesystem::directory_iterator(folder / "task"), {}) +
         std::distance(std::filesystem::directory_iterator(folder / "fd"), {});
}

std::string WorkerProcess::Ask(const std::string& command) const {
  const std::string line = command + "\n";
  REQUIRE(write(to_worker_, line.data(), line.size()) == std::ssize(line));
  return ReadLine();
}

std::string WorkerProcess::ReadLine() const {
  std::string line;
  for (char letter = 0; read(from_worker_, &letter, 1) == 1 && letter != '\n';) line += letter;
  return line;
}

}  // namespace chorus::testing
