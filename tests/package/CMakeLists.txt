# An application of its own, which scripts/check-package builds outside the checkout: against an
# installed Chorus, or with CHORUS_GIT_URL through FetchContent.
cmake_minimum_required(VERSION 3.25)
project(application LANGUAGES CXX)

if(CHORUS_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(chorus GIT_REPOSITORY ${CHORUS_GIT_URL} GIT_TAG ${CHORUS_GIT_TAG})
  FetchContent_MakeAvailable(chorus)
  foreach(target chorus chorus-demo conformance_test)
    if(TARGET ${target})
      message(FATAL_ERROR "Chorus added ${target} to a project that did not ask for it")
    endif()
  endforeach()
else()
  find_package(chorus 0.1 REQUIRED)
  # Every installed header must compile with nothing but the other installed ones.
  get_target_property(include_dirs chorus::actors INTERFACE_INCLUDE_DIRECTORIES)
  list(GET include_dirs 0 include_dir)
  file(GLOB_RECURSE headers RELATIVE ${include_dir} ${include_dir}/chorus/*.h)
  list(TRANSFORM headers REPLACE "(.+)" "#include <\\1>\n")
  file(WRITE ${PROJECT_BINARY_DIR}/all_headers.cc ${headers})
  add_library(all_headers OBJECT ${PROJECT_BINARY_DIR}/all_headers.cc)
  target_link_libraries(all_headers PRIVATE chorus::actors)
endif()

add_executable(run_model run_model.cc)
target_link_libraries(run_model PRIVATE chorus::actors chorus::compile)

add_executable(kernel_pipeline kernel_pipeline.cc)
target_link_libraries(kernel_pipeline PRIVATE chorus::actors)

add_executable(own_workers own_workers.cc)
target_link_libraries(own_workers PRIVATE chorus::cluster)
