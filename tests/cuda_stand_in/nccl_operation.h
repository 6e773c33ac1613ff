#pragma once

#include <nccl.h>

#include "tests/cuda_stand_in/mailboxes.h"

namespace chorus::stand_in {

/// One rank's call of a collective, a send or a receive, as messages between ranks. Its methods are
/// for a command that is executing on `device`.
struct NcclOperation {
  enum Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kSend, kReceive };

  void SendInput(int device, Mailboxes& mail) const;
  /// Whether it takes a message from `rank`.
  bool Awaits(int rank) const { return kind == kReceive ? rank == peer : kind != kSend; }
  /// Once those messages have arrived.
  void WriteOutput(int device, Mailboxes& mail) const;

  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;
};

}  // namespace chorus::stand_in
