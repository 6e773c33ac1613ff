find_package(nlohmann_json REQUIRED)

add_library(chorus_collective_programs STATIC collective_programs.cc)
chorus_configure(chorus_collective_programs)
target_include_directories(chorus_collective_programs PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(chorus_collective_programs PUBLIC chorus::cluster)

add_executable(cluster_test_worker worker_main.cc)
chorus_configure(cluster_test_worker)
target_link_libraries(cluster_test_worker PRIVATE chorus_collective_programs)

chorus_test(cluster
  SOURCES collectives_test.cc connection_test.cc isolated_test.cc junk_test.cc loss_test.cc
          schema_test.cc worker_process.cc
  LIBS chorus_collective_programs chorus_test_rig chorus::gloo_collectives nlohmann_json::nlohmann_json)
target_include_directories(cluster_test SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/actors/cluster)
add_dependencies(cluster_test cluster_test_worker)
set_source_files_properties(worker_process.cc PROPERTIES
  COMPILE_DEFINITIONS CHORUS_TEST_WORKER="$<TARGET_FILE:cluster_test_worker>")

if(TARGET chorus-demo)
  add_dependencies(cluster_test chorus chorus-demo)
  add_test(NAME cluster_isolated COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolate $<TARGET_FILE:cluster_test> [isolated])
  set_tests_properties(cluster_isolated PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600
                       ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR})
endif()

if(CHORUS_HAS_CUDA)
  add_dependencies(cluster_test cuda_stand_in)
  add_test(NAME cluster_cuda COMMAND cluster_test "[any platform]")
  set_tests_properties(cluster_cuda PROPERTIES ENVIRONMENT CHORUS_TEST_PLATFORM=cuda TIMEOUT 600)
  chorus_use_stand_in(cluster_cuda)
  if(CHORUS_NCCL_INCLUDE)
    target_sources(cluster_test PRIVATE nccl_test.cc)
    set_source_files_properties(nccl_test.cc PROPERTIES
      COMPILE_DEFINITIONS CHORUS_STAND_IN_DIR="${CHORUS_STAND_IN_DIR}")
    target_link_libraries(cluster_test_worker PRIVATE cuda_stand_in)
    target_compile_definitions(cluster_test_worker PRIVATE CHORUS_HAS_NCCL)
  endif()
endif()

find_package(benchmark REQUIRED)
chorus_program(chorus-cluster-benchmarks
  SOURCES ../benchmarks/main.cc cluster_benchmark.cc
  LIBS chorus_collective_programs chorus::collective benchmark::benchmark chorus::gloo_collectives ${CHORUS_GLOO_LIBRARY})
