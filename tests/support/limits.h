#pragma once

// Shortages that a test can impose on its own process.

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <fstream>

namespace chorus::testing {

/// Sanitizers end the process when they cannot map memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kCanLimitAddressSpace = false;
#else
inline constexpr bool kCanLimitAddressSpace = true;
#endif

/// For this object's life, the process can map only `spare_bytes` more.
class ScopedAddressSpace {
 public:
  explicit ScopedAddressSpace(int64_t spare_bytes) {
    getrlimit(RLIMIT_AS, &saved_);
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit = {static_cast<rlim_t>(pages * sysconf(_SC_PAGESIZE) + spare_bytes),
                          saved_.rlim_max};
    setrlimit(RLIMIT_AS, &limit);
  }
  ScopedAddressSpace(const ScopedAddressSpace&) = delete;
  ScopedAddressSpace& operator=(const ScopedAddressSpace&) = delete;
  ~ScopedAddressSpace() { setrlimit(RLIMIT_AS, &saved_); }

 private:
  rlimit saved_ = {};
};

/// For this object's life, a write fails where it would take a file past `bytes`.
class ScopedFileSize {
 public:
  explicit ScopedFileSize(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &saved_);
    const rlimit limit = {bytes, saved_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ScopedFileSize(const ScopedFileSize&) = delete;
  ScopedFileSize& operator=(const ScopedFileSize&) = delete;
  ~ScopedFileSize() {
    setrlimit(RLIMIT_FSIZE, &saved_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit saved_ = {};
  const sighandler_t handler_ = std::signal(SIGXFSZ, SIG_IGN);
};

/// For this object's life, only `count` more threads can run. RLIMIT_NPROC does not bind root, so
/// this gives threads huge stacks, and the process room for that many.
class ScopedThreadLimit {
 public:
  explicit ScopedThreadLimit(int count) : space_(count * kStackBytes + kStackBytes * 7 / 8) {
    pthread_getattr_default_np(&saved_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, kStackBytes);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  ScopedThreadLimit(const ScopedThreadLimit&) = delete;
  ScopedThreadLimit& operator=(const ScopedThreadLimit&) = delete;
  ~ScopedThreadLimit() {
    pthread_setattr_default_np(&saved_);
    pthread_attr_destroy(&saved_);
  }

 private:
  static constexpr int64_t kStackBytes = int64_t{1} << 30;

  ScopedAddressSpace space_;
  pthread_attr_t saved_;
};

}  // namespace chorus::testing
