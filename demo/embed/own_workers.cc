// Runs the application's own kernel on two workers. Here they share its process; in a cluster, each
// machine runs a program that starts one and waits.

#include <chorus/actors/client.h>
#include <chorus/actors/cluster/cluster.h>

#include <iostream>

namespace {

absl::Status Square(const chorus::KernelCall& call) {
  const int32_t x = call.inputs[0].as<int32_t>()[0];
  call.outputs[0].as<int32_t>()[0] = x * x;
  return absl::OkStatus();
}

}  // namespace

int main() try {
  // Kernels are named, never sent, so it is the workers that register them.
  const auto first = chorus::WorkerServer::Start({.kernels = {{"square", Square}}}).value();
  const auto second = chorus::WorkerServer::Start({.kernels = {{"square", Square}}}).value();
  auto runtime = chorus::Runtime::Start({.replicas = 2,
                                         .workers = {first->address(), second->address()},
                                         .cluster = chorus::MakeCluster()});
  chorus::Client client(*runtime.value());

  const chorus::Shape scalar = chorus::Shape::Of<int32_t>();
  const auto square = client.Call(chorus::LoadKernel{"square", {scalar}, scalar});
  const auto x =
      client.Call(chorus::Upload{{chorus::Literal::Scalar(6), chorus::Literal::Scalar(7)}});
  const auto y = client.Call(chorus::Execute{square.value().id, {x.value()}});
  for (int replica = 0; replica < 2; ++replica) {
    const auto result = client.Call(chorus::Download{y.value().handles[0], replica});
    std::cout << "replica " << replica << " says " << result.value().ToString() << "\n";
  }
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
