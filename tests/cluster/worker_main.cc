// A worker for tests to kill and freeze. It prints its address, and ends with its standard input.

#include <cstdio>

#include "chorus/actors/cluster/cluster.h"
#include "tests/cluster/collective_programs.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const auto worker = chorus::WorkerServer::Start(
      {.listen = argv[1], .compiler = chorus::testing::MakeCollectiveCompiler()});
  std::puts(worker.ok() ? (*worker)->address().c_str() : worker.status().ToString().c_str());
  std::fflush(stdout);
  while (std::getchar() != EOF) {
  }
  return worker.ok() ? 0 : 1;
}
