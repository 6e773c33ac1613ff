# What every part of Chorus needs, also once it is installed. LLVM and CUDA are found by the
# folders that use them.
find_package(Threads REQUIRED)
find_package(absl REQUIRED)

# Debian's CAF has no CMake package.
find_path(CHORUS_CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)
find_library(CHORUS_CAF_LIBRARY caf_core REQUIRED)
if(NOT TARGET chorus::caf_core)
  add_library(chorus::caf_core UNKNOWN IMPORTED GLOBAL)
  set_target_properties(chorus::caf_core PROPERTIES IMPORTED_LOCATION ${CHORUS_CAF_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${CHORUS_CAF_INCLUDE_DIR})
endif()
