// Serves a JAX model to several coroutines at once, on two replicas: serve_model FOLDER

#include <chorus/actors/client.h>
#include <chorus/runtime/compile/hlo_compiler.h>
#include <chorus/runtime/core/file.h>

#include <iostream>

namespace {

// One request takes the input, runs on a free replica and brings back the result of that name.
chorus::Future<chorus::Literal> Score(chorus::Client& client, chorus::ProgramId model, float x) {
  const auto sent = client.Send(chorus::Invoke{.program = model,
                                               .named = {{"x", chorus::Literal::Vector({x, x, x})}},
                                               .fetch = {"score"},
                                               .least_busy = true});
  const chorus::Results results = co_await sent;
  const chorus::Owned<chorus::Handle> terms =
      client.Own(results.handles[0]);  // Released on return.
  co_return results.values[0];
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : ".";
  auto runtime = chorus::Runtime::Start({.replicas = 2, .compiler = chorus::MakeHloCompiler()});
  chorus::Client client(*runtime.value());

  const auto program =
      client.Call(chorus::LoadProgram{chorus::ReadFile(folder + "/score.hlo").value()});
  const auto weights =
      client.LoadWeights(program.value(), chorus::Safetensors::Open(folder).value());
  const auto model = client.Call(chorus::Bind{program->id, weights.value()}).value();

  std::vector<chorus::Future<chorus::Literal>> scores;
  for (const float x : {1.0F, 2.0F, 3.0F}) scores.push_back(Score(client, model.id, x));
  for (size_t i = 0; i < scores.size(); ++i)
    std::cout << "client " << i + 1 << " got " << scores[i].Get().value().ToString() << "\n";
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
