#include "chorus/runtime/compile/parallel.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace chorus::compile {

void ParallelFor(int count, int threads, absl::FunctionRef<void(int)> body) {
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < count; i = next++) body(i);
  };
  std::vector<std::jthread> helpers;
  try {
    for (int i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // The threads that did start do all the work.
  }
  work();
}

}  // namespace chorus::compile
