#include "chorus/runtime/cuda/nccl_clique.h"

#include <absl/time/clock.h>
#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/cuda/cuda_queue.h"
#include "chorus/runtime/cuda/launch_window.h"
#include "chorus/runtime/cuda/libraries.h"

namespace chorus::cuda {
namespace {

static_assert(sizeof(ncclUniqueId) == NcclClique::kIdBytes);

// clang-format off
#define CHORUS_NCCL_FUNCTIONS(X)                                                                   \
  X(GetErrorString) X(GetUniqueId) X(CommInitRankConfig) X(CommGetAsyncError) X(CommFinalize)      \
  X(CommDestroy) X(CommAbort) X(GroupStart) X(GroupEnd) X(AllReduce) X(ReduceScatter)              \
  X(AllGather) X(Send) X(Recv) X(GetLastError)
// clang-format on

struct Nccl {
  static absl::StatusOr<Nccl> Open() {
    CHORUS_ASSIGN_OR_RETURN(SharedLibrary library, OpenLibrary(LibraryName::kNccl));
    Nccl nccl;
#define CHORUS_BIND(name) library.Bind("nccl" #name, nccl.name);
    CHORUS_NCCL_FUNCTIONS(CHORUS_BIND)
#undef CHORUS_BIND
    CHORUS_RETURN_IF_ERROR(library.status());
    return nccl;
  }

  absl::Status Check(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
    const std::string_view detail = GetLastError(nullptr);
    const bool outside = result == ncclRemoteError || result == ncclSystemError;
    return {outside ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
            Cat("NCCL failed: ", GetErrorString(result), detail.empty() ? "" : ": ", detail)};
  }

#define CHORUS_DECLARE(name) decltype(&nccl##name) name = nullptr;
  CHORUS_NCCL_FUNCTIONS(CHORUS_DECLARE)
#undef CHORUS_DECLARE
};

struct Operation {
  ncclDataType_t type;
  ncclRedOp_t reduction;
};

std::optional<Operation> OperationFor(ElementType type, Reduction reduction) {
  using enum ElementType;
  if (type == kPred) {
    if (reduction == Reduction::kXor) return std::nullopt;
    const bool all = reduction == Reduction::kAnd || reduction == Reduction::kMin ||
                     reduction == Reduction::kProduct;
    return Operation{ncclUint8, all ? ncclMin : ncclMax};
  }
  // NCCL has no bitwise reductions, and does not promise that a minimum or maximum keeps a NaN.
  if (reduction > (IsFloat(type) ? Reduction::kProduct : Reduction::kMax)) return std::nullopt;
  constexpr ncclRedOp_t kReductions[] = {ncclSum, ncclProd, ncclMin, ncclMax};
  constexpr std::pair<ElementType, ncclDataType_t> kTypes[] = {
      {kS8, ncclInt8},     {kU8, ncclUint8},   {kS32, ncclInt32},   {kU32, ncclUint32},
      {kS64, ncclInt64},   {kU64, ncclUint64}, {kF16, ncclFloat16}, {kBF16, ncclBfloat16},
      {kF32, ncclFloat32}, {kF64, ncclFloat64}};
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == type) return Operation{theirs, kReductions[static_cast<int>(reduction)]};
  }
  return std::nullopt;
}

class Clique final : public NcclClique {
 public:
  /// `contexts` are those of the ranks from `first`, of `size` in all.
  Clique(Nccl nccl, std::vector<std::shared_ptr<Context>> contexts, int first, int size)
      : nccl_(nccl),
        contexts_(std::move(contexts)),
        first_(first),
        size_(size),
        communicators_(contexts_.size()) {}

  ~Clique() override {
    if (aborted()) return;
    // Finalizing waits for every rank, and those of other processes may be gone.
    if (!whole()) {
      AbortNow();
      return;
    }
    const DeviceWait wait(*contexts_[0]);
    absl::Status status;
    InContext([&] {
      status = Grouped([&](size_t rank) {
        CHORUS_RETURN_IF_ERROR(contexts_[rank]->health());
        return nccl_.Check(nccl_.CommFinalize(communicators_[rank]));
      });
    });
    if (status.ok()) status = AwaitProgress(nullptr);
    if (!status.ok()) {
      AbortNow();
      return;
    }
    InContext([&] {
      for (const ncclComm_t communicator : communicators_) nccl_.CommDestroy(communicator);
    });
  }

