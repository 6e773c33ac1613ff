chorus_library(transfer
  SOURCES dynamic_shape.cc feed_loop.cc packing.cc program_feeds.cc replica.cc stager.cc
          transferer.cc
  PUBLIC chorus::device)
set_source_files_properties(packing.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
