find_package(Gloo 0.5 REQUIRED CONFIG)

chorus_library(gloo_collectives
  SOURCES algorithms.cc endpoint.cc gloo_collectives.cc wire.cc
  PUBLIC chorus::collective
  PRIVATE gloo)
# Searched last, so a real header wins.
set_source_files_properties(wire.cc PROPERTIES
  COMPILE_OPTIONS "-idirafter;${CMAKE_CURRENT_SOURCE_DIR}/missing")
