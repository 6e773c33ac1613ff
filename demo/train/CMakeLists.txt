find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

# The programs are compiled in as text, so the demo runs from anywhere.
foreach(module train_step count_correct)
  file(READ ${module}.hlo text)
  file(CONFIGURE OUTPUT ${module}.inc CONTENT "R\"hlo(@text@)hlo\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${module}.hlo)
endforeach()

chorus_program(chorus-demo
  SOURCES checkpoint.cc dataset.cc main.cc model.cc monitor.cc producer.cc progress.cc training.cc
  LIBS chorus_command_support nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_include_directories(chorus-demo PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
chorus_source_options(-O0 main.cc)
install(TARGETS chorus-demo)
