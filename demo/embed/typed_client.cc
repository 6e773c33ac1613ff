// A typed actor of the application's that uses Chorus, in the application's own actor system.
// Settings come from CAF's configuration: typed_client --chorus.replicas=2

#include <chorus/actors/runtime.h>
#include <chorus/messages/protocol.h>

#include <caf/actor_system_config.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/typed_event_based_actor.hpp>
#include <iostream>

namespace {

absl::Status Square(const chorus::KernelCall& call) {
  const float x = call.inputs[0].as<float>()[0];
  call.outputs[0].as<float>()[0] = x * x;
  return absl::OkStatus();
}

using Squarer = caf::typed_actor<caf::replies_to<float>::with<float>>;

// No handler waits. One request uploads the number, runs the kernel and brings back its result.
Squarer::behavior_type MakeSquarer(Squarer::pointer self, const chorus::ServiceActor& service,
                                   chorus::ProgramId square) {
  return {[=](float x) {
    auto promise = self->make_response_promise<float>();
    self->request(service, caf::infinite,
                  chorus::Invoke{
                      .program = square, .arguments = {chorus::Literal::Scalar(x)}, .fetch = {0}})
        .then(
            [=](const chorus::Results& y) mutable {
              promise.deliver(y.values[0].data<float>()[0]);
            },
            [=](caf::error& error) mutable { promise.deliver(error); });
    return promise;
  }};
}

}  // namespace

int main(int argc, char** argv) {
  caf::actor_system_config config;
  chorus::Configure(config);
  if (config.parse(argc, argv)) return 2;
  caf::actor_system system(config);
  const auto runtime = chorus::Runtime::Start(system, {.kernels = {{"square", Square}}});
  if (!runtime.ok()) {
    std::cerr << runtime.status() << "\n";
    return 1;
  }

  const chorus::ServiceActor& service = (*runtime)->endpoints().service;
  const chorus::Shape scalar = chorus::Shape::Of<float>();
  caf::scoped_actor self(system);
  absl::Status status;
  const auto fail = [&](const caf::error& error) { status = chorus::ToStatus(error); };
  chorus::ProgramId square;
  self->request(service, caf::infinite, chorus::LoadKernel{"square", {scalar}, scalar})
      .receive([&](const chorus::Program& program) { square = program.id; }, fail);
  self->request(system.spawn(MakeSquarer, service, square), caf::infinite, 12.0F)
      .receive([](float y) { std::cout << "12 squared is " << y << "\n"; }, fail);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
