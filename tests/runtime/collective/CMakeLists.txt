chorus_test(shared_memory SOURCES shared_memory_test.cc LIBS chorus::host)

chorus_test(collective_sessions SOURCES sessions_test.cc LIBS chorus::host)
if(CHORUS_HAS_CLUSTER)
  target_compile_definitions(collective_sessions_test PRIVATE CHORUS_HAS_GLOO)
  target_link_libraries(collective_sessions_test PRIVATE chorus::gloo_collectives)
endif()