  absl::Status StartConnecting(std::string_view id) {
    ncclUniqueId copy = {};
    id.copy(copy.internal, kIdBytes);
    // NCCL may read the configurations until the group has ended.
    const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    std::vector<ncclConfig_t> configs(contexts_.size(), defaults);
    // If a rank fails here the others never finish connecting, and are aborted.
    return AbortIfFailed(Grouped([&](size_t rank) {
      configs[rank].blocking = 0;
      return contexts_[rank]->Run([&] {
        return nccl_.Check(nccl_.CommInitRankConfig(
            &communicators_[rank], size_, copy, first_ + static_cast<int>(rank), &configs[rank]));
      });
    }));
  }

  absl::Status FinishConnecting(const Cancellation& cancellation) {
    return AbortIfFailed(AwaitProgress(&cancellation));
  }

  absl::StatusOr<bool> Poll() override {
    bool idle = true;
    for (const ncclComm_t communicator : communicators_) {
      ncclResult_t progress = ncclSuccess;
      CHORUS_RETURN_IF_ERROR(nccl_.Check(nccl_.CommGetAsyncError(communicator, &progress)));
      CHORUS_RETURN_IF_ERROR(nccl_.Check(progress));
      idle &= progress != ncclInProgress;
    }
    return idle;
  }

  absl::Status Issue(std::span<const CollectiveCall* const> ranks,
                     const Cancellation* cancellation) override {
    State expected = kIdle;
    if (!state_->compare_exchange_strong(expected, kIssuing)) return Aborted("NCCL was aborted");
    for (size_t rank = 0; whole() && rank < ranks.size(); ++rank)
      static_cast<CudaQueue*>(ranks[rank]->queue)->RelyOn(NotAborted());
    absl::Status status = Grouped([&](size_t rank) { return IssueRank(*ranks[rank], rank); });
    // Until then the kernels may not be on their streams, where a fence would cover them.
    if (status.ok()) status = AwaitProgress(cancellation);
    expected = kIssuing;
    if (status.ok() && state_->compare_exchange_strong(expected, kIdle)) return status;
    state_->store(kAborted);
    AbortNow();
    return status.ok() ? Aborted("NCCL was aborted") : status;
  }

  // No other thread may be inside NCCL during an abort, so one that is issuing takes it over.
  void Abort() override {
    if (state_->exchange(kAborted) == kIdle) AbortNow();
  }
  bool aborted() const override { return state_->load() == kAborted; }

 private:
  enum State { kIdle, kIssuing, kAborted };

  bool whole() const { return std::ssize(contexts_) == size_; }

  absl::Status AbortIfFailed(absl::Status status) {
    if (!status.ok()) Abort();
    return status;
  }

  Premise NotAborted() const {
    return {state_.get(), 0, [state = state_, contexts = contexts_] {
              if (state->load() != kAborted) return absl::OkStatus();
              for (const auto& context : contexts) CHORUS_RETURN_IF_ERROR(context->health());
              return Aborted("NCCL was aborted");
            }};
  }

  absl::Status Grouped(absl::FunctionRef<absl::Status(size_t rank)> call) {
    CHORUS_RETURN_IF_ERROR(nccl_.Check(nccl_.GroupStart()));
    absl::Status status;
    for (size_t rank = 0; rank < contexts_.size() && status.ok(); ++rank) status = call(rank);
    status.Update(nccl_.Check(nccl_.GroupEnd()));
    return status;
  }

  absl::Status AwaitProgress(const Cancellation* cancellation) {
    const absl::Time deadline = absl::Now() + kDeadline;
    absl::Status status;
    PollUntil([&] {
      const absl::StatusOr<bool> idle = Poll();
      status.Update(idle.status());
      if (idle.value_or(true)) return true;
      if (cancellation != nullptr) status.Update(cancellation->status());
      if (aborted()) status.Update(Aborted("NCCL was aborted"));
      if (absl::Now() > deadline) status.Update(DeadlineExceeded("NCCL makes no progress"));
      return !status.ok();
    });
    return status;
  }

  // NCCL leaves a context current on a thread that had none, and its frees can spoil a capture.
  void InContext(absl::FunctionRef<void()> calls) {
    bool made = false;
    for (size_t rank = 0; rank < contexts_.size() && !made; ++rank) {
      contexts_[rank]->Clean([&] {
        calls();
        made = true;
      });
    }
  }

