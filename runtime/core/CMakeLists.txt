chorus_library(core
  SOURCES aligned_memory.cc element_type.cc file.cc half.cc host_buffer.cc literal.cc npy.cc
          shape.cc strided_copy.cc
  HEADERS element_type.h file.h half.h host_buffer.h literal.h npy.h shape.h
  PUBLIC absl::status absl::statusor absl::strings)
