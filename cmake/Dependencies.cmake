# What every part of Chorus needs. LLVM, oneDNN and CUDA are found by the folders that use them.
find_package(Threads REQUIRED)
find_package(absl REQUIRED)