  void AbortNow() {
    InContext([&] {
      const bool grouped = nccl_.GroupStart() == ncclSuccess;
      for (const ncclComm_t communicator : communicators_) {
        if (communicator != nullptr) nccl_.CommAbort(communicator);
      }
      if (grouped) nccl_.GroupEnd();
    });
  }

  absl::Status IssueRank(const CollectiveCall& call, size_t rank) {
    const ncclComm_t communicator = communicators_[rank];
    const int own = first_ + static_cast<int>(rank);
    const CUstream stream = StreamOf(*call.queue);
    absl::Status status;
    const auto check = [&](ncclResult_t result) { status.Update(nccl_.Check(result)); };
    const auto send = [&](DeviceMemory part, int peer) {
      check(nccl_.Send(part.address, part.size, ncclUint8, peer, communicator, stream));
    };
    const auto receive = [&](DeviceMemory part, int peer) {
      check(nccl_.Recv(part.address, part.size, ncclUint8, peer, communicator, stream));
    };
    for (const auto& [type, input, output] : call.buffers) {
      if (input.size == 0) continue;
      if (call.reduces()) {
        const Operation operation = *OperationFor(type, call.reduction);
        check((call.kind == CollectiveCall::kAllReduce ? nccl_.AllReduce : nccl_.ReduceScatter)(
            input.address, output.address, output.size / HostByteWidth(type), operation.type,
            operation.reduction, communicator, stream));
      } else if (call.kind == CollectiveCall::kAllGather) {
        check(nccl_.AllGather(input.address, output.address, input.size, ncclUint8, communicator,
                              stream));
      } else if (call.kind == CollectiveCall::kAllToAll) {
        const int64_t part = input.size / std::ssize(call.group);
        for (int peer = 0; peer < std::ssize(call.group); ++peer) {
          send(input.Slice(peer * part, part), peer);
          receive(output.Slice(peer * part, part), peer);
        }
      } else {
        for (const auto& [source, target] : call.pairs) {
          if (source == own) send(input, target);
          if (target == own) receive(output, source);
        }
      }
    }
    return status;
  }

  const Nccl nccl_;
  const std::vector<std::shared_ptr<Context>> contexts_;
  const int first_;
  const int size_;
  std::vector<ncclComm_t> communicators_;
  // Shared with the premises of fences, which may outlive the clique.
  const std::shared_ptr<std::atomic<State>> state_ = std::make_shared<std::atomic<State>>(kIdle);
};

}  // namespace

absl::Status NcclClique::Load() { return Nccl::Open().status(); }

absl::StatusOr<std::shared_ptr<NcclClique>> NcclClique::Connect(
    std::vector<std::shared_ptr<Context>> contexts, const Cancellation& cancellation) {
  CHORUS_ASSIGN_OR_RETURN(const Nccl nccl, Nccl::Open());
  CHORUS_ASSIGN_OR_RETURN(const std::string id, NewId());
  const auto size = static_cast<int>(contexts.size());
  // NCCL allocates and loads its kernels as it connects.
  const DeviceWait wait(*contexts[0]);
  auto clique = std::make_shared<Clique>(nccl, std::move(contexts), 0, size);
  CHORUS_RETURN_IF_ERROR(clique->StartConnecting(id));
  CHORUS_RETURN_IF_ERROR(clique->FinishConnecting(cancellation));
  return clique;
}

absl::StatusOr<std::string> NcclClique::NewId() {
  CHORUS_ASSIGN_OR_RETURN(const Nccl nccl, Nccl::Open());
  ncclUniqueId id = {};
  CHORUS_RETURN_IF_ERROR(nccl.Check(nccl.GetUniqueId(&id)));
  return std::string(id.internal, kIdBytes);
}

absl::StatusOr<std::shared_ptr<NcclClique>> NcclClique::Join(std::shared_ptr<Context> context,
                                                             std::string_view id, int rank,
                                                             int size) {
  CHORUS_ASSIGN_OR_RETURN(const Nccl nccl, Nccl::Open());
  auto clique = std::make_shared<Clique>(nccl, std::vector{std::move(context)}, rank, size);
  CHORUS_RETURN_IF_ERROR(clique->StartConnecting(id));
  return clique;
}

bool NcclClique::Supports(const CollectiveCall& call) {
  return !call.reduces() || std::ranges::all_of(call.buffers, [&](const ReduceBuffer& buffer) {
    return OperationFor(buffer.type, call.reduction).has_value();
  });
}

}  // namespace chorus::cuda
