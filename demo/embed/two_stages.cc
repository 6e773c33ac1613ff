// Runs a model in two stages, each on a replica of its own, and times that against the stages in
// turn. With addresses, the replicas are on those workers: two_stages FOLDER [HOST:PORT...]
//
//   WriteFeed --> inputs --> [ replica 0 ] --> middle --> [ replica 1 ] --> outputs --> ReadFeed

#include <absl/time/clock.h>
#include <chorus/actors/client.h>
#include <chorus/actors/cluster/cluster.h>
#include <chorus/runtime/compile/hlo_compiler.h>
#include <chorus/runtime/core/file.h>

#include <algorithm>
#include <iostream>
#include <random>

namespace {

using chorus::Literal;
using Stages = std::array<chorus::ProgramId, 2>;

constexpr int kItems = 64;

Literal Random(const chorus::Shape& shape) {
  static std::minstd_rand random;
  Literal array = Literal::Uninitialized(shape).value();
  for (float& x : array.mutable_data<float>())
    x = std::uniform_real_distribution(-0.05F, 0.05F)(random);
  return array;
}

// The block with weights of its own, which are on one replica.
chorus::ProgramId MakeStage(chorus::Client& client, const chorus::Program& block, int replica) {
  chorus::Bind bind = {block.id};
  for (const char* name : {"weights.up", "weights.down"}) {
    const chorus::Shape& shape =
        block.signature.parameters[block.signature.FindParameter(name).value()];
    bind.arguments.push_back(
        {name, client.Call(chorus::Upload{.values = {Random(shape)}, .replica = replica}).value()});
  }
  return client.Call(bind).value().id;
}

std::vector<Literal> InTurn(chorus::Client& client, const Stages& stages,
                            std::vector<Literal> items) {
  for (Literal& item : items) {
    for (const int replica : {0, 1}) {
      const chorus::Invoke step = {
          .program = stages[replica], .arguments = {item}, .fetch = {0}, .replicas = {replica}};
      item = client.Call(step).value().values[0];
    }
  }
  return items;
}

std::vector<Literal> Pipelined(chorus::Client& client, const Stages& stages,
                               std::vector<Literal> items, absl::Duration pause) {
  std::array<chorus::Owned<chorus::FeedId>, 3> feeds;
  for (auto& feed : feeds) feed = client.Own(client.Call(chorus::OpenFeed{.max_items = 4}).value());
  for (const int replica : {0, 1}) {
    client
        .Call(chorus::RunOverFeeds{.program = stages[replica],
                                   .infeed_parameters = {0},
                                   .outfeed_results = {0},
                                   .replicas = {replica},
                                   .input = feeds[replica],
                                   .output = feeds[replica + 1]})
        .value();
  }
  client.Send(chorus::WriteFeed{feeds[0], std::move(items)});
  client.Send(chorus::CloseFeed{feeds[0]});

  // The end of the stream, or the failure of any stage, comes out at the far end.
  std::vector<Literal> results;
  const chorus::Subscription consumer = client.Subscribe(feeds[2], [&](Literal result) {
    results.push_back(std::move(result));
    absl::SleepFor(pause);
  });
  consumer.ended().Get().value();
  return results;
}

template <class Run>
double ItemsPerSecond(Run run) {
  const absl::Time start = absl::Now();
  run();
  return kItems / absl::ToDoubleSeconds(absl::Now() - start);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : ".";
  auto runtime = chorus::Runtime::Start({.replicas = 2,
                                         .compiler = chorus::MakeHloCompiler(),
                                         .workers = {argv + std::min(argc, 2), argv + argc},
                                         .cluster = chorus::MakeCluster()});
  chorus::Client client(*runtime.value());
  const auto block =
      client.Call(chorus::LoadProgram{chorus::ReadFile(folder + "/stage.hlo").value()}).value();
  const Stages stages = {MakeStage(client, block, 0), MakeStage(client, block, 1)};
  std::vector<Literal> items(kItems);
  for (Literal& item : items) item = Random(block.signature.result);

  const std::vector<Literal> expected = InTurn(client, stages, items);
  std::vector<Literal> results;
  // The two take turns, so that a change in the machine's speed reaches both.
  std::array<std::pair<double, double>, 5> rounds;  // The gain, and the rate in turn.
  for (auto& [gain, in_turn] : rounds) {
    in_turn = ItemsPerSecond([&] { InTurn(client, stages, items); });
    gain = ItemsPerSecond([&] { results = Pipelined(client, stages, items, {}); }) / in_turn;
  }
  std::ranges::sort(rounds);
  const auto [gain, in_turn] = rounds[rounds.size() / 2];
  std::cout << in_turn << " items a second in turn, and " << gain << " times that in a pipeline\n";

  const bool same = results == expected &&
                    Pipelined(client, stages, items, absl::Seconds(1 / in_turn)) == expected;
  const chorus::Statistics statistics = client.Call(chorus::GetStatistics()).value();
  for (const chorus::ReplicaStatistics& replica : statistics.replicas) {
    std::cout << "behind a slow consumer, " << replica.device << " held at most "
              << (replica.device_memory.peak_bytes - replica.device_memory.bytes_in_use) / 1024
              << " KiB besides its weights\n";
  }
  std::cout << (same ? "the results are the same\n" : "the results differ\n");
  return same ? 0 : 1;
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
