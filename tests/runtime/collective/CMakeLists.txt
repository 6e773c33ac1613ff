chorus_test(shared_memory SOURCES shared_memory_test.cc LIBS chorus::host)
