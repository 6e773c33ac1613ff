// Runs a JAX model on two replicas through the blocking client: run_model FOLDER

#include <chorus/actors/client.h>
#include <chorus/runtime/compile/hlo_compiler.h>
#include <chorus/runtime/core/file.h>
#include <chorus/runtime/core/safetensors.h>

#include <iostream>

// value() throws if its call failed, with the cause.
int main(int argc, char** argv) try {
  const std::string folder = argc > 1 ? argv[1] : ".";
  auto runtime = chorus::Runtime::Start({.replicas = 2, .compiler = chorus::MakeHloCompiler()});
  chorus::Client client(*runtime.value());

  auto model = client.Call(chorus::LoadProgram{chorus::ReadFile(folder + "/model.hlo").value()});
  auto weights = chorus::Safetensors::Open(folder + "/model.safetensors").value().Get("weights");
  auto x = chorus::Literal::Array<float>({4, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1});
  auto results = client.Run(model.value(), {weights.value(), x});
  std::cout << results.value()[0].ToString() << "\n";  // f32[4] {-110, -101, -11, 0}
} catch (const absl::BadStatusOrAccess& error) {
  std::cerr << error.status() << "\n";
  return 1;
}
