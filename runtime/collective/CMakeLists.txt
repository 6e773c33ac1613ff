chorus_library(collective
  SOURCES collective_call.cc combine.cc rendezvous.cc session_slot.cc shared_memory_collectives.cc wait_report.cc
  PUBLIC chorus::device)
set_source_files_properties(combine.cc PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
