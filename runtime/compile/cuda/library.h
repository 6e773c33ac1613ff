#pragma once

#include <cstdint>
#include <memory>

#include "chorus/runtime/compile/cuda/kernel_set.h"

namespace chorus::compile {

/// One of NVIDIA's libraries, for one program. It is loaded when the first instruction is worth it.
/// If that fails, instructions stay as they are and get generated kernels.
class Library {
 public:
  virtual ~Library() = default;

  /// If the library can take `instruction`, rewrites it into a form that it Claims.
  virtual void Lower(hlo::Instruction& instruction) = 0;
  virtual bool Claims(const hlo::Instruction& instruction) const = 0;
  virtual int64_t ScratchBytes(const hlo::Instruction& claimed) const = 0;
  /// The library must outlive the step.
  virtual StepPtr MakeStep(const hlo::Instruction& claimed, const plan::Plan& plan) const = 0;
};

/// For convolutions and their gradients. `allow_tf32` is as in HloCompilerOptions.
std::unique_ptr<Library> MakeCudnn(Gpus gpus, bool allow_tf32);

/// The libraries want more alignment than a plan gives, so scratch is this much larger.
inline constexpr int64_t kWorkspaceAlignment = 256;

/// The call of a library for an instruction that it Claims.
class LibraryStep : public Step {
 protected:
  LibraryStep(const hlo::Instruction& call, const plan::Plan& plan)
      : Step("library", call.name()),
        operands_(OperandSlices(call, plan)),
        result_(plan.slice(call)),
        scratch_(plan.scratch(call)) {}

  std::byte* OperandIn(const Frame& frame, int operand) const {
    return frame.Address(operands_[operand]);
  }
  std::byte* ResultIn(const Frame& frame) const { return frame.Address(result_); }
  DeviceMemory WorkspaceIn(const Frame& frame) const {
    if (scratch_.size == 0) return {};
    const auto skip = -reinterpret_cast<uintptr_t>(frame.Address(scratch_)) % kWorkspaceAlignment;
    return frame.Memory(scratch_).Slice(static_cast<int64_t>(skip),
                                        scratch_.size - kWorkspaceAlignment);
  }

 private:
  const Slices operands_;
  const plan::Slice result_, scratch_;
};

/// The factors 1 and 0 of "alpha * result + beta * previous", in the type that sums `type`.
inline std::pair<const void*, const void*> OneAndZero(ElementType type) {
  static constexpr float kFloats[] = {1, 0};
  static constexpr double kDoubles[] = {1, 0};
  static constexpr int32_t kIntegers[] = {1, 0};
  if (IsInteger(type)) return {&kIntegers[0], &kIntegers[1]};
  if (type == ElementType::kF64) return {&kDoubles[0], &kDoubles[1]};
  return {&kFloats[0], &kFloats[1]};
}

}  // namespace chorus::compile
