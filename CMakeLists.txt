cmake_minimum_required(VERSION 3.25)
project(chorus VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "An asynchronous, actor-based runtime for replicated CPU and CUDA devices")

option(CHORUS_COMPILER "Build the HLO compiler, which needs LLVM 19 and oneDNN" ON)
option(CHORUS_DEMOS "Build the commands and examples" ${PROJECT_IS_TOP_LEVEL})
option(CHORUS_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CHORUS_WERROR "Treat warnings as errors" OFF)
set(CHORUS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(GNUInstallDirs)
include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

chorus_add_folders(runtime/core runtime/device runtime/transfer runtime/collective runtime/host
                   runtime/cuda runtime/hlo runtime/plan)
if(CHORUS_COMPILER)
  chorus_add_folders(runtime/compile)
endif()
chorus_add_folders(messages actors)
if(CHORUS_DEMOS)
  chorus_add_folders(demo/cli demo/train demo/embed)
endif()
if(CHORUS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
