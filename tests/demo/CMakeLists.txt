if(NOT TARGET chorus-demo)
  return()
endif()
find_package(nlohmann_json REQUIRED)

chorus_test(commands SOURCES commands_test.cc LIBS nlohmann_json::nlohmann_json)
add_dependencies(commands_test chorus chorus-demo)
