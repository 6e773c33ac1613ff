chorus_test(wire SOURCES wire_test.cc LIBS chorus::messages)
