chorus_library(plan
  SOURCES buffers.cc calls.cc copies.cc dataflow.cc lodging.cc occupancy.cc pack.cc plan.cc
          schedule.cc sharing.cc step_graph.cc timeline.cc verify_plan.cc
  HEADERS pack.h plan.h
  PUBLIC chorus::hlo
  PRIVATE Threads::Threads)
