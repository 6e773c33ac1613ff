include(cuda_kernel.cmake)
