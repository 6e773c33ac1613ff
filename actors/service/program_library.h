#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <memory>

#include "chorus/actors/support/fleet.h"
#include "chorus/actors/tracker/submission.h"

namespace chorus {

/// The service's loaded programs, and the kernels that they can name.
class ProgramLibrary {
 public:
  using Compiled = absl::StatusOr<std::shared_ptr<const Executable>>;

  explicit ProgramLibrary(Fleet& fleet)
      : fleet_(fleet),
        kernels_(std::make_shared<KernelRegistry>(fleet.options.kernels)),
        next_id_(fleet.first_id) {}

  /// Compiles on the loader's thread, and calls `done` there.
  void Compile(LoadProgram load, RequestRef request, std::function<void(Compiled)> done);
  Compiled Build(LoadKernel load) const;
  absl::Status AddKernel(RegisterKernel registration);

  Program Add(std::shared_ptr<const Executable> executable, ClientId owner);
  absl::Status Remove(ProgramId id);
  void RemoveOwnedBy(ClientId owner);
  /// Changes all or none.
  absl::Status SetOwner(const std::vector<ProgramId>& ids, ClientId owner);
  int64_t size() const { return std::ssize(programs_); }

  absl::StatusOr<Launch> Prepare(Execute execute) const;
  absl::StatusOr<Launch> Prepare(RunOverFeeds run) const;

 private:
  struct Entry {
    std::shared_ptr<const LoadedProgram> program;
    ClientId owner = kNoClient;
  };

  absl::StatusOr<const Entry*> Find(ProgramId id) const;

  Fleet& fleet_;
  // Replaced on change, since a compilation may be reading it.
  std::shared_ptr<const KernelRegistry> kernels_;
  std::map<uint64_t, Entry> programs_;
  uint64_t next_id_;
};

}  // namespace chorus
