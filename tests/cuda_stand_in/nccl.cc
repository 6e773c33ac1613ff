// NCCL, for ranks that one thread drives in groups, without blocking.

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/elements.h"

namespace chorus::stand_in {
namespace {

/// What the ranks of a communicator share.
struct Clique {
  std::vector<Device*> devices;
  bool aborted = false;
};

struct Communicator : Resource {
  static constexpr const char* kKind = "NCCL communicator";
  std::shared_ptr<Clique> clique;
  int rank = 0;
  bool finalized = false;
  /// What the last group has yet to put on its streams, and the polls that this will take.
  std::vector<std::pair<std::shared_ptr<Stream>, Command>> unqueued;
  int polls_left = 0;
};

struct Operation {
  enum Kind { kAllReduce, kReduceScatter, kAllGather, kSend, kReceive };
  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int peer;
};

struct RankWork {
  Communicator* communicator = nullptr;
  std::shared_ptr<Stream> stream;
  std::vector<Operation> operations;
};

struct Group {
  int depth = 0;
  bool failed = false;
  std::map<std::string, std::shared_ptr<Clique>> connecting;
  std::map<int, RankWork> ranks;
};
thread_local Group group;

ncclResult_t NcclCall(const char* name, unsigned traits, absl::FunctionRef<void()> body) {
  if (Call(name, traits, body) == CUDA_SUCCESS) return ncclSuccess;
  group.failed = group.depth > 0;
  return ncclUnhandledCudaError;
}

ptx::Type TypeOf(ncclDataType_t type) {
  constexpr const char* kNames[] = {"s8",  "u8",  "s32", "u32", "s64",
                                    "u64", "f16", "f32", "f64", "bf16"};
  Require(type <= ncclBfloat16, "unexpected type");
  return ptx::ParseType(kNames[type]);
}

template <class T>
T Combine(ncclRedOp_t reduction, T a, T b) {
  return reduction == ncclMin   ? std::min(a, b)
         : reduction == ncclMax ? std::max(a, b)
         : reduction == ncclSum ? a + b
                                : a * b;
}

uint64_t Combine(ptx::Type type, ncclRedOp_t reduction, uint64_t a, uint64_t b) {
  if (type.is_float()) {
    return ptx::FromDouble(type,
                           Combine(reduction, ptx::ToDouble(type, a), ptx::ToDouble(type, b)));
  }
  const bool compares = reduction == ncclMin || reduction == ncclMax;
  return compares && type.is_signed() ? Combine<int64_t>(reduction, a, b)
                                      : Combine(reduction, a, b);
}

/// `calls` has one rank's call each.
void RunCollective(const Clique& clique, const std::vector<Operation>& calls) {
  const Operation& first = calls[0];
  const ptx::Type type = TypeOf(first.type);
  const size_t ranks = calls.size();
  const bool gathers = first.kind == Operation::kAllGather;
  const size_t inputs = first.count * (first.kind == Operation::kReduceScatter ? ranks : 1);
  std::vector<uint64_t> whole;
  for (size_t rank = 0; rank < ranks; ++rank) {
    const Operation& call = calls[rank];
    Require(call.kind == first.kind && call.count == first.count && call.type == first.type &&
                call.reduction == first.reduction,
            "the ranks disagree on a collective");
    const Elements input(clique.devices[rank]->ordinal, call.input, inputs, type);
    for (size_t i = 0; i < inputs; ++i) {
      if (gathers || rank == 0) {
        whole.push_back(input.Bits(i));
      } else {
        whole[i] = Combine(type, first.reduction, whole[i], input.Bits(i));
      }
    }
  }
  const size_t outputs = gathers ? whole.size() : first.count;
  for (size_t rank = 0; rank < ranks; ++rank) {
    Elements output(clique.devices[rank]->ordinal, calls[rank].output, outputs, type);
    const size_t start = first.kind == Operation::kReduceScatter ? rank * outputs : 0;
    for (size_t i = 0; i < outputs; ++i) output.SetBits(i, whole[start + i]);
  }
}

void RunGroup(const Clique& clique, const std::map<int, std::vector<Operation>>& ranks) {
  std::vector<std::vector<Operation>> collectives;
  std::map<std::pair<int, int>, std::vector<Operation>> sends, receives;
  for (const auto& [rank, operations] : ranks) {
    size_t next = 0;
    for (const Operation& operation : operations) {
      if (operation.kind == Operation::kSend) {
        sends[{rank, operation.peer}].push_back(operation);
      } else if (operation.kind == Operation::kReceive) {
        receives[{operation.peer, rank}].push_back(operation);
      } else {
        collectives.resize(std::max(collectives.size(), ++next));
        collectives[next - 1].push_back(operation);
      }
    }
  }
  for (const std::vector<Operation>& calls : collectives) {
    Require(calls.size() == clique.devices.size(), "a collective lacks a rank, and would hang");
    RunCollective(clique, calls);
  }
  Require(sends.size() == receives.size(), "a send or receive has no partner, and would hang");
  for (const auto& [route, sent] : sends) {
    const std::vector<Operation>& received = receives[route];
    Require(sent.size() == received.size(), "a send or receive has no partner, and would hang");
    for (size_t k = 0; k < sent.size(); ++k) {
      Require(sent[k].count == received[k].count, "a send and its receive differ in size");
      const ptx::Type type = TypeOf(sent[k].type);
      const Elements from(clique.devices[route.first]->ordinal, sent[k].input, sent[k].count, type);
      Elements to(clique.devices[route.second]->ordinal, received[k].output, sent[k].count, type);
      for (size_t i = 0; i < sent[k].count; ++i) to.SetBits(i, from.Bits(i));
    }
  }
}

// The first stream to get there does the work of all. If a device is lost the others hang until
// the communicator is aborted.
void PrepareCommands(const std::map<int, RankWork>& ranks) {
  const std::shared_ptr<Clique> clique = ranks.begin()->second.communicator->clique;
  auto work = std::make_shared<std::map<int, std::vector<Operation>>>();
  Command command = {.name = "NCCL"};
  for (const auto& [rank, own] : ranks) {
    (*work)[rank] = own.operations;
    command.after.push_back(own.stream->end());
  }
  command.ready = [clique, work] {
    return work->empty() || clique->aborted ||
           std::ranges::all_of(clique->devices, [](Device* d) { return d->error == CUDA_SUCCESS; });
  };
  command.run = [clique, work] {
    if (!clique->aborted) RunGroup(*clique, std::exchange(*work, {}));
  };
  for (const auto& [rank, own] : ranks) {
    own.communicator->unqueued.emplace_back(own.stream, command);
    own.communicator->polls_left = 2;
  }
}

ncclResult_t Add(const char* name, const Operation& operation, ncclComm_t handle, CUstream stream) {
  return NcclCall(name, kNoContext, [&] {
    Require(group.depth > 0, "one thread drives several ranks outside a group");
    Require(group.connecting.empty(), "initialization and collectives share a group");
    auto& communicator = GetFromAnyContext<Communicator>(handle);
    Require(communicator.polls_left == 0 && !communicator.finalized,
            "the communicator is still in progress, or finalized");
    Require(operation.peer >= 0 && operation.peer < std::ssize(communicator.clique->devices),
            "no such peer");
    Require(group.ranks.empty() ||
                group.ranks.begin()->second.communicator->clique == communicator.clique,
            "the stand-in takes one communicator per group");
    RankWork& work = group.ranks[communicator.rank];
    work.communicator = &communicator;
    work.stream = GetFromAnyContext<Stream>(stream).shared_from_this();
    Require(work.stream->device == communicator.device, "the stream is another device's");
    Require(!work.stream->capture, "the stand-in does not capture collectives");
    work.operations.push_back(operation);
  });
}

void Remove(ncclComm_t handle) {
  TheMachine().resources.erase(reinterpret_cast<uintptr_t>(handle));
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(ncclResult_t) { return "unhandled cuda error"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return NcclCall("ncclGetUniqueId", kNoContext, [&] {
    *id = {};
    std::memcpy(id->internal, &(TheMachine().next_handle += 16), sizeof(uintptr_t));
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
    in_progress = !ended.ranks.empty() || !ended.connecting.empty();
  });
  return result == ncclSuccess && in_progress ? ncclInProgress : result;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return NcclCall("ncclCommInitRankConfig", kContext | kBlocks, [&] {
    Require(group.depth > 0 && group.ranks.empty(), "initialization needs a group of its own");
    Require(config->magic == 0xcafebeef && config->blocking == 0,
            "a communicator must be configured not to block");
    std::shared_ptr<Clique>& clique = group.connecting[{id.internal, sizeof(id.internal)}];
    if (clique == nullptr) clique = std::make_shared<Clique>(Clique{std::vector<Device*>(ranks)});
    Require(rank >= 0 && rank < std::ssize(clique->devices) && !clique->devices[rank], "bad rank");
    Require(std::ranges::count(clique->devices, &CurrentDevice()) == 0, "two ranks share a GPU");
    clique->devices[rank] = &CurrentDevice();
    auto& communicator = Create<Communicator>(handle);
    communicator.clique = clique;
    communicator.rank = rank;
    communicator.polls_left = 2;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* progress) {
  return NcclCall("ncclCommGetAsyncError", kNoContext, [&] {
    auto& communicator = GetFromAnyContext<Communicator>(handle);
    const bool complete = std::ranges::count(communicator.clique->devices, nullptr) == 0;
    if (complete && communicator.polls_left > 0) --communicator.polls_left;
    *progress = communicator.polls_left > 0 ? ncclInProgress : ncclSuccess;
    if (communicator.polls_left > 0) return;
    for (auto& [stream, command] : std::exchange(communicator.unqueued, {})) {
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
  return NcclCall("ncclCommDestroy", kReleases, [&] {
    const auto& communicator = GetFromAnyContext<Communicator>(handle);
    Require(communicator.finalized && communicator.polls_left == 0, "it has not been finalized");
    Remove(handle);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return NcclCall("ncclCommAbort", kReleases, [&] {
    GetFromAnyContext<Communicator>(handle).clique->aborted = true;
    Remove(handle);
  });
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclAllReduce", {Operation::kAllReduce, input, output, count, type, reduction, 0},
             handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclReduceScatter",
             {Operation::kReduceScatter, input, output, count, type, reduction, 0}, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclAllGather", {Operation::kAllGather, input, output, count, type, ncclSum, 0},
             handle, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return Add("ncclSend", {Operation::kSend, input, nullptr, count, type, ncclSum, peer}, handle,
             stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return Add("ncclRecv", {Operation::kReceive, nullptr, output, count, type, ncclSum, peer}, handle,
             stream);
}

}  // extern "C"
}  // namespace chorus::stand_in
