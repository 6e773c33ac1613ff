chorus_library(hlo
  SOURCES alias_text.cc attribute_text.cc check_algebra.cc check_collective.cc check_elementwise.cc
          check_movement.cc computation.cc instruction.cc literal_text.cc metadata_text.cc module.cc
          opcode.cc parser.cc printer.cc replica_groups.cc scanner.cc shape_check.cc verifier.cc
          wrong_format.cc
  HEADERS attributes.h module.h opcode.h parser.h printer.h verifier.h
  PUBLIC chorus::core)
