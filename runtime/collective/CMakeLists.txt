chorus_library(collective
  SOURCES collective_call.cc combine.cc rendezvous.cc session_slot.cc shared_memory_collectives.cc wait_report.cc
  PUBLIC chorus::device)
chorus_source_options(-fopenmp-simd combine.cc)
