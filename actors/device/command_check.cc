// A worker's checks of the commands that reach it over the network.

#include <algorithm>

#include "chorus/actors/device/task.h"
#include "chorus/actors/support/replicas.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

bool HoldsLeaves(const BufferList& buffers, const Shape& shape) {
  return shape.Validate().ok() &&
         std::ranges::equal(buffers, shape.Leaves(), {}, &Buffer::size, &Shape::device_bytes);
}

bool Within(const Buffer& buffer, int64_t offset, int64_t size) {
  return offset >= 0 && size >= 0 && offset <= buffer.size() && size <= buffer.size() - offset;
}

bool SizesAgree(const BoundCommand::Copies& copies) {
  return std::ranges::all_of(
      copies, [](const auto& copy) { return copy.first->size() == copy.second->size(); });
}

struct Soundness {
  bool operator()(const command::Launch& launch) const {
    const ProgramSignature& signature = bound.executable->signature();
    const ExecutionNeeds& needs = bound.executable->needs();
    for (int kind = 0; kind < kMemoryKinds; ++kind) {
      if ((bound.scratch[kind] ? bound.scratch[kind]->size() : 0) != needs.scratch_bytes[kind])
        return false;
    }
    const int64_t total = std::ssize(*config.participants);
    const int64_t count = launch.replicas.empty() ? total : std::ssize(launch.replicas);
    return CheckReplicas(launch.replicas, total).ok() &&
           (launch.replicas.empty() ||
            std::ranges::count(launch.replicas, config.settings.replica) == 1) &&
           (signature.replica_count == 0 || signature.replica_count == count) &&
           HoldsLeaves(bound.inputs, Shape::Tuple(signature.parameters)) &&
           HoldsLeaves(bound.outputs, signature.result) && SizesAgree(bound.write_backs);
  }
  bool operator()(const command::Upload& upload) const {
    return HoldsLeaves(bound.outputs, upload.shape);
  }
  bool operator()(const command::Zero& zero) const {
    return HoldsLeaves(bound.outputs, zero.shape);
  }
  bool operator()(const command::Download& download) const {
    const std::optional<Shape>& layout = download.layout;
    return HoldsLeaves(bound.inputs, download.shape) &&
           (!layout ||
            (layout->Validate().ok() && layout->AtBounds().Compatible(download.shape.AtBounds())));
  }
  bool operator()(const command::ReadShape& read) const {
    return HoldsLeaves(bound.inputs, read.shape);
  }
  bool operator()(const command::Read& read) const {
    if (read.share && (read.offset != 0 || read.size || !config.executor->info().host_addressable))
      return false;
    return std::ranges::all_of(bound.inputs, [&](const BufferRef& input) {
      return Within(*input, read.offset, read.size.value_or(0));
    });
  }
  bool operator()(const command::Copy& copy) const {
    return bound.inputs.size() == 1 && Within(*bound.inputs[0], copy.from_offset, copy.size) &&
           bound.outputs.size() == 1 && Within(*bound.outputs[0], copy.to_offset, copy.size);
  }
  bool operator()(const command::Advise& advise) const {
    return advise.advice <= MemoryAdvice::kPreferHost;
  }
  bool operator()(const command::Write& /*write*/) const { return true; }
  bool operator()(const command::Wait& /*wait*/) const { return true; }
  // The rest hand out or take addresses.
  bool operator()(const auto& /*operation*/) const { return false; }

  const BoundCommand& bound;
  const DeviceConfig& config;
};

}  // namespace

absl::Status CheckCommand(const BoundCommand& bound, const DeviceConfig& config) {
  if (!SizesAgree(bound.copies) || !std::visit(Soundness{bound, config}, bound.command.operation))
    return InvalidArgument("malformed command: it does not suit its buffers");
  return bound.command.payload != nullptr ? CheckPayload(bound) : absl::OkStatus();
}

absl::Status CheckPayload(const BoundCommand& bound) {
  const command::Payload& payload = *bound.command.payload;
  if (const auto* upload = std::get_if<command::Upload>(&bound.command.operation))
    return DeviceShapeFor(payload.value, upload->shape).status();
  const auto* write = std::get_if<command::Write>(&bound.command.operation);
  const auto fits = [&](const BufferRef& output, const auto& range) {
    if constexpr (requires { range.size(); }) {
      return Within(*output, write->offset, range.size());
    } else {
      return Within(*output, write->offset, range.size);
    }
  };
  const command::Loan* loan = payload.loan.value.get();
  if (write != nullptr &&
      (loan != nullptr ? std::equal(bound.outputs.begin(), bound.outputs.end(),
                                    loan->ranges.begin(), loan->ranges.end(), fits)
                       : std::equal(bound.outputs.begin(), bound.outputs.end(),
                                    payload.bytes.begin(), payload.bytes.end(), fits))) {
    return absl::OkStatus();
  }
  return InvalidArgument("malformed command: its payload does not suit its buffers");
}

}  // namespace chorus
