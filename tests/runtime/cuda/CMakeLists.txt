if(NOT CHORUS_HAS_CUDA)
  return()
endif()

chorus_test(cuda SOURCES collectives_test.cc libraries_test.cc platform_test.cc
            LIBS chorus::collective chorus::cuda chorus_test_pump cuda_stand_in cuda_assembler)
chorus_use_stand_in(cuda)
if(CHORUS_NCCL_INCLUDE)
  target_compile_definitions(cuda_test PRIVATE CHORUS_HAS_NCCL)
endif()

add_library(made_up_companion SHARED made_up_library.cc)
target_compile_definitions(made_up_companion PRIVATE CHORUS_COMPANION)
add_library(made_up_library SHARED made_up_library.cc)
target_link_libraries(made_up_library PRIVATE made_up_companion)
set_target_properties(made_up_library PROPERTIES SKIP_BUILD_RPATH ON NO_SONAME ON)
add_dependencies(cuda_test made_up_library)
set_property(SOURCE libraries_test.cc PROPERTY COMPILE_DEFINITIONS
             CHORUS_MADE_UP_LIBRARY="$<TARGET_FILE:made_up_library>"
             CHORUS_MADE_UP_COMPANION="$<TARGET_FILE:made_up_companion>")

add_library(cuda_assembler STATIC assembler.cc)
chorus_configure(cuda_assembler)
target_compile_definitions(cuda_assembler PRIVATE CHORUS_PTXAS="${CHORUS_CUDA_ROOT}/bin/ptxas")
target_link_libraries(cuda_assembler PRIVATE chorus_test_support)

find_package(benchmark REQUIRED)
add_executable(cuda_benchmark cuda_benchmark.cc)
chorus_configure(cuda_benchmark)
target_include_directories(cuda_benchmark SYSTEM PRIVATE ${CHORUS_CUDA_INCLUDES})
target_link_libraries(cuda_benchmark PRIVATE chorus::actors chorus::cuda benchmark::benchmark)
set_target_properties(cuda_benchmark PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
