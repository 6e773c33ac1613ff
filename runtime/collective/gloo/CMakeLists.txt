chorus_library(gloo_collectives
  SOURCES algorithms.cc endpoint.cc gloo_collectives.cc group.cc stage.cc
  PUBLIC chorus::collective
  PRIVATE ${CHORUS_GLOO_LIBRARY})
target_include_directories(chorus_gloo_collectives SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CHORUS_GLOO_INCLUDE_DIR}>)
