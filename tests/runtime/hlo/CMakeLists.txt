chorus_test(hlo SOURCES module_test.cc parser_test.cc verifier_test.cc LIBS chorus::hlo)
