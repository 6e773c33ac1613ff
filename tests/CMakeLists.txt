find_package(Catch2 REQUIRED)

# Tests also reach the headers that are not installed.
include_directories(${CHORUS_INCLUDE_DIR})

add_library(chorus_test_support STATIC support/paths.cc)
chorus_configure(chorus_test_support)
target_compile_options(chorus_test_support PRIVATE -O0)
set_source_files_properties(support/paths.cc PROPERTIES
  COMPILE_DEFINITIONS CHORUS_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(chorus_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(chorus_test_support PUBLIC Catch2::Catch2 chorus::core)
target_precompile_headers(chorus_test_support PRIVATE ${CHORUS_COMMON_HEADERS} <tests/support/catch.h>)
if(Catch2_VERSION VERSION_LESS 3)
  target_sources(chorus_test_support PRIVATE support/main.cc)
  set_source_files_properties(support/main.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
  target_compile_definitions(chorus_test_support PUBLIC CATCH_CONFIG_FAST_COMPILE)
else()
  target_link_libraries(chorus_test_support PUBLIC Catch2::Catch2WithMain)
endif()

if(CHORUS_SANITIZE STREQUAL "thread")
  # In the library, since the tests also run the commands.
  target_sources(chorus_core PRIVATE support/instrumented_status.cc)
endif()

add_library(chorus_test_pump STATIC support/pump.cc)
chorus_configure(chorus_test_pump)
target_include_directories(chorus_test_pump PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(chorus_test_pump PUBLIC chorus::device)

add_library(chorus_test_rig STATIC support/rig.cc support/scripted_compiler.cc)
chorus_configure_tests(chorus_test_rig)
target_link_libraries(chorus_test_rig PUBLIC chorus_test_support chorus::actors chorus::host)

chorus_add_folders(tests/cuda_stand_in tests/runtime/core tests/runtime/device
  tests/runtime/transfer tests/runtime/collective tests/runtime/host tests/runtime/cuda
  tests/runtime/hlo tests/runtime/plan tests/messages tests/actors tests/conformance)
if(CHORUS_COMPILER)
  chorus_add_folders(tests/runtime/compile tests/demo tests/benchmarks)
endif()
if(CHORUS_COMPILER AND CHORUS_HAS_CUDA)
  chorus_add_folders(tests/runtime/compile/cuda)
endif()
if(CHORUS_HAS_CLUSTER)
  chorus_add_folders(tests/cluster)
endif()
chorus_add_folders(tests/fuzz)
