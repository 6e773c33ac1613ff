add_library(cuda_programs STATIC host_comparison.cc programs.cc)
chorus_configure(cuda_programs)
target_compile_options(cuda_programs PRIVATE -O0)
target_link_libraries(cuda_programs PUBLIC chorus_test_support chorus::actors chorus::compile)

chorus_test(cuda_results SOURCES results_test.cc LIBS cuda_programs)
add_dependencies(cuda_results_test cuda_stand_in)
chorus_test(cuda_backend SOURCES backend_test.cc faults_test.cc
            LIBS cuda_assembler cuda_programs cuda_stand_in)
if(CHORUS_CUDNN_INCLUDE)
  target_compile_definitions(cuda_backend_test PRIVATE CHORUS_HAS_CUDNN)
endif()
chorus_use_stand_in(cuda_results cuda_backend)
