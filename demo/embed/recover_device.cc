// Carries on from a checkpoint after a device has failed.

#include <chorus/actors/client.h>

#include <iostream>

namespace {

absl::Status Increment(const chorus::KernelCall& call) {
  ++call.outputs[0].as<int32_t>()[0];
  return absl::OkStatus();
}

// Runs ten steps from `checkpoint` and gives the next one. A failure travels with the handles, so
// it is enough to look at each answer.
absl::StatusOr<chorus::Literal> RunTenSteps(chorus::Client& client, chorus::ProgramId step,
                                            const chorus::Literal& checkpoint, bool sabotage) {
  absl::StatusOr<chorus::Handle> state = client.Call(chorus::Upload{{checkpoint}});
  if (!state.ok()) return state.status();
  absl::Status status;
  for (int i = 0; i < 10 && status.ok(); ++i) {
    if (sabotage && i == 5) client.Send(chorus::ResetDevice{.replica = 1}).Get().IgnoreError();
    const absl::StatusOr<chorus::Handles> next = client.Call(chorus::Execute{step, {*state}});
    status = next.status();
    if (next.ok()) state = next->handles[0];
  }
  absl::StatusOr<chorus::Literal> result =
      status.ok() ? client.Call(chorus::Download{*state}) : status;
  client.Send(chorus::Release{{*state}});
  return result;
}

}  // namespace

int main() try {
  auto runtime = chorus::Runtime::Start({.replicas = 2, .kernels = {{"increment", Increment}}});
  chorus::Client client(*runtime.value());
  chorus::Literal checkpoint = chorus::Literal::Scalar<int32_t>(0);
  const chorus::Shape shape = checkpoint.shape();
  const auto step = client.Call(chorus::LoadKernel{"increment", {shape}, shape, {{0, 0}}});

  for (int attempt = 0; attempt < 5 && checkpoint.AsDouble() < 30; ++attempt) {
    const auto next = RunTenSteps(client, step.value().id, checkpoint, /*sabotage=*/attempt == 1);
    if (absl::IsUnavailable(next.status())) {
      // The replica has a fresh device. Programs are still loaded, but its values are gone.
      std::cout << "retrying: " << next.status().message() << "\n";
    } else {
      checkpoint = next.value();
    }
  }
  std::cout << "reached step " << checkpoint.AsDouble() << "\n";
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
