find_path(CHORUS_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

chorus_library(actors
  SOURCES client.cc client_run.cc configure.cc discovery.cc dlpack.cc future.cc runtime.cc sharding.cc
          device/device_actor.cc device/dispatcher.cc
          feeds/feed_actors.cc feeds/infeed.cc feeds/outfeed.cc
          service/program_library.cc service/service_actor.cc
          support/caf_support.cc support/fleet.cc support/request.cc support/settings.cc
          tracker/admission.cc tracker/admit_bytes.cc tracker/admit_handles.cc
          tracker/admit_launch.cc tracker/admit_transfers.cc tracker/handle_table.cc
          tracker/loaded_program.cc tracker/report.cc tracker/tracker.cc tracker/tracker_actor.cc
  HEADERS client.h discovery.h dlpack.h future.h options.h runtime.h sharding.h
  PUBLIC chorus::messages
  PRIVATE chorus::transfer chorus::host chorus::cuda absl::flat_hash_map absl::flat_hash_set
          absl::node_hash_map)
target_include_directories(chorus_actors SYSTEM PRIVATE ${CHORUS_DLPACK_INCLUDE_DIR})
