find_package(CLI11 REQUIRED)

add_library(chorus_command_support STATIC interrupts.cc session.cc)
chorus_configure(chorus_command_support)
target_include_directories(chorus_command_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(chorus_command_support PUBLIC CHORUS_VERSION="${PROJECT_VERSION}")
target_link_libraries(chorus_command_support PUBLIC chorus::cluster chorus::compile CLI11::CLI11
                                                    absl::str_format)
