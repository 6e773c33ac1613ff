chorus_test(core SOURCES files_test.cc safetensors_test.cc spare_blocks_test.cc values_test.cc)
