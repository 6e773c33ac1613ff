// NCCL, for communicators that do not block and are driven in groups. Their ranks may be in one
// process or in several.
//
// A kernel waits for ever for a rank that is late, frozen or on a lost device, until its own
// communicator is aborted. If another rank is aborted, it ends with no result and no error. A rank
// whose process has died shows as an asynchronous error.

#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "tests/cuda_stand_in/machine.h"
#include "tests/cuda_stand_in/nccl_operation.h"

namespace chorus::stand_in {
namespace {

using Presence = Mailboxes::Presence;

struct Communicator : Resource {
  static constexpr const char* kKind = "NCCL communicator";
  std::string id;
  std::shared_ptr<Mailboxes> mail;
  bool finalized = false;
  /// What the last group has yet to put on its streams, and the polls that this will take.
  std::vector<std::pair<std::shared_ptr<Stream>, Command>> unqueued;
  int polls_left = 0;
};

struct RankWork {
  Communicator* communicator = nullptr;
  std::shared_ptr<Stream> stream;
  std::vector<NcclOperation> operations;
};

struct Group {
  int depth = 0;
  bool failed = false;
  bool connecting = false;
  std::map<int, RankWork> ranks;
};
thread_local Group group;

ncclResult_t NcclCall(const char* name, unsigned traits, absl::FunctionRef<void()> body) {
  const CUresult result = Call(name, traits, body);
  if (result == CUDA_SUCCESS) return ncclSuccess;
  group.failed = group.depth > 0;
  return result == CUDA_ERROR_OPERATING_SYSTEM ? ncclSystemError : ncclUnhandledCudaError;
}

/// The kernels of one group. The first stream to get there does the work of all.
class Kernels {
 public:
  explicit Kernels(const std::map<int, RankWork>& ranks) {
    for (const auto& [rank, work] : ranks)
      ranks_.push_back({work.communicator->mail, work.communicator->device, work.operations});
  }

  /// Starts them if need be, and says whether they can end.
  bool Ready() {
    if (ranks_.empty() || Aborted()) return true;
    if (!std::ranges::all_of(ranks_, [](auto& rank) { return rank.device->error == CUDA_SUCCESS; }))
      return false;
    try {
      if (!std::exchange(started_, true)) ForEach(&NcclOperation::SendInput);
    } catch (const Failure& failure) {
      failure_ = failure;
    }
    // With every rank here, nothing more can arrive.
    return failure_ || std::ranges::all_of(ranks_, HasMail) ||
           std::ssize(ranks_) == ranks_[0].mail.lock()->size();
  }

  void Run() {
    if (failure_) throw Failure(*failure_);
    if (!Aborted()) {
      Require(std::ranges::all_of(ranks_, HasMail), "an operation has no partner, and would hang");
      ForEach(&NcclOperation::WriteOutput);
    }
    ranks_.clear();
  }

 private:
  struct Rank {
    std::weak_ptr<Mailboxes> mail;
    const Device* device;
    std::vector<NcclOperation> operations;
  };

  bool Aborted() const {
    return std::ranges::any_of(ranks_, [](const Rank& rank) {
      const std::shared_ptr<Mailboxes> mail = rank.mail.lock();
      return mail == nullptr || mail->Any(Presence::kLeft);
    });
  }

  static bool HasMail(const Rank& rank) {
    const std::shared_ptr<Mailboxes> mail = rank.mail.lock();
    for (int from = 0; from < mail->size(); ++from) {
      const auto awaits = [&](const NcclOperation& operation) { return operation.Awaits(from); };
      if (std::cmp_less(mail->Unread(from), std::ranges::count_if(rank.operations, awaits)))
        return false;
    }
    return true;
  }

  void ForEach(void (NcclOperation::*step)(int, Mailboxes&) const) const {
    for (const Rank& rank : ranks_) {
      for (const NcclOperation& operation : rank.operations)
        (operation.*step)(rank.device->ordinal, *rank.mail.lock());
    }
  }

