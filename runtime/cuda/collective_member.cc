#include "chorus/runtime/cuda/collective_member.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/launch_window.h"
#include "chorus/runtime/cuda/libraries.h"

namespace chorus::cuda {
namespace {

constexpr int64_t kLandingBytes = 4 << 20;
constexpr int64_t kLandingAlignment = 256;
// Each clique holds memory on all of its GPUs, and executions may list them in any order.
constexpr int kMaxCliques = 16;

template <class T>
using PerMember = absl::InlinedVector<T, 8>;

/// What a member brings to a meeting. The others write to it before the meeting ends.
struct Offer {
  const CollectiveCall* call;
  /// After the commands that came before the collective.
  FenceRef ready;
  /// By member: after its use of our memory, or null if it made none.
  mutable PerMember<absl::StatusOr<FenceRef>> finished;
  mutable absl::StatusOr<bool> ran_on_nccl = false;
};

absl::Status Meet(
    const CollectiveMember::Execution& execution, const Offer& offer,
    absl::FunctionRef<void(const Rendezvous::Meeting&, std::span<const CollectiveCall* const>)>
        work) {
  const CollectiveCall& call = *offer.call;
  // Members that disagree on anything here could take different paths, or overrun each other.
  const uint64_t fingerprint = call.Fingerprint() + (offer.ready != nullptr ? 1 : 0);
  return execution.rendezvous.Meet(execution.rank, call.group, call.name(), fingerprint, &offer,
                                   [&](const Rendezvous::Meeting& meeting) {
                                     PerMember<const CollectiveCall*> calls;
                                     for (int member = 0; member < meeting.size(); ++member) {
                                       calls.push_back(meeting.payload<Offer>(member).call);
                                     }
                                     work(meeting, calls);
                                     return absl::OkStatus();
                                   });
}

// If a GPU is lost, the other ranks' kernels wait for it until the clique is aborted.
absl::Status AbortOnLoss(const std::shared_ptr<NcclClique>& clique, CommandQueue& queue) {
  Gpu* gpu = GpuOf(queue.executor()).get();
  return gpu->context()->Run([&]() -> absl::Status {
    CHORUS_ASSIGN_OR_RETURN(const FenceRef fence, queue.Record());
    fence->OnDone([gpu, weak = std::weak_ptr(clique)](const absl::Status& status) {
      if (status.ok()) return;
      gpu->Dispose([weak](const Driver&) {
        if (const std::shared_ptr<NcclClique> live = weak.lock()) live->Abort();
      });
    });
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<CollectiveMember>> CollectiveMember::Create(
    int executor, std::vector<std::shared_ptr<Executor>> executors,
    std::shared_ptr<const ReduceKernels> kernels) {
  std::unique_ptr<CollectiveMember> member(new CollectiveMember);
  member->executor_ = executor;
  member->executors_ = std::move(executors);
  member->kernels_ = std::move(kernels);
  const std::shared_ptr<Gpu>& gpu = member->gpu();
  if (std::ranges::any_of(member->executors_, [&](auto& other) { return GpuOf(*other) != gpu; })) {
    CHORUS_ASSIGN_OR_RETURN(void* landing, gpu->Allocate(MemoryKind::kDevice, kLandingBytes));
    member->landing_ = {landing, kLandingBytes};
  }
  return member;
}

CollectiveMember::~CollectiveMember() {
  if (landing_.size > 0) gpu()->Free(MemoryKind::kDevice, landing_.address);
}

const std::shared_ptr<Gpu>& CollectiveMember::gpu() const { return GpuOf(*executors_[executor_]); }

bool CollectiveMember::IsLocal(size_t member) const { return GpuOf(ExecutorAt(member)) == gpu(); }

size_t CollectiveMember::CountGpus() const {
  PerMember<const Gpu*> gpus;
  for (size_t member = 0; member < group_.size(); ++member) {
    const Gpu* const theirs = GpuOf(ExecutorAt(member)).get();
    if (std::ranges::count(gpus, theirs) == 0) gpus.push_back(theirs);
  }
  return gpus.size();
}

absl::Status CollectiveMember::Run(const CollectiveCall& call, const Execution& execution) {
  group_.clear();
  for (const int rank : call.group)
    group_.push_back(execution.rendezvous.participants()[rank].executor);
  if (group_.size() > 1 && CountGpus() == group_.size() && NcclClique::Supports(call)) {
    CHORUS_ASSIGN_OR_RETURN(const bool done, RunOnNccl(call, execution));
    if (done) return absl::OkStatus();
  }
  if (call.kind == CollectiveCall::kAllReduce) return AllReduce(call, execution);
  return Exchange(call, execution, true,
                  [&](Calls calls, int index) { return Pull(calls, index); });
}

absl::StatusOr<bool> CollectiveMember::RunOnNccl(const CollectiveCall& call,
                                                 const Execution& execution) {
  Link& link = links_[group_];
  if (!link.usable) return false;
  const Offer offer = {&call};
  CHORUS_RETURN_IF_ERROR(
      Meet(execution, offer, [&](const Rendezvous::Meeting& meeting, Calls calls) {
        if (meeting.index != 0) return;
        const absl::StatusOr<bool> ran = IssueOnNccl(link, calls, execution.cancellation);
        for (int member = 0; member < meeting.size(); ++member) {
          meeting.payload<Offer>(member).ran_on_nccl = ran;
        }
      }));
  link.usable = offer.ran_on_nccl.value_or(true);
  return offer.ran_on_nccl;
}

absl::StatusOr<bool> CollectiveMember::IssueOnNccl(Link& link, Calls calls,
                                                   const Cancellation& cancellation) {
  std::vector<std::shared_ptr<Context>> contexts;
  for (size_t member = 0; member < calls.size(); ++member) {
    CHORUS_RETURN_IF_ERROR(ExecutorAt(member).health());
    contexts.push_back(GpuOf(ExecutorAt(member))->context());
  }
  if (link.clique == nullptr || link.clique->aborted()) {
    MakeRoomForClique();
    const auto connected = NcclClique::Connect(std::move(contexts), cancellation);
    link.clique = connected.value_or(nullptr);
    CHORUS_RETURN_IF_ERROR(cancellation.status());
    if (!connected.ok()) {
      ReportFallback(LibraryName::kNccl, connected.status());
      return false;
    }
  }
  link.last_call = ++nccl_calls_;
  {
    const LaunchWindow window(cancellation);
    CHORUS_RETURN_IF_ERROR(window.status());
    CHORUS_RETURN_IF_ERROR(link.clique->Issue(calls, nullptr));
  }
  for (const CollectiveCall* call : calls) {
    if (const absl::Status status = AbortOnLoss(link.clique, *call->queue); !status.ok()) {
      link.clique->Abort();
      return status;
    }
  }
  return true;
}

void CollectiveMember::MakeRoomForClique() {
  int open = 0;
  Link* oldest = nullptr;
  for (auto& [group, link] : links_) {
    if (link.clique == nullptr) continue;
    ++open;
    if (oldest == nullptr || link.last_call < oldest->last_call) oldest = &link;
  }
  if (open >= kMaxCliques) oldest->clique = nullptr;
}

// The first member reduces for everyone on its GPU, and the rest then copy its result.
absl::Status CollectiveMember::AllReduce(const CollectiveCall& call, const Execution& execution) {
  const bool leads = execution.rank == call.group[0];
  CHORUS_RETURN_IF_ERROR(Exchange(call, execution, leads, [&](Calls calls, int) {
    for (size_t i = 0; i < call.buffers.size(); ++i) {
      PerMember<void*> outputs;
      for (size_t member = 0; member < calls.size(); ++member) {
        if (IsLocal(member)) outputs.push_back(calls[member]->buffers[i].output.address);
      }
      CHORUS_RETURN_IF_ERROR(Reduce(calls, 0, i, 0, call.buffers[i].input.size, outputs));
    }
    return absl::OkStatus();
  }));
  if (CountGpus() == 1) return absl::OkStatus();
  return Exchange(call, execution, !IsLocal(0), [&](Calls calls, int) {
    for (size_t i = 0; i < call.buffers.size(); ++i) {
      CHORUS_RETURN_IF_ERROR(call.queue->CopyFromPeer(ExecutorAt(0), calls[0]->buffers[i].output,
                                                      call.buffers[i].output));
    }
    return absl::OkStatus();
  });
}

absl::Status CollectiveMember::Pull(Calls calls, int index) {
  const CollectiveCall& call = *calls[index];
  const DeviceMemory output = call.output();
  const auto copy = [&](int member, int64_t from, int64_t to, int64_t size) {
    return call.queue->CopyFromPeer(ExecutorAt(member), calls[member]->input().Slice(from, size),
                                    output.Slice(to, size));
  };
  if (call.kind == CollectiveCall::kReduceScatter) {
    return Reduce(calls, index, 0, index * output.size, output.size, {&output.address, 1});
  }
  if (call.kind == CollectiveCall::kPermute) {
    const auto incoming = std::ranges::find(call.pairs, index, &std::pair<int, int>::second);
    return incoming == call.pairs.end() ? absl::OkStatus()
                                        : copy(incoming->first, 0, 0, output.size);
  }
  const int64_t part = output.size / std::ssize(calls);
  const int64_t from = call.kind == CollectiveCall::kAllToAll ? index * part : 0;
  for (int member = 0; member < std::ssize(calls); ++member) {
    CHORUS_RETURN_IF_ERROR(copy(member, from, member * part, part));
  }
  return absl::OkStatus();
}

absl::Status CollectiveMember::Exchange(const CollectiveCall& call, const Execution& execution,
                                        bool active, Access access) {
  CommandQueue& queue = *call.queue;
  Offer offer = {&call};
  CHORUS_ASSIGN_OR_RETURN(offer.ready, queue.Record());
  offer.finished.assign(call.group.size(), FenceRef());
  int index = 0;
  CHORUS_RETURN_IF_ERROR(
      Meet(execution, offer, [&](const Rendezvous::Meeting& meeting, Calls calls) {
        index = meeting.index;
        if (!active) return;
        absl::Status status;
        for (int member = 0; member < meeting.size() && status.ok(); ++member) {
          if (member != index) status = queue.WaitFor(*meeting.payload<Offer>(member).ready);
        }
        if (status.ok()) status = access(calls, index);
        const absl::StatusOr<FenceRef> finished = status.ok() ? queue.Record() : status;
        // With no fence to give, we must be done with the others' memory before they go.
        if (!finished.ok()) queue.Synchronize().IgnoreError();
        for (int member = 0; member < meeting.size(); ++member) {
          meeting.payload<Offer>(member).finished[index] = finished;
        }
      }));

  absl::Status status;
  for (int member = 0; member < std::ssize(offer.finished); ++member) {
    const absl::StatusOr<FenceRef>& finished = offer.finished[member];
    status.Update(finished.status());
    if (!finished.ok() || *finished == nullptr || member == index) continue;
    status.Update(queue.WaitFor(**finished));
  }
  if (status.ok()) return status;
  // Our queue may be ruined, so it cannot be what keeps our memory alive for the others.
  for (const absl::StatusOr<FenceRef>& finished : offer.finished) {
    if (finished.ok() && *finished != nullptr) (*finished)->Wait().IgnoreError();
  }
  return status;
}

absl::Status CollectiveMember::Reduce(Calls calls, int index, size_t buffer, int64_t offset,
                                      int64_t size, std::span<void* const> outputs) {
  const CollectiveCall& call = *calls[index];
  int64_t remote = 0;
  for (size_t member = 0; member < calls.size(); ++member) remote += IsLocal(member) ? 0 : 1;
  const int64_t chunk =
      remote == 0 ? size : landing_.size / remote / kLandingAlignment * kLandingAlignment;
  for (int64_t done = 0; done < size; done += chunk) {
    const int64_t length = std::min(chunk, size - done);
    PerMember<void*> from;
    int64_t landed = 0;
    for (size_t member = 0; member < calls.size(); ++member) {
      DeviceMemory part = calls[member]->buffers[buffer].input.Slice(offset + done, length);
      if (!IsLocal(member)) {
        const DeviceMemory slot = landing_.Slice(landed++ * chunk, length);
        CHORUS_RETURN_IF_ERROR(call.queue->CopyFromPeer(ExecutorAt(member), part, slot));
        part = slot;
      }
      from.push_back(part.address);
    }
    PerMember<void*> to;
    for (void* output : outputs) to.push_back(static_cast<std::byte*>(output) + done);
    CHORUS_RETURN_IF_ERROR(
        kernels_->Reduce(*call.queue, call.buffers[buffer].type, call.reduction, length, from, to));
  }
  return absl::OkStatus();
}

}  // namespace chorus::cuda
