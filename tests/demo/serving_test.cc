// The demo's actors, beside clients that are stuck or that end in the middle of an answer.

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>
#include <thread>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "demo/generate/answerer.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

// Everything but the weights goes with the clients.
class Serving {
 public:
  Serving() : self_(runtime_->system()) {
    const demo::Model model = Unwrap(demo::Model::Load(
        client_, Unwrap(demo::ModelFiles::Open(TestFile("demo/tiny_model"))), 1024, 8, {}));
    server_ = {runtime_->endpoints().service, demo::SpawnBatcher(*runtime_, model), model};
    at_rest_ = BytesInUse();
  }
  ~Serving() { self_->send_exit(server_.batcher, caf::exit_reason::kill); }

  caf::actor Start(int64_t tokens) {
    return self_->spawn(demo::Answerer, server_, demo::Question{{5, 6, 7}, tokens},
                        caf::actor(self_));
  }
  void Kill(const caf::actor& client) { self_->send_exit(client, caf::exit_reason::kill); }

  // The next tokens of `client`. Those of others are dropped.
  demo::Tokens Read(const caf::actor& client, size_t count) {
    demo::Tokens tokens;
    while (tokens.size() < count) {
      self_->receive([&](int32_t token) {
        if (self_->current_sender() == client) tokens.push_back(token);
      });
    }
    return tokens;
  }

  // Takes one step as a client would, and then no more.
  void GetStuck(caf::scoped_actor& stuck) {
    const auto fail = [](const caf::error& error) { RequireOk(ToStatus(error)); };
    demo::Decode step;
    stuck->request(server_.batcher, caf::infinite, demo::Join()).receive([](int) {}, fail);
    stuck->request(server_.service, caf::infinite, Allocate{server_.model.cache})
        .receive([&](Handle cache) { step.cache = cache; }, fail);
    stuck->request(server_.batcher, caf::infinite, step).receive([](const Literal&) {}, fail);
  }

  caf::actor_system& system() { return runtime_->system(); }
  void AwaitRest() {
    while (BytesInUse() != at_rest_) std::this_thread::yield();
  }

 private:
  int64_t BytesInUse() {
    return Unwrap(client_.Call(GetStatistics())).replicas[0].device_memory.bytes_in_use;
  }

  const std::unique_ptr<Runtime> runtime_ =
      Unwrap(Runtime::Start({.compiler = MakeHloCompiler({.cache_folder = ""})}));
  Client client_{*runtime_};
  caf::scoped_actor self_;
  demo::Server server_;
  int64_t at_rest_ = 0;
};

TEST_CASE("clients that are stuck or cancelled change no other's answer, and leave no memory") {
  Serving serving;
  const demo::Tokens alone = serving.Read(serving.Start(60), 60);
  for (int round = 0; round < 20; ++round) {
    caf::scoped_actor stuck(serving.system());
    const std::array doomed = {serving.Start(1000), serving.Start(1000), serving.Start(1000),
                               serving.Start(1000)};
    serving.GetStuck(stuck);
    const caf::actor survivor = serving.Start(60);
    demo::Tokens answer;
    for (const caf::actor& client : doomed) {
      for (const int32_t token : serving.Read(survivor, 15)) answer.push_back(token);
      serving.Kill(client);
    }
    REQUIRE(answer == alone);
  }
  serving.AwaitRest();
}

}  // namespace
}  // namespace chorus::testing
