chorus_library(messages
  SOURCES common.cc errors.cc wire.cc
  HEADERS buffers.h caf_compat.h common.h feeds.h management.h opened_feeds.h programs.h protocol.h
          requests.h wire.h
  PUBLIC chorus::device chorus::caf_core)
