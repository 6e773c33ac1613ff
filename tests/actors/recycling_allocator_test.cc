#include "chorus/actors/support/recycling_allocator.h"

#include <malloc.h>

#include <array>
#include <thread>
#include <vector>

#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Record = std::array<int64_t, 512>;
using Records = std::vector<std::shared_ptr<Record>>;

constexpr int kMaxKept = RecyclingAllocator<Record>::kMaxKept;
// What a thread and its heap take for themselves.
constexpr int64_t kSlackRecords = 16;

Records MakeRecords(int count) {
  Records records(count);
  for (auto& record : records) record = MakeRecycled<Record>();
  return records;
}

int64_t HeapInRecords() { return static_cast<int64_t>(mallinfo2().uordblks / sizeof(Record)); }

TEST_CASE("a burst of records reuses the blocks of the last, cleared") {
  std::vector<const Record*> addresses;
  for (auto& record : MakeRecords(kMaxKept)) {
    record->fill(7);
    addresses.insert(addresses.begin(), record.get());
    record.reset();
  }
  std::vector<const Record*> reused;
  for (const auto& record : MakeRecords(kMaxKept)) {
    CHECK(*record == Record{});
    reused.push_back(record.get());
  }
  CHECK(reused == addresses);
}

TEST_CASE("a thread keeps a bounded number of blocks, and none once it has ended") {
  const int64_t before = HeapInRecords();
  int64_t kept = 0;
  std::thread([&] {
    // Made before the first allocation, so destroyed after the thread has stopped keeping blocks.
    thread_local Records late;
    late = MakeRecords(100);
    MakeRecords(2'000).clear();
    kept = HeapInRecords() - before - std::ssize(late);
  }).join();
  CHECK(kept <= kMaxKept + 2 * kSlackRecords);
  CHECK(HeapInRecords() - before <= kSlackRecords);
}

TEST_CASE("a thread that only deallocates keeps nothing") {
  Records records = MakeRecords(1'000);
  int64_t freed = 0;
  std::thread([&] {
    const int64_t before = HeapInRecords();
    records.clear();
    freed = before - HeapInRecords();
  }).join();
  // Sanitizers have a heap of their own.
  if (HeapInRecords() > 0) CHECK(freed >= 1'000 - kSlackRecords);
}

}  // namespace
}  // namespace chorus::testing
