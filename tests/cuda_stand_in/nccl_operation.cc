#include "tests/cuda_stand_in/nccl_operation.h"

#include <algorithm>

#include "tests/cuda_stand_in/elements.h"

namespace chorus::stand_in {
namespace {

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

/// What both ends must agree on. It is the last word of a message, after the elements.
uint64_t Signature(const NcclOperation& call) {
  const uint64_t kind = std::min(call.kind, NcclOperation::kSend);
  return ((call.count * 16 + call.type) * 8 + call.reduction) * 8 + kind;
}

}  // namespace

void NcclOperation::SendInput(int device, Mailboxes& mail) const {
  if (kind == kReceive) return;
  const bool scatters = kind == kReduceScatter;
  const Elements elements(device, input, count * (scatters ? mail.size() : 1), TypeOf(type));
  Mailboxes::Message message(count + 1, Signature(*this));
  for (int to = 0; to < mail.size(); ++to) {
    if (kind == kSend && to != peer) continue;
    for (size_t i = 0; i < count; ++i) message[i] = elements.Bits((scatters ? to * count : 0) + i);
    mail.Send(to, message);
  }
}

void NcclOperation::WriteOutput(int device, Mailboxes& mail) const {
  if (kind == kSend) return;
  const ptx::Type element = TypeOf(type);
  Mailboxes::Message result;
  for (int from = 0; from < mail.size(); ++from) {
    if (!Awaits(from)) continue;
    const Mailboxes::Message message = mail.Receive(from);
    Require(message.back() == Signature(*this), "the ranks disagree on an operation");
    if (result.empty() || kind == kAllGather) {
      result.insert(result.end(), message.begin(), message.end() - 1);
    } else {
      for (size_t i = 0; i < count; ++i)
        result[i] = Combine(element, reduction, result[i], message[i]);
    }
  }
  Elements elements(device, output, result.size(), element);
  for (size_t i = 0; i < result.size(); ++i) elements.SetBits(i, result[i]);
}

}  // namespace chorus::stand_in
