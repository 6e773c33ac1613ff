#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/service/bound_program.h"

namespace chorus {

/// The service's programs: those that are loaded, with their owners, and those that are loading.
class ProgramLibrary {
 public:
  /// Programs are numbered from `first_id`. `on_end` hears of each load that has been answered.
  ProgramLibrary(std::vector<caf::actor> loaders, int replicas, uint64_t first_id,
                 std::function<void(const Caller&)> on_end)
      : loaders_(std::move(loaders)),
        replicas_(replicas),
        first_id_(first_id),
        next_id_(first_id),
        on_end_(std::move(on_end)) {}

  void Start(decltype(Load::source) source, const Caller& caller, ReplyPtr reply);
  void On(Loaded& loaded);
  void StopLoads(const Selector& selector, const absl::Status& cause, bool owner_ended);

  /// Valid until the program is removed.
  absl::StatusOr<const BoundProgram*> Find(ProgramId id) const;
  absl::StatusOr<Program> Bind(const chorus::Bind& bind, ClientId owner);
  absl::Status Remove(ProgramId id);
  void RemoveOwnedBy(ClientId owner);
  /// Gives `ids` and the loads of `from` to `to`: all, or none.
  absl::Status HandOver(const std::vector<ProgramId>& ids, ClientId from, ClientId to);

  int64_t size() const { return std::ssize(programs_); }
  int64_t loads() const { return std::ssize(loads_); }
  int64_t LoadsOf(ClientId client) const;

 private:
  struct Entry {
    BoundProgram program;
    ClientId owner = kNoClient;
  };
  struct PendingLoad {
    /// Dropping it stops the loaders.
    std::shared_ptr<const ProgramId> id;
    Caller caller;
    ReplyPtr reply;
    size_t answers = 0;
  };

  Program Add(ProgramId id, BoundProgram program, ClientId owner);

  const std::vector<caf::actor> loaders_;
  const int replicas_;
  const uint64_t first_id_;
  uint64_t next_id_;
  const std::function<void(const Caller&)> on_end_;
  std::map<uint64_t, Entry> programs_;
  std::map<uint64_t, PendingLoad> loads_;
};

}  // namespace chorus
