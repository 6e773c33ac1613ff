find_package(nlohmann_json REQUIRED)
find_path(CHORUS_PCRE2_INCLUDE_DIR pcre2.h)
find_library(CHORUS_PCRE2_LIBRARY pcre2-8)
if(NOT CHORUS_PCRE2_INCLUDE_DIR OR NOT CHORUS_PCRE2_LIBRARY)
  message(WARNING "chorus-generate is not built, since its tokenizer needs PCRE2 (libpcre2-dev)")
  return()
endif()

# The programs are compiled in as text, so the demo runs from anywhere.
set(entries)
foreach(name prefill.hlo decode_1.hlo decode_2.hlo decode_4.hlo decode_8.hlo exported_for.json)
  file(READ programs/${name} text)
  string(APPEND entries "{\"${name}\", R\"text(${text})text\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS programs/${name})
endforeach()
file(CONFIGURE OUTPUT programs.inc CONTENT "@entries@" @ONLY)

add_library(chorus_serving STATIC answerer.cc batcher.cc generation.cc model.cc model_files.cc
                                  splitter.cc tokenizer.cc tokenizer_file.cc)
chorus_configure(chorus_serving)
target_include_directories(chorus_serving PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(chorus_serving SYSTEM PRIVATE ${CHORUS_PCRE2_INCLUDE_DIR})
target_link_libraries(chorus_serving
  PUBLIC chorus_command_support absl::flat_hash_map
  PRIVATE nlohmann_json::nlohmann_json ${CHORUS_PCRE2_LIBRARY})

chorus_program(chorus-generate SOURCES main.cc LIBS chorus_serving nlohmann_json::nlohmann_json)
chorus_source_options(-O0 generation.cc main.cc model_files.cc)
install(TARGETS chorus-generate)
