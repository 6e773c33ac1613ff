// soak [SECONDS]: 64 clients come and go on 8 replicas, transferring, executing, feeding, timing
// out and cancelling. Fails if a value is wrong, or if memory grows after the first half of the
// run.

#include <absl/time/clock.h>
#include <malloc.h>

#include <atomic>
#include <random>
#include <thread>

#include "tests/benchmarks/support.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::benchmarks {
namespace {

constexpr int kClients = 64;
constexpr int kReplicas = 8;

Literal Repeat(int32_t number) {
  return Literal::Vector<int32_t>({number, number, number, number});
}

void Expect(bool holds, const char* what) {
  if (!holds) Check(absl::InternalError(what));
}

// A client's whole life. It leaves handles and programs behind for the runtime to release.
void Visit(Runtime& runtime, std::mt19937& random, bool feeds) {
  Client client(runtime);
  const ProgramId sum = Must(client.Call(LoadProgram{"sum"})).id;
  for (int round = 0; round < 10; ++round) {
    const auto number = static_cast<int32_t>(random() % 1000);
    const auto replica = static_cast<int>(random() % kReplicas);
    const Handle value =
        Must(client.Call(Upload{.values = {Repeat(number)}, .tag = std::to_string(random())}));
    const Handle total =
        Must(
            client.Call(Execute{.program = sum, .arguments = {value}, .control = {absl::Hours(1)}}))
            .handles[0];
    Expect(Must(client.Call(Download{total, replica})) == Repeat(kReplicas * number),
           "a sum is wrong");
    client.Send(Allocate{Shape::Of<uint8_t>({static_cast<int64_t>(random() % 20'000)})});
    client.Send(Execute{
        .program = sum, .arguments = {value}, .control = {absl::Microseconds(random() % 2000)}});
    if (round % 3 == 0) Must(client.Call(Cancel()));
  }
  if (!feeds) return;
  const ProgramId relay = Must(client.Call(LoadProgram{"relay"})).id;
  for (int replica = 0; replica < kReplicas; ++replica)
    client.SendToInfeed(replica, Enqueue{{Repeat(replica)}});
  Must(client.Call(Execute{.program = relay, .reply = ReplyWhen::kDone}));
  for (int replica = 0; replica < kReplicas; ++replica) {
    Expect(Must(client.SendToOutfeed(replica, Dequeue()).Get()).items[0] == Repeat(replica),
           "an item is wrong");
  }
}

double HeapMiB() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / (1 << 20);
}

int Soak(absl::Duration duration) {
  const auto runtime =
      Must(Runtime::Start({.replicas = kReplicas, .compiler = testing::MakeScriptedCompiler()}));
  std::atomic<int64_t> visits = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kClients);
  for (int id = 0; id < kClients; ++id) {
    threads.emplace_back([&, id](const std::stop_token& stop) {
      for (std::mt19937 random(id); !stop.stop_requested(); ++visits)
        Visit(*runtime, random, id == 0);
    });
  }
  std::array<double, 4> peaks = {};
  for (double& peak : peaks) {
    for (int sample = 0; sample < 20; ++sample) {
      absl::SleepFor(duration / 80);
      peak = std::max(peak, HeapMiB());
    }
    std::printf("%ld clients so far; at most %.1f MiB of heap in this quarter\n", visits.load(),
                peak);
    std::fflush(stdout);
  }
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();
  return peaks[3] <= 1.05 * std::max(peaks[0], peaks[1]) + 1 ? 0 : 1;
}

}  // namespace
}  // namespace chorus::benchmarks

int main(int argc, char** argv) {
  return chorus::benchmarks::Soak(absl::Seconds(argc > 1 ? std::atof(argv[1]) : 600));
}
