if(NOT CHORUS_HAS_CLUSTER)
  chorus_library(cluster SOURCES absent.cc HEADERS cluster.h PUBLIC chorus::actors)
  target_compile_definitions(chorus_cluster PRIVATE "CHORUS_LACKS=\"${CHORUS_CLUSTER_LACKS}\"")
  return()
endif()

protobuf_generate_cpp(schema_source schema_header worker.proto)
chorus_library(cluster
  SOURCES access.cc cluster.cc codec.cc link.cc listener.cc network.cc remote_devices.cc remote_feed.cc
          worker_server.cc worker_session.cc ../device/worker_collectives.cc ${schema_source}
  HEADERS cluster.h
  PRECOMPILE <caf/actor_system.hpp> <caf/event_based_actor.hpp>
  PUBLIC chorus::actors
  PRIVATE chorus::cuda chorus::gloo_collectives chorus::host chorus::transfer absl::synchronization
          ${CHORUS_GRPCPP_LIBRARY} ${CHORUS_GRPC_LIBRARY} ${CHORUS_GPR_LIBRARY} ${Protobuf_LIBRARY}
          ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY})
target_include_directories(chorus_cluster SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
  ${CHORUS_GRPC_INCLUDE_DIR} ${Protobuf_INCLUDE_DIR} ${OPENSSL_INCLUDE_DIR})
# A request's time goes on the network, and full optimisation would double this target's build.
target_compile_options(chorus_cluster PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
