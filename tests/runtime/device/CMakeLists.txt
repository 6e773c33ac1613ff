chorus_test(device SOURCES device_test.cc LIBS chorus::host)
