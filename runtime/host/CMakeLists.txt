chorus_library(host
  SOURCES control_group.cc host_platform.cc machine.cc
  PUBLIC chorus::collective)
