// Independent requests, each on whichever replica is free, and a chain that waits for no answer.

#include <chorus/actors/client.h>

#include <iostream>
#include <vector>

namespace {

absl::Status Add(const chorus::KernelCall& call) {
  const int32_t sum = call.inputs[0].as<int32_t>()[0] + call.inputs[1].as<int32_t>()[0];
  call.outputs[0].as<int32_t>()[0] = sum;
  return absl::OkStatus();
}

}  // namespace

int main() try {
  auto runtime = chorus::Runtime::Start({.replicas = 2, .kernels = {{"add", Add}}});
  chorus::Client client(*runtime.value());
  const chorus::Shape shape = chorus::Shape::Of<int32_t>();
  const chorus::ProgramId add =
      client.Call(chorus::LoadKernel{"add", {shape, shape}, shape, {{0, 0}}}).value().id;
  const auto upload = [&](int32_t value, std::vector<int> replicas) {
    return client
        .Call(chorus::Upload{.values = {chorus::Literal::Scalar(value)},
                             .replicas = std::move(replicas)})
        .value();
  };

  // The runtime chooses a replica for each request, and the answer says which.
  const chorus::Handle bias = upload(100, {0, 1});
  std::vector<chorus::Handles> results;
  for (int32_t x = 1; x <= 8; ++x) {
    const chorus::Execute request = {
        .program = add, .arguments = {upload(x, {0, 1}), bias}, .least_busy = true};
    results.push_back(client.Call(request).value());
  }

  // The total stays on replica 1, under one handle, so no step waits for the one before it.
  const chorus::Handle total = upload(0, {1});
  for (const chorus::Handles& result : results) {
    const chorus::Handle term =
        result.replicas[0] == 1
            ? result.handles[0]
            : client.Call(chorus::CopyValue{.source = result.handles[0], .replicas = {1}}).value();
    client.Send(chorus::Execute{.program = add,
                                .arguments = {total, term},
                                .replicas = {1},
                                .donations = {chorus::Donation::kUpdate, chorus::Donation::kKeep}});
  }
  std::cout << "the total is " << client.Call(chorus::Download{total, 1}).value().AsDouble()
            << "\n";
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
