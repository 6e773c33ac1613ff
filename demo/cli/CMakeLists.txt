find_package(nlohmann_json REQUIRED)

chorus_program(chorus
  SOURCES bench_client.cc bench_command.cc devices_command.cc main.cc pack_command.cc
          plan_command.cc profile.cc program_files.cc result_folder.cc run_command.cc stacking.cc
          weight_files.cc worker_command.cc
  LIBS chorus_command_support chorus::plan nlohmann_json::nlohmann_json)
# These only parse flags and print, and optimising their libraries doubles the build time.
chorus_source_options(-O0 devices_command.cc main.cc pack_command.cc plan_command.cc)
install(TARGETS chorus)
