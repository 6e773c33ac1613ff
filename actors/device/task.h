#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "chorus/actors/device/config.h"
#include "chorus/actors/device/scheduler.h"
#include "chorus/messages/commands.h"
#include "chorus/runtime/device/executable.h"

namespace chorus {

/// A command with its buffers and its program looked up.
struct BoundCommand {
  using Copies = std::vector<std::pair<BufferRef, BufferRef>>;

  explicit BoundCommand(command::CommandPtr taken) : owner(std::move(taken)), command(*owner) {}

  bool uses_feeds() const { return executable != nullptr && executable->needs().uses_feeds(); }

  const command::CommandPtr owner;
  command::Command& command;
  BufferList inputs;
  BufferList outputs;
  Copies copies;

  // For a launch.
  Copies write_backs;
  std::array<BufferRef, kMemoryKinds> scratch;
  std::shared_ptr<const Executable> executable;
  CollectiveSession* session = nullptr;

  /// For an operation that lends its inputs. It gets its ranges at the end.
  std::optional<command::Loan> loan;
  command::Result result;
};

/// A command on its way through a device.
///
/// The device's actor has it, except from when a stream starts it until its event is done. The
/// stream's thread may then use `bound`, and the actor only reads what that thread does not write.
class Task final : public ScheduledJob {
 public:
  Task(command::CommandPtr command, const DeviceConfig& config, DeviceResources& device);

  /// Settles how it is scheduled, once its buffers and payload are known.
  void Classify();
  /// For a task that uses feeds. Tells those.
  void TellFeeds(const FeedNews& news) const;

  bool HasCopyToMake() const override;
  void WakeToYield() override;
  absl::Status Issue(CommandQueue& queue) override;
  void AfterIssue(const absl::Status& status) override;

  /// Dropped when it completes, since later tasks and buffers may refer to it for a while.
  std::optional<BoundCommand> bound;

 private:
  // In launch.cc.
  absl::Status Launch(CommandQueue& queue, const command::Launch& launch);
  absl::Status RunProgram(ExecutionContext context);

  const DeviceConfig& config_;
  DeviceResources& device_;
  // Set once a run over feeds has yielded.
  std::optional<int64_t> steps_made_;
  // What the feeds are told at the end.
  std::optional<int64_t> infeed_stream_;
  int64_t items_given_ = 0;
};

absl::Status IssueCopies(const BoundCommand::Copies& copies, CommandQueue& queue);

/// Issues an operation that moves bytes, and sets its result. In transfers.cc.
absl::Status IssueTransfer(BoundCommand& bound, Transferer& transferer,
                           const TransferContext& context);

/// As Buffer::Share().
std::vector<std::shared_ptr<void>> ShareAll(const BufferList& buffers);

DeviceMemory RangeOf(const command::Read& read, DeviceMemory buffer);

/// InvalidArgument for a command that no tracker would send, and that is not safe to run.
/// In command_check.cc.
absl::Status CheckCommand(const BoundCommand& bound, const DeviceConfig& config);
absl::Status CheckPayload(const BoundCommand& bound);

}  // namespace chorus
