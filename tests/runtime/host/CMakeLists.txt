chorus_test(host SOURCES machine_test.cc LIBS chorus::host)
