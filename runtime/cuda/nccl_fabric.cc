// An NCCL kernel waits for ever for a rank that does not come, and one that is aborted can let its
// peers finish with whatever data there is. So the hosts meet before a collective, each watches its
// own kernel and aborts it on cancellation, and they meet again before anyone uses the result.

#include "chorus/runtime/cuda/nccl_fabric.h"

#include <absl/time/clock.h>

#include <map>
#include <vector>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/launch_window.h"
#include "chorus/runtime/cuda/nccl_clique.h"

namespace chorus {
namespace cuda {
namespace {

/// What a member says of its communicator at a meeting.
enum Standing : char { kReady, kUnready, kFailed };

/// The worst among the members'.
absl::StatusOr<Standing> Agree(const Fabric::Party& party, Standing own) {
  CHORUS_ASSIGN_OR_RETURN(const std::string all, party.meet(std::string(1, own)));
  if (all.find(kFailed) != std::string::npos) return kFailed;
  return all.find(kUnready) != std::string::npos ? kUnready : kReady;
}

absl::Status FailedElsewhere() { return Unavailable("it did not start for another replica"); }

absl::Status CheckDevices(ReplicaGroup group, std::span<const std::string_view> devices) {
  std::map<std::string_view, int> holders;
  for (size_t i = 0; i < group.size(); ++i) {
    if (devices[i].empty()) return Unavailable("replica ", group[i], " has no NCCL");
    if (const auto [holder, first] = holders.emplace(devices[i], group[i]); !first)
      return FailedPrecondition("replicas ", holder->second, " and ", group[i], " share a GPU");
  }
  return absl::OkStatus();
}

absl::Status RunToEnd(NcclClique& clique, const CollectiveCall& call,
                      const Cancellation& cancellation) {
  // Another rank may be in this process, and only our kernel's end shows that it has launched.
  const LaunchWindow window(cancellation);
  CHORUS_RETURN_IF_ERROR(window.status());
  const CollectiveCall* const rank = &call;
  CHORUS_RETURN_IF_ERROR(clique.Issue({&rank, 1}, &cancellation));
  CHORUS_ASSIGN_OR_RETURN(const FenceRef recorded, call.queue->Record());
  auto& fence = static_cast<CudaFence&>(*recorded);
  absl::Status status;
  PollUntil([&] {
    const bool ended = fence.Poll();
    status.Update(ended ? fence.status() : cancellation.status());
    status.Update(clique.Poll().status());
    return ended || !status.ok();
  });
  // The frees that wait for the window would otherwise meet a kernel that still spins.
  if (!status.ok()) clique.Abort();
  return status;
}

class NcclFabric final : public Fabric {
 public:
  NcclFabric(std::shared_ptr<Context> context, std::string device, FallbackObserver on_fallback)
      : context_(std::move(context)),
        device_(std::move(device)),
        on_fallback_(std::move(on_fallback)) {}

  const std::string& device() const override { return device_; }

  absl::StatusOr<bool> Run(const CollectiveCall& call, const Party& party) override {
    if (call.group.size() == 1 || !NcclClique::Supports(call)) return false;
    Group& group = groups_[{call.group.begin(), call.group.end()}];
    if (const absl::Status cause = CheckDevices(call.group, party.devices); !cause.ok())
      return FallBack(group, cause);
    // Members differ after an abort that only some made, or when one has been restarted.
    CHORUS_ASSIGN_OR_RETURN(Standing standing, Agree(party, group.standing()));
    if (standing == kUnready) {
      CHORUS_ASSIGN_OR_RETURN(standing, Connect(group, party));
    }
    if (standing == kFailed) return FallBack(group, FailedElsewhere());

    absl::Status status = RunToEnd(*group.clique, call, party.cancellation);
    if (status.ok()) status = Agree(party, kReady).status();
    if (status.ok()) return true;
    group.clique = nullptr;
    // If a process has died, the news that names it is on its way.
    if (absl::IsUnavailable(status) && context_->health().ok())
      WaitUntilCancelled(party.cancellation, absl::Seconds(1)).IgnoreError();
    return status;
  }

 private:
  struct Group {
    Standing standing() const { return failed ? kFailed : clique ? kReady : kUnready; }

    std::shared_ptr<NcclClique> clique;
    bool failed = false;
  };

  bool FallBack(Group& group, const absl::Status& cause) {
    group.clique = nullptr;
    if (!std::exchange(reported_, true)) on_fallback_(cause);
    return false;
  }

  // The members keep meeting meanwhile, since NCCL would not tell the others that one has failed.
  absl::StatusOr<Standing> Connect(Group& group, const Party& party) {
    group.clique = nullptr;
    // The first member makes the id, and says zeros if it cannot.
    const std::string none(NcclClique::kIdBytes, '\0');
    const absl::StatusOr<std::string> made = party.index == 0 ? NcclClique::NewId() : none;
    CHORUS_ASSIGN_OR_RETURN(std::string id, party.meet(made.value_or(none)));
    id.resize(none.size());
    absl::StatusOr<std::shared_ptr<NcclClique>> attempt =
        made.ok() ? FailedElsewhere() : made.status();
    if (id != none)
      attempt = NcclClique::Join(context_, id, party.index, static_cast<int>(party.devices.size()));

    const absl::Time deadline = absl::Now() + NcclClique::kDeadline;
    Standing standing = kUnready;
    while (standing == kUnready) {
      absl::SleepFor(absl::Milliseconds(1));
      absl::StatusOr<bool> ready = attempt.ok() ? (*attempt)->Poll() : attempt.status();
      if (absl::Now() > deadline) ready = DeadlineExceeded("NCCL makes no progress");
      if (!ready.ok()) attempt = ready.status();
      CHORUS_RETURN_IF_ERROR(context_->health());
      CHORUS_ASSIGN_OR_RETURN(standing, Agree(party, !ready.ok() ? kFailed
                                                     : *ready    ? kReady
                                                                 : kUnready));
    }
    if (standing == kReady) group.clique = *attempt;
    group.failed = standing == kFailed;
    if (!attempt.ok()) FallBack(group, attempt.status());
    return standing;
  }

  const std::shared_ptr<Context> context_;
  const std::string device_;
  const FallbackObserver on_fallback_;
  std::map<std::vector<int>, Group> groups_;
  bool reported_ = false;
};

}  // namespace
}  // namespace cuda

absl::StatusOr<std::unique_ptr<Fabric>> MakeNcclFabric(const Executor& executor,
                                                       FallbackObserver on_fallback) {
  CHORUS_RETURN_IF_ERROR(cuda::NcclClique::Load());
  const std::shared_ptr<cuda::Context>& context = cuda::GpuOf(executor)->context();
  CUuuid uuid = {};
  CHORUS_RETURN_IF_ERROR(context->Check(
      context->driver().DeviceGetUuid(&uuid, context->properties().device), "identifying the GPU"));
  return std::make_unique<cuda::NcclFabric>(context, std::string(uuid.bytes, sizeof uuid.bytes),
                                            std::move(on_fallback));
}

}  // namespace chorus
