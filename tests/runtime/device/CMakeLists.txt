chorus_test(device SOURCES device_test.cc wait_test.cc weight_matching_test.cc
  LIBS chorus::host chorus_test_pump)
