#pragma once

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// The cheap instructions that compute an operand, which its product's generated code can repeat:
/// views, conversions, and the arithmetic that applies scales to quantised weights.
class Producer {
 public:
  explicit Producer(Op operand) : bytes_(Gather(operand)) {}

  const Ops& members() const { return members_; }
  /// What they read.
  double bytes() const { return bytes_; }
  bool Contains(const hlo::Instruction* x) const;
  bool Converts() const;

 private:
  double Gather(Op x);

  Ops members_;
  double bytes_;
};

}  // namespace chorus::compile
