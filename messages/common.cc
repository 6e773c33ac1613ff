#include "chorus/messages/common.h"

#include <atomic>
#include <random>

namespace chorus {

Ticket Ticket::New() {
  // A random start keeps the tickets of different processes apart.
  static std::atomic<uint64_t> next = uint64_t{std::random_device()()} << 32 | 1;
  return {next++};
}

}  // namespace chorus
