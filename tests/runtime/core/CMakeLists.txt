chorus_test(core SOURCES files_test.cc values_test.cc)
