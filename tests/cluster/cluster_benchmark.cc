// Workers against the engines underneath them. Every party is in this process, on loopback.

#include <arpa/inet.h>
#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/hash_store.h>
#include <gloo/transport/tcp/device.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/runtime/collective/combine.h"
#include "tests/benchmarks/support.h"
#include "tests/cluster/collective_programs.h"

namespace chorus::benchmarks {
namespace {

constexpr int64_t kReducedFloats = 4 << 20;
constexpr int64_t kUploadBytes = 256 << 20;

struct OnWorkers {
  explicit OnWorkers(int count) {
    RuntimeOptions options = {.replicas = count, .cluster = MakeCluster()};
    for (int i = 0; i < count; ++i) {
      workers.push_back(Must(WorkerServer::Start({.compiler = testing::MakeCollectiveCompiler()})));
      options.workers.push_back(workers.back()->address());
    }
    runtime = Must(Runtime::Start(options));
    client.emplace(*runtime);
  }

  std::vector<std::unique_ptr<WorkerServer>> workers;
  std::unique_ptr<Runtime> runtime;
  std::optional<Client> client;
};

// In place, which is the faster way for Gloo, and with the same vectorised addition.
void BareGloo(benchmark::State& state) {
  gloo::rendezvous::HashStore store;
  const auto rank = [&](int number,
                        const std::function<void(const std::function<void()>&)>& drive) {
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    const auto context = std::make_shared<gloo::rendezvous::Context>(number, 2);
    context->connectFullMesh(store, device);
    std::vector<float> values(kReducedFloats);
    gloo::AllreduceOptions options(context);
    options.setOutput(values.data(), values.size());
    options.setReduceFunction(Must(FindCombiner(ElementType::kF32, Reduction::kSum)));
    gloo::allreduce(options);
    drive([&] { gloo::allreduce(options); });
    gloo::BarrierOptions last(context);
    gloo::barrier(last);
  };
  const std::jthread peer(rank, 1, [&](const auto& reduce) {
    for (int64_t i = 0; i < state.max_iterations; ++i) reduce();
  });
  rank(0, [&](const auto& reduce) {
    while (state.KeepRunning()) reduce();
  });
}

// Each is a request of its own from the application, which waits for it.
void AllReduceOnWorkers(benchmark::State& state) {
  OnWorkers cluster(2);
  Client& client = *cluster.client;
  const Program sum =
      Must(client.Call(LoadProgram{"in-place " + std::to_string(kReducedFloats) + " 1"}));
  std::vector values = {Must(client.Call(Allocate{Shape::Of<float>({kReducedFloats})}))};
  const auto reduce = [&] {
    values = Must(client.Call(
                      Execute{.program = sum.id, .arguments = values, .reply = ReplyWhen::kDone}))
                 .handles;
  };
  reduce();
  while (state.KeepRunning()) reduce();
}

Literal Payload() {
  Literal payload = Must(Literal::Uninitialized(Shape::Of<uint8_t>({kUploadBytes})));
  std::ranges::fill(payload.mutable_bytes(), std::byte{1});
  return payload;
}

// Into memory that is already mapped.
void BareTcp(benchmark::State& state) {
  const Literal from = Payload();
  const Literal to = Payload();
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int door = socket(AF_INET, SOCK_STREAM, 0);
  const int sender = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(door, name, size) != 0 || listen(door, 1) != 0 || getsockname(door, name, &size) != 0 ||
      connect(sender, name, size) != 0) {
    Check(absl::UnavailableError("cannot connect on loopback"));
  }
  const int receiver = accept(door, nullptr, nullptr);
  while (state.KeepRunning()) {
    const std::jthread reader(
        [&] { recv(receiver, to.buffer().data(), kUploadBytes, MSG_WAITALL); });
    send(sender, from.buffer().data(), kUploadBytes, 0);
  }
  for (const int open : {door, sender, receiver}) close(open);
}

void UploadToWorker(benchmark::State& state) {
  OnWorkers cluster(1);
  const Upload upload = {.values = {Payload()}, .reply = ReplyWhen::kDone};
  const auto once = [&] {
    Must(cluster.client->Call(Release{{Must(cluster.client->Call(upload))}}));
  };
  once();
  while (state.KeepRunning()) once();
}

BENCHMARK(BareGloo)->Name("all-reduce-16MiB/baseline")->UseRealTime();
BENCHMARK(AllReduceOnWorkers)->Name("all-reduce-16MiB/workers")->UseRealTime();
BENCHMARK(BareTcp)->Name("upload-256MiB/baseline")->UseRealTime();
BENCHMARK(UploadToWorker)->Name("upload-256MiB/worker")->UseRealTime();

}  // namespace
}  // namespace chorus::benchmarks
