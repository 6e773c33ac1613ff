chorus_library(host
  SOURCES host_platform.cc machine.cc pump.cc
  PUBLIC chorus::collective)
