# The functions that declare Chorus's libraries, programs and tests.

# Headers live beside their sources and are included as <chorus/FOLDER/...>, as when installed.
set(CHORUS_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${CHORUS_INCLUDE_DIR}/chorus)
foreach(folder runtime messages actors)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${CHORUS_INCLUDE_DIR}/chorus/${folder} SYMBOLIC)
endforeach()
# Whatever links to Chorus, the demos included, sees only the headers that are installed.
set(CHORUS_PUBLIC_INCLUDE_DIR ${PROJECT_BINARY_DIR}/public_include)
file(REMOVE_RECURSE ${CHORUS_PUBLIC_INCLUDE_DIR})

if(PROJECT_IS_TOP_LEVEL)
  find_program(CHORUS_CCACHE ccache)
  if(CHORUS_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # ccache needs this setting to cache what uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CHORUS_CCACHE})
  endif()
  find_program(CHORUS_MOLD mold)
  if(CHORUS_MOLD AND NOT CHORUS_SANITIZE)
    add_link_options(-fuse-ld=mold)
  endif()
endif()

# Parsing these takes most of a small source's time. Clang's builds go without precompiled headers,
# as clang-tidy does, which shows that each source still includes what it uses.
set(CHORUS_COMMON_HEADERS <algorithm> <atomic> <chrono> <cmath> <deque> <functional> <map> <memory>
  <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
  <absl/functional/function_ref.h> <absl/status/statusor.h> <absl/strings/str_cat.h> <absl/time/time.h>)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()

# chorus_source_options(OPTIONS SOURCES...) gives sources flags of their own, which no precompiled
# header was made with.
function(chorus_source_options options)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()

function(chorus_add_folders)
  foreach(folder ${ARGN})
    if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
      add_subdirectory(${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/${folder})
    endif()
  endforeach()
endfunction()

# Applies the project's own flags, none of which reach a target that links to it.
function(chorus_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  # Requests are aggregates whose fields have defaults, so leaving some out is deliberate.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
    "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers;-fno-semantic-interposition>"
    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CHORUS_WERROR}>>:-Werror>"
    # Clang 19 blames std::stable_sort's callers for a deprecated call inside libstdc++ 12.
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>"
    # GCC 12 reports overlap in correct std::string concatenations (GCC bug 105651).
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")
  if(CHORUS_SANITIZE)
    # CAF's spawn code binds a null reference.
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${CHORUS_SANITIZE};-fno-sanitize-recover=all>"
      "$<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=null,nonnull-attribute,vptr;-fno-omit-frame-pointer>")
    target_link_options(${target} PUBLIC -fsanitize=${CHORUS_SANITIZE})
  endif()
endfunction()

# chorus_library(NAME SOURCES ... [PUBLIC libs] [PRIVATE libs] [HEADERS ...] [PRECOMPILE ...])
# declares chorus::NAME. Only the HEADERS are installed, and they are a promise to users. With
# PRECOMPILE it has a precompiled header of its own, and otherwise it shares the core's.
function(chorus_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE;HEADERS;PRECOMPILE")
  add_library(chorus_${name} STATIC ${arg_SOURCES})
  add_library(chorus::${name} ALIAS chorus_${name})
  chorus_configure(chorus_${name})
  set_target_properties(chorus_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(chorus_${name} PRIVATE ${CHORUS_INCLUDE_DIR}
    INTERFACE $<BUILD_INTERFACE:${CHORUS_PUBLIC_INCLUDE_DIR}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  file(MAKE_DIRECTORY ${CHORUS_PUBLIC_INCLUDE_DIR}/chorus/${folder})
  foreach(header ${arg_HEADERS})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header}
         ${CHORUS_PUBLIC_INCLUDE_DIR}/chorus/${folder}/${header} SYMBOLIC)
  endforeach()
  target_link_libraries(chorus_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(arg_PRECOMPILE OR name STREQUAL "core")
    target_precompile_headers(chorus_${name} PRIVATE ${CHORUS_COMMON_HEADERS} ${arg_PRECOMPILE})
  else()
    target_precompile_headers(chorus_${name} REUSE_FROM chorus_core)
  endif()
  if(PROJECT_IS_TOP_LEVEL)
    install(TARGETS chorus_${name} EXPORT chorus)
    install(FILES ${arg_HEADERS} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/chorus/${folder})
  else()
    # Within another project, only what it links is built.
    set_target_properties(chorus_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

# chorus_program(NAME SOURCES ... LIBS ...) builds a program at the top of the build folder.
function(chorus_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBS")
  add_executable(${name} ${arg_SOURCES})
  chorus_configure(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LIBS})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

# For a target whose sources use Catch2. They are not optimised, which halves their build time.
function(chorus_configure_tests target)
  chorus_configure(${target})
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-fPIC>")
  target_precompile_headers(${target} REUSE_FROM chorus_test_support)
endfunction()

# chorus_test(NAME SOURCES ... LIBS ... [ARGS ...]) builds the Catch2 program NAME_test and
# registers it.
function(chorus_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBS;ARGS")
  add_executable(${name}_test ${arg_SOURCES})
  chorus_configure_tests(${name}_test)
  target_link_libraries(${name}_test PRIVATE chorus_test_support ${arg_LIBS})
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test ${arg_ARGS})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()
