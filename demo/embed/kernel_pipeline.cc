// Streams items through the application's own kernel, with back-pressure. It needs no compiler.

#include <chorus/actors/client.h>

#include <iostream>
#include <thread>

namespace {

// (total, item) -> (total + item, the same again). The first result is carried from step to step.
absl::Status Accumulate(const chorus::KernelCall& call) {
  const int64_t total = call.inputs[0].as<int64_t>()[0] + call.inputs[1].as<int64_t>()[0];
  for (const chorus::KernelBuffer& output : call.outputs) output.as<int64_t>()[0] = total;
  return absl::OkStatus();
}

// Each answer comes when the item has room, so this never runs more than a feed ahead.
void Produce(chorus::Client& client) {
  for (int64_t i = 1; i <= 1000; ++i) {
    if (!client.SendToInfeed(0, chorus::Enqueue{{chorus::Literal::Scalar(i)}}).Get().ok()) break;
  }
  client.SendToInfeed(0, chorus::Close());
}

}  // namespace

int main() try {
  auto runtime = chorus::Runtime::Start({.kernels = {{"accumulate", Accumulate}}, .feed_items = 8});
  chorus::Client client(*runtime.value());
  const chorus::Shape count = chorus::Shape::Of<int64_t>();
  const auto step = client.Call(
      chorus::LoadKernel{"accumulate", {count, count}, chorus::Shape::Tuple({count, count})});
  client
      .Call(chorus::RunOverFeeds{.program = step.value().id,
                                 .arguments = {client.Call(chorus::Allocate{count}).value()},
                                 .infeed_parameters = {1},
                                 .outfeed_results = {1}})
      .value();

  const std::jthread producer(Produce, std::ref(client));
  int64_t total = 0;
  while (true) {
    const auto read = client.SendToOutfeed(0, chorus::Dequeue{.max_items = 8}).Get();
    if (absl::IsOutOfRange(read.status())) break;  // The end of the stream.
    total = read.value().items.back().data<int64_t>()[0];
  }
  std::cout << "the total is " << total << "\n";
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
