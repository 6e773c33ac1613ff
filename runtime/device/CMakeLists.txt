chorus_library(device
  SOURCES cancellation.cc kernel.cc wait.cc
  HEADERS cancellation.h kernel.h memory.h program_signature.h
  PUBLIC chorus::core absl::time Threads::Threads)
