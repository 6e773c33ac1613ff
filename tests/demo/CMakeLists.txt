if(NOT TARGET chorus-demo)
  return()
endif()
find_package(nlohmann_json REQUIRED)

chorus_test(commands SOURCES commands_test.cc LIBS nlohmann_json::nlohmann_json)
add_dependencies(commands_test chorus chorus-demo two_stages)
if(CHORUS_HAS_CLUSTER)
  target_compile_definitions(commands_test PRIVATE CHORUS_HAS_CLUSTER)
endif()
if(CHORUS_HAS_CUDA)
  target_compile_definitions(commands_test PRIVATE CHORUS_HAS_CUDA)
endif()

if(TARGET chorus-generate)
  chorus_test(generate SOURCES generate_test.cc serving_test.cc
    LIBS chorus_serving nlohmann_json::nlohmann_json)
  add_dependencies(generate_test chorus-generate)
endif()
