chorus_library(hlo
  SOURCES computation.cc instruction.cc module.cc opcode.cc
  HEADERS attributes.h module.h opcode.h
  PUBLIC chorus::core)
