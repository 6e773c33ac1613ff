# What every part of Chorus needs, also once it is installed. LLVM and CUDA are found by the
# folders that use them.
find_package(Threads REQUIRED)
find_package(absl REQUIRED)

# Debian's CAF has no CMake package.
find_path(CHORUS_CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)
foreach(part core io openssl)
  if(NOT TARGET chorus::caf_${part})
    find_library(CHORUS_CAF_${part}_LIBRARY caf_${part} REQUIRED)
    add_library(chorus::caf_${part} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(chorus::caf_${part} PROPERTIES
      IMPORTED_LOCATION ${CHORUS_CAF_${part}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${CHORUS_CAF_INCLUDE_DIR})
  endif()
endforeach()
