find_package(nlohmann_json REQUIRED)

chorus_library(plan
  SOURCES arrange.cc block_table.cc buffers.cc calls.cc copies.cc dataflow.cc lodging.cc
          occupancy.cc pack.cc plan.cc report.cc schedule.cc sharing.cc skyline_search.cc
          step_graph.cc svg.cc timeline.cc verify_plan.cc
  HEADERS block_table.h pack.h plan.h report.h
  PUBLIC chorus::hlo
  PRIVATE absl::inlined_vector absl::str_format Threads::Threads
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
