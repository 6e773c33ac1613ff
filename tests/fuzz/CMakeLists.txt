# libFuzzer targets, which need Clang. The fuzz preset builds them, and scripts/fuzz runs them.
if(NOT CHORUS_SANITIZE MATCHES "fuzzer-no-link")
  return()
endif()

foreach(reader csv hlo npy)
  chorus_program(${reader}_fuzzer SOURCES ${reader}_fuzzer.cc LIBS chorus::plan)
  target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer)
endforeach()
