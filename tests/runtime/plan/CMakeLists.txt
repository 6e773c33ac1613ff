chorus_test(plan
  SOURCES block_table_test.cc pack_test.cc plan_test.cc random_program.cc random_program_test.cc
          report_test.cc
  LIBS chorus::plan)

if(CHORUS_COMPILER)
  chorus_test(plan_execution SOURCES execution_test.cc random_program.cc
    LIBS chorus_test_rig chorus::compile chorus::plan)
endif()

if(TARGET chorus)
  find_package(nlohmann_json REQUIRED)
  chorus_test(plan_commands SOURCES commands_test.cc LIBS nlohmann_json::nlohmann_json)
  target_compile_definitions(plan_commands_test PRIVATE CHORUS_COMMAND="$<TARGET_FILE:chorus>")
  add_dependencies(plan_commands_test chorus)
endif()

find_package(benchmark REQUIRED)
add_executable(plan_benchmark plan_benchmark.cc)
chorus_configure(plan_benchmark)
target_link_libraries(plan_benchmark PRIVATE chorus::plan benchmark::benchmark_main)
set_target_properties(plan_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
