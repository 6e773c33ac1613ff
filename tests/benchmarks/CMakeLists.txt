find_package(benchmark REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_search_module(STARPU REQUIRED IMPORTED_TARGET starpu-1.4 starpu-1.3)

chorus_program(chorus-benchmarks
  SOURCES dispatch_benchmark.cc feed_benchmark.cc main.cc starpu_benchmark.cc transfer_benchmark.cc
  LIBS chorus::actors benchmark::benchmark PkgConfig::STARPU)

chorus_program(chorus-soak
  SOURCES soak.cc ../support/scripted_compiler.cc
  LIBS chorus::actors benchmark::benchmark)
