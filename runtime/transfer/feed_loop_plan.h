#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <vector>

#include "chorus/runtime/device/execution_needs.h"
#include "chorus/runtime/device/feed_binding.h"
#include "chorus/runtime/device/program_signature.h"

namespace chorus {

/// The loop around a step as a program of its own, and where the step's values live in it. It needs
/// no device, so the service can check a run and size its memory.
struct FeedLoopPlan {
  static constexpr int64_t kNone = -1;

  /// Some of a list of values, and the numbers of their leaves among those of the whole list.
  struct Selection {
    Shape AsItem() const { return shapes.size() == 1 ? shapes[0] : Shape::Tuple(shapes); }

    std::vector<int> indices;
    std::vector<Shape> shapes;
    std::vector<int64_t> leaves;
  };

  /// A part of the scratch memory, after the step's own.
  struct Slot {
    DeviceMemory In(DeviceMemory scratch) const { return scratch.Slice(offset, size); }

    int64_t offset = 0;
    int64_t size = 0;
  };

  /// A result leaf of the step. It overwrites its parameter if that is free to go; otherwise it
  /// has a spare buffer, and a carried one then trades places with its parameter after each step.
  struct Result {
    int64_t alias = kNone;
    int64_t carry = kNone;
    bool in_place = false;
    Slot spare;
  };

  /// InvalidArgument for a binding that does not suit the step.
  static absl::StatusOr<FeedLoopPlan> Make(const ProgramSignature& step,
                                           const ExecutionNeeds& step_needs,
                                           const FeedBinding& binding);

  /// The parameters that are not fed, and the tuple of carried values, which alias them.
  ProgramSignature signature;
  ExecutionNeeds needs;
  int64_t max_steps = 0;

  Selection fed;
  Selection held;
  Selection emitted;
  std::vector<Slot> fed_slots;
  /// For each fed leaf, whether the step overwrites it.
  absl::InlinedVector<bool, 16> fed_written;
  std::vector<Result> results;
};

}  // namespace chorus
