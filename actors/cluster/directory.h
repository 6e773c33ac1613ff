#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "chorus/actors/cluster/protocol.h"

namespace chorus::cluster {

/// The handles and programs of a cluster: which are live, who owns them, and where they are.
class Directory {
 public:
  struct Value {
    /// Unset if it is on every replica.
    std::optional<int> replica;
    /// How many losses of workers came before it.
    int64_t epoch = 0;
    std::string tag;
    ClientId owner = kNoClient;
  };
  struct Loaded {
    /// A LoadProgram or LoadKernel, for a worker that rejoins.
    ServiceRequest source;
    ProgramSignature signature;
    /// By worker.
    std::vector<ProgramId> ids;
    ClientId owner = kNoClient;
  };
  enum class Fate : uint8_t { kReleased, kDonated, kOwnerEnded };

  explicit Directory(uint64_t first_id)
      : first_id_(first_id), next_handle_(first_id), next_program_(first_id) {}

  /// Sets aside `count` ids, and gives the first.
  uint64_t ReserveHandles(int64_t count) {
    return std::exchange(next_handle_, next_handle_ + count);
  }
  void Add(Handle handle, Value value);
  /// Valid until it is removed.
  absl::StatusOr<const Value*> Find(Handle handle) const;
  std::optional<Value> Remove(Handle handle, Fate fate);

  ProgramId Add(Loaded program);
  absl::StatusOr<Loaded*> Find(ProgramId id);
  void Remove(ProgramId id) { programs_.erase(id.id); }
  const std::map<uint64_t, Loaded>& programs() const { return programs_; }

  std::vector<Handle> HandlesOf(ClientId owner) const;
  std::vector<ProgramId> ProgramsOf(ClientId owner) const;
  /// Changes all or none.
  absl::Status SetOwner(const std::vector<Handle>& handles, const std::vector<ProgramId>& programs,
                        ClientId owner);

  /// Fills in the numbers of handles and programs, and the tags from their `bytes`.
  void Count(const std::map<std::string, int64_t>& bytes, Statistics& statistics) const;

 private:
  void Disown(Handle handle, ClientId owner);

  const uint64_t first_id_;
  uint64_t next_handle_;
  uint64_t next_program_;
  std::unordered_map<uint64_t, Value> values_;
  std::unordered_map<ClientId, std::unordered_set<uint64_t>> owned_;
  std::map<std::string, int64_t> handles_by_tag_;
  std::deque<std::pair<uint64_t, Fate>> recently_dead_;
  std::map<uint64_t, Loaded> programs_;
};

}  // namespace chorus::cluster
