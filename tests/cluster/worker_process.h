#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace chorus::testing {

/// A worker in a process of its own, with the compiler of collective_programs.h.
class WorkerProcess {
 public:
  /// Each of `settings` is "NAME=value", for its environment.
  explicit WorkerProcess(std::string listen = "127.0.0.1:0",
                         std::vector<std::string> settings = {});
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  /// One that was not killed must end cleanly. Under a sanitizer or on the stand-in driver, that
  /// also means without a leak.
  ~WorkerProcess();

  const std::string& address() const { return address_; }
  /// SIGSTOP returns once it has stopped.
  void Signal(int signal) const;
  pid_t pid() const { return pid_; }
  /// A figure of its memory from /proc, such as "VmHWM", in bytes.
  int64_t Memory(const std::string& figure) const;
  /// Its threads and open files.
  int64_t CountResources() const;

  /// "warnings" gives all so far, each with a semicolon. The others are for its stand-in driver:
  /// "calls FUNCTION", "fail FUNCTION", "pause", "resume", and "ruin" for device 0.
  std::string Ask(const std::string& command) const;

 private:
  std::string ReadLine() const;

  pid_t pid_ = 0;
  int to_worker_ = -1;
  int from_worker_ = -1;
  std::string address_;
};

}  // namespace chorus::testing
