find_package(OpenSSL REQUIRED)

chorus_library(cluster
  SOURCES address.cc cluster.cc dialer.cc lanes.cc link.cc network.cc protocol.cc remote_devices.cc
          remote_feed.cc tls.cc worker_server.cc worker_session.cc ../device/worker_collectives.cc
  HEADERS cluster.h
  PUBLIC chorus::actors
  PRIVATE chorus::cuda chorus::gloo_collectives chorus::host chorus::transfer chorus::caf_openssl
          chorus::caf_io ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY})
target_include_directories(chorus_cluster SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
# A request's time goes on the network, and full optimisation would double this target's build.
target_compile_options(chorus_cluster PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Og>)
