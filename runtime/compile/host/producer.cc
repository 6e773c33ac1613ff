#include "chorus/runtime/compile/host/producer.h"

#include <algorithm>

#include "chorus/runtime/compile/host/contraction_analysis.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

constexpr size_t kMaxProducerSize = 16;

}  // namespace

bool Producer::Contains(const hlo::Instruction* x) const {
  return std::ranges::count(members_, x) > 0;
}

bool Producer::Converts() const {
  return std::ranges::count(members_, kConvert, &hlo::Instruction::opcode) > 0;
}

double Producer::Gather(Op x) {
  const auto own = static_cast<double>(x->shape().device_bytes());
  const hlo::Opcode opcode = x->opcode();
  const bool is_read = IsStridedRead(*x);
  const bool is_cheap = opcode == kConvert || opcode == kMultiply || opcode == kAdd ||
                        opcode == kSubtract || opcode == kAnd || opcode == kShiftLeft ||
                        opcode == kShiftRightLogical || opcode == kShiftRightArithmetic;
  if (members_.size() >= kMaxProducerSize || !(is_read || is_cheap)) return own;
  const size_t before = members_.size();
  members_.push_back(x);
  if (is_read) {
    const double part = own / static_cast<double>(x->operand(0)->shape().device_bytes());
    return Gather(x->operand(0)) * std::min(part, 1.0);
  }
  double read = 0;
  for (const Op operand : x->operands()) read += Gather(operand);
  // A value with other users is computed again only from something much smaller.
  if (x->uses().size() <= 1 || read < own * 3 / 4) return read;
  members_.resize(before);
  return own;
}

}  // namespace chorus::compile
