#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>
#include <memory>

#include "chorus/actors/device/buffer_table.h"
#include "chorus/actors/feeds/transfers.h"

namespace chorus {

/// A device actor's state. It owns the replica's executor, allocators, streams, staging, buffers
/// and loaded code, and runs commands on them.
class Device {
 public:
  /// `wake` has the owner call Advance(), and is called on any thread.
  Device(DeviceConfig config, std::function<void()> wake);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  /// Blocks until the streams have stopped, which takes no time once idle().
  ~Device();

  void Take(command::Orders& orders);
  void Take(FeedTransfer transfer);
  /// Null forgets the program.
  void Install(uint64_t program, std::shared_ptr<const Executable> executable);
  /// Does what has become possible, and gives whether it has put news for the tracker in `report`.
  bool Advance(command::Report& report);

  /// Fails all commands, now and from now on.
  void Close();
  bool idle() const { return tasks_.empty() && disposals_.empty(); }

 private:
  // The end of the buffers and resources that a reset or a loss has replaced.
  struct Disposal {
    EventRef done;
    std::optional<RequestId> reset;
  };

  void Take(command::CommandPtr& command);
  void Take(command::Abort& abort);
  void Take(command::Proceed& proceed);
  void Start(command::CommandPtr command);
  absl::Status Bind(Task& task);
  absl::Status BindLaunch(Task& task, const command::Launch& launch);
  void PrepareLoan(Task& task);
  void CompleteEnded();
  void Complete(Task& task);

  void Stop(Task& task, const command::Abort& abort);
  void StopAll(const absl::Status& cause);
  void Replace(const absl::Status& cause, std::optional<RequestId> reset);
  void CheckHealth();
  std::shared_ptr<ReplicaStatistics> Measure() const;
  void Run(FeedTransfer& transfer);

  const DeviceConfig config_;
  const std::function<void()> wake_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<const Executable>> programs_;
  BufferTable buffers_;
  absl::flat_hash_map<RequestId, std::shared_ptr<Task>> tasks_;
  Scheduler scheduler_;
  command::Report report_;
  /// Not OK once the device is lost for good, or closed.
  absl::Status health_;
  absl::Status last_loss_ = absl::UnavailableError("the value is not on this device");

  // Nothing runs on new resources until the old are gone, since a program's calls for one device
  // must not overlap, and the old memory still counts.
  std::deque<Disposal> disposals_;
  std::vector<FeedTransfer> deferred_transfers_;
  std::shared_ptr<TaskThread> disposer_;
  std::unique_ptr<DeviceResources> resources_;
};

}  // namespace chorus
