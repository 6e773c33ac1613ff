# The example with a CUDA kernel. nvcc is called directly, since enabling CUDA as a language would
# slow down every configuration. The object holds plain PTX, which the driver compiles for any GPU.
if(NOT (CHORUS_HAS_CUDA AND CHORUS_COMPILER))
  return()
endif()
find_library(CHORUS_CUDART cudart HINTS ${CHORUS_CUDA_ROOT}/lib64 ${CHORUS_CUDA_ROOT}/lib)
if(NOT CHORUS_CUDART)
  return()
endif()

set(sanitize "")
if(CHORUS_SANITIZE STREQUAL "thread")
  set(sanitize -Xcompiler=-fsanitize=thread)
endif()
add_custom_command(OUTPUT cuda_kernel.o DEPENDS cuda_kernel.cu DEPFILE cuda_kernel.d
  COMMAND ${CHORUS_NVCC} -std=c++20 -gencode=arch=compute_75,code=compute_75 --no-compress
          -allow-unsupported-compiler -Xcompiler=-fPIC ${sanitize} -MD -MF cuda_kernel.d
          "-I$<JOIN:$<TARGET_PROPERTY:chorus::actors,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
          -c ${CMAKE_CURRENT_SOURCE_DIR}/cuda_kernel.cu -o cuda_kernel.o
  COMMAND_EXPAND_LISTS VERBATIM)
chorus_program(chorus-cuda-example
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/cuda_kernel.o
  LIBS chorus::actors chorus::compile ${CHORUS_CUDART})
set_target_properties(chorus-cuda-example PROPERTIES LINKER_LANGUAGE CXX)
