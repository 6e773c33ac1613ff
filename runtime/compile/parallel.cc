#include "chorus/runtime/compile/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

#include "chorus/runtime/compile/memory_guard.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::compile {

absl::Status ParallelFor(int count, const Cancellation& cancellation,
                         absl::FunctionRef<absl::Status(int)> body) {
  if (count == 0) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(const int threads, ThreadsWithRoom(std::min(count, UsableCores())));
  std::vector<absl::Status> statuses(count);
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < count && !cancellation.cancelled(); i = next++) {
      statuses[i] = GuardMemory([&] { return body(i); });
      if (!statuses[i].ok()) next = count;
    }
  };
  std::vector<std::jthread> helpers;
  try {
    for (int i = 1; i < threads; ++i) helpers.emplace_back(work);
  } catch (const std::exception&) {  // The threads that did start do all the work.
  }
  work();
  helpers.clear();
  for (const absl::Status& status : statuses) CHORUS_RETURN_IF_ERROR(status);
  return cancellation.status();
}

}  // namespace chorus::compile