  std::vector<Rank> ranks_;
  bool started_ = false;
  std::optional<Failure> failure_;
};

void PrepareCommands(const std::map<int, RankWork>& ranks) {
  const auto kernels = std::make_shared<Kernels>(ranks);
  Command command = {.name = "NCCL",
                     .run = [kernels] { kernels->Run(); },
                     .ready = [kernels] { return kernels->Ready(); }};
  for (const auto& [rank, own] : ranks) command.after.push_back(own.stream->end());
  for (const auto& [rank, own] : ranks) {
    own.communicator->unqueued.emplace_back(own.stream, command);
    own.communicator->polls_left = 2;
    ++TheMachine().unlaunched_nccl_kernels;
  }
}

ncclResult_t Add(const char* name, const NcclOperation& operation, ncclComm_t handle,
                 CUstream stream) {
  return NcclCall(name, kNoContext, [&] {
    Require(group.depth > 0, "the stand-in takes operations only in a group");
    Require(!group.connecting, "initialization and collectives share a group");
    auto& communicator = GetFromAnyContext<Communicator>(handle);
    Require(communicator.polls_left == 0 && !communicator.finalized,
            "the communicator is still in progress, or finalized");
    Require(operation.peer >= 0 && operation.peer < communicator.mail->size(), "no such peer");
    Require(group.ranks.empty() || group.ranks.begin()->second.communicator->id == communicator.id,
            "the stand-in takes one communicator per group");
    RankWork& work = group.ranks[communicator.mail->rank()];
    work.communicator = &communicator;
    work.stream = GetFromAnyContext<Stream>(stream).shared_from_this();
    Require(work.stream->device == communicator.device, "the stream is another device's");
    Require(!work.stream->capture, "the stand-in does not capture collectives");
    work.operations.push_back(operation);
  });
}

void Remove(ncclComm_t handle) {
  TheMachine().unlaunched_nccl_kernels -=
      static_cast<int>(GetFromAnyContext<Communicator>(handle).unqueued.size());
  // NCCL puts back the runtime's current device, which is 0 on a thread that had no context.
  if (ContextStack().empty()) ContextStack().push_back(&DeviceAt(0));
  TheMachine().resources.erase(reinterpret_cast<uintptr_t>(handle));
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError   ? "a remote process has exited"
         : result == ncclSystemError ? "a system call failed"
                                     : "unhandled cuda error";
}

const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return NcclCall("ncclGetUniqueId", kNoContext, [&] {
    *id = {};
    Mailboxes::NewId().copy(id->internal, sizeof(id->internal) - 1);
  });
}

ncclResult_t ncclGroupStart() {
  return NcclCall("ncclGroupStart", kNoContext, [&] { ++group.depth; });
}

ncclResult_t ncclGroupEnd() {
  bool in_progress = false;
  const ncclResult_t result = NcclCall("ncclGroupEnd", kReleases, [&] {
    Require(group.depth > 0, "no group is open");
    if (--group.depth > 0) return;
    const Group ended = std::exchange(group, {});
    if (ended.failed) throw Failure{CUDA_ERROR_UNKNOWN};
    if (!ended.ranks.empty()) PrepareCommands(ended.ranks);
    in_progress = !ended.ranks.empty() || ended.connecting;
  });
  return result == ncclSuccess && in_progress ? ncclInProgress : result;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return NcclCall("ncclCommInitRankConfig", kContext | kBlocks, [&] {
    Require(group.depth > 0 && group.ranks.empty(), "initialization needs a group of its own");
    Require(config->magic == 0xcafebeef && config->blocking == 0,
            "a communicator must be configured not to block");
    const std::string text(id.internal, strnlen(id.internal, sizeof(id.internal)));
    auto mail = std::make_shared<Mailboxes>(text, rank, ranks, IdentityOf(CurrentDevice()));
    group.connecting = true;
    auto& communicator = Create<Communicator>(handle);
    communicator.id = text;
    communicator.mail = std::move(mail);
    communicator.polls_left = 2;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* progress) {
  return NcclCall("ncclCommGetAsyncError", kNoContext, [&] {
    auto& communicator = GetFromAnyContext<Communicator>(handle);
    const Mailboxes& mail = *communicator.mail;
    const bool held = TheMachine().nccl_held && !communicator.unqueued.empty();
    if (communicator.polls_left > 0 && !held && !mail.Any(Presence::kAwaited))
      --communicator.polls_left;
    *progress = mail.Any(Presence::kDead)     ? ncclRemoteError
                : communicator.polls_left > 0 ? ncclInProgress
                                              : ncclSuccess;
    if (communicator.polls_left > 0) return;
    for (auto& [stream, command] : std::exchange(communicator.unqueued, {})) {
      --TheMachine().unlaunched_nccl_kernels;
      Enqueue(*stream, std::move(command));
    }
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return NcclCall("ncclCommFinalize", kNoContext, [&] {
    auto& communicator = GetFromAnyContext<Communicator>(handle);
    communicator.finalized = true;
    communicator.polls_left = 2;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return NcclCall("ncclCommDestroy", kReleases | kBlocks, [&] {
    const auto& communicator = GetFromAnyContext<Communicator>(handle);
    Require(communicator.finalized && communicator.polls_left == 0, "it has not been finalized");
    Remove(handle);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return NcclCall("ncclCommAbort", kReleases | kBlocks, [&] { Remove(handle); });
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  // gpu-check looks for the line that the real library logs.
  if (const char* log = std::getenv("NCCL_DEBUG_FILE"))
    std::ofstream(log, std::ios::app) << "AllReduce: opCount\n";
  return Add("ncclAllReduce", {NcclOperation::kAllReduce, input, output, count, type, reduction},
             handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclReduceScatter",
             {NcclOperation::kReduceScatter, input, output, count, type, reduction}, handle,
             stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclAllGather", {NcclOperation::kAllGather, input, output, count, type}, handle,
             stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclSend", {NcclOperation::kSend, input, nullptr, count, type, ncclSum, peer}, handle,
             stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Add("ncclRecv", {NcclOperation::kReceive, nullptr, output, count, type, ncclSum, peer},
             handle, stream);
}

}  // extern "C"
}  // namespace chorus::stand_in
