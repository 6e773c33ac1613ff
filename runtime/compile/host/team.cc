#include "chorus/runtime/compile/host/team.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "chorus/runtime/compile/denormals.h"

namespace chorus::compile {
namespace {

using Body = absl::FunctionRef<void(int, int)>;

constexpr int kMaxThreads = 256;
// A helper polls across the gaps within a program and between executions, and then sleeps.
constexpr auto kPollTime = std::chrono::microseconds(400);
constexpr int kPollsBetweenYields = 64;
constexpr int64_t kBytesPerPoll = 8 * kLineBytes;

// What this thread prefetches while it waits, and how far it is into the first run of that.
thread_local Stripes idle_stripes;
thread_local int64_t idle_done = 0;

bool PrefetchSome() {
  Stripes& stripes = idle_stripes;
  if (stripes.count <= 0 || stripes.bytes <= 0) return false;
  for (const int64_t end = std::min(stripes.bytes, idle_done + kBytesPerPoll); idle_done < end;
       idle_done += kLineBytes) {
    Prefetch(stripes.start + idle_done);
  }
  if (idle_done >= stripes.bytes) idle_done = 0, stripes.start += stripes.stride, --stripes.count;
  return true;
}

// Yields now and then, in case what it waits for needs this core. True if it did.
bool Pause(int& polls) {
  if (PrefetchSome()) return false;
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (++polls % kPollsBetweenYields != 0) return false;
  std::this_thread::yield();
  return true;
}

// The parts of one thread's share that nobody has taken yet.
struct Share {
  uint16_t next = 0, end = 0;
  // Of the current job, which other helpers must stay out of.
  uint32_t threads = 0;
};

class Team {
 public:
  ~Team() {
    stopping_ = true;
    for (int t = 1; t < size_; ++t) Wake(members_[t]);
    for (int t = 1; t < size_; ++t) members_[t].thread.join();
  }

  void Run(int threads, int parts, Body body) {
    threads = Grow(std::min(threads, kMaxThreads));
    body_ = &body;
    unfinished_.store(parts, std::memory_order_relaxed);
    for (int t = threads; t-- > 0;) {
      members_[t].share = {static_cast<uint16_t>(parts * t / threads),
                           static_cast<uint16_t>(parts * (t + 1) / threads),
                           static_cast<uint32_t>(threads)};
      Wake(members_[t]);
    }
    Work(0, threads);
    for (int polls = 0; unfinished_.load(std::memory_order_acquire) != 0;) Pause(polls);
  }

 private:
  struct alignas(128) Member {
    alignas(8) std::atomic<Share> share;
    std::atomic<int> asleep = 0;
    std::thread thread;
  };

  // Returns how many of `threads` there are.
  int Grow(int threads) {
    try {
      for (; size_ < threads; ++size_)
        members_[size_].thread = std::thread(&Team::Help, this, size_);
    } catch (const std::exception&) {  // The threads that there are do all the work.
      return size_;
    }
    return threads;
  }

  static void Wake(Member& member) {
    if (member.asleep == 0) return;
    member.asleep = 0;
    member.asleep.notify_one();
  }

  // A job lasts until its last part is finished, so holding a part keeps body_ valid.
  void Work(int self, int threads) {
    int done = 0;
    for (int k = 0; k < threads; ++k) {
      std::atomic<Share>& share = members_[(self + k) % threads].share;
      for (Share seen = share; seen.next < seen.end && self < static_cast<int>(seen.threads);) {
        Share rest = seen;
        const int part = k == 0 ? rest.next++ : --rest.end;
        if (!share.compare_exchange_weak(seen, rest)) continue;
        (*body_)(part, self);
        ++done;
        seen = rest;
      }
      // Reported before looking further, which costs the caller's cache a line.
      if (done > 0) unfinished_.fetch_sub(std::exchange(done, 0), std::memory_order_release);
    }
  }

  void Help(int self) {
    pthread_setname_np(pthread_self(), "chorus helper");
    const DenormalMode flush(true);
    Member& me = members_[self];
    const auto has_work = [&] {
      const Share share = me.share;
      return share.next < share.end || stopping_;
    };
    while (!stopping_) {
      const auto deadline = std::chrono::steady_clock::now() + kPollTime;
      bool woken = false;
      for (int polls = 0; !woken && !has_work();) {
        if (!Pause(polls) || std::chrono::steady_clock::now() < deadline) continue;
        me.asleep = 1;
        if (!has_work()) me.asleep.wait(1);
        me.asleep = 0;
        woken = true;
      }
      Work(self, static_cast<int>(me.share.load().threads));
    }
  }

  Member members_[kMaxThreads];
  int size_ = 1;
  std::atomic<bool> stopping_ = false;
  alignas(128) const Body* body_ = nullptr;
  std::atomic<int> unfinished_ = 0;
};

}  // namespace

void PrefetchWhileIdle(const Stripes& stripes) { idle_stripes = stripes, idle_done = 0; }

void RunParts(int threads, int parts, Body body, bool backwards) {
  if (const int share = parts / threads; backwards && share > 1 && parts % threads == 0) {
    return RunParts(threads, parts, [&](int part, int thread) {
      body(part + share - 1 - 2 * (part % share), thread);
    });
  }
  if (threads <= 1) {
    for (int part = 0; part < parts; ++part) body(part, 0);
    return;
  }
  thread_local const std::unique_ptr<Team> team = std::make_unique<Team>();
  team->Run(threads, parts, body);
}

}  // namespace chorus::compile
