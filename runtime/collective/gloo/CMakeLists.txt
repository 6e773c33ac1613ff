find_package(Gloo 0.5 REQUIRED CONFIG)

# Searched last, so a real header wins.
set(missing_headers -idirafter${CMAKE_CURRENT_SOURCE_DIR}/missing)
if(NOT CHORUS_GLOO_FITS AND NOT CMAKE_CROSSCOMPILING)
  try_run(exit_code compiled SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/probe.cc NO_CACHE
          CXX_STANDARD 20 COMPILE_DEFINITIONS ${missing_headers} LINK_LIBRARIES gloo)
  if(NOT compiled OR NOT exit_code EQUAL 0)
    message(FATAL_ERROR "The TCP classes of the Gloo in ${Gloo_DIR} are not those that workers "
      "extend. Install Debian 12's libgloo-dev (May 2022), or configure with -DCHORUS_CLUSTER=OFF.")
  endif()
  set(CHORUS_GLOO_FITS ON CACHE INTERNAL "")
endif()

chorus_library(gloo_collectives
  SOURCES algorithms.cc endpoint.cc gloo_collectives.cc stage.cc wire.cc
  PUBLIC chorus::collective
  PRIVATE gloo)
set_source_files_properties(wire.cc PROPERTIES COMPILE_OPTIONS ${missing_headers})
