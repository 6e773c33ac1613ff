// Ranges of bytes within values.

#include <cstdlib>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

struct Range {
  /// The place in its value that refers to the buffer.
  AllocationRef* leaf = nullptr;
  int64_t size = 0;
};

absl::StatusOr<Range> Locate(const Admission& admission, const Location& location,
                             std::optional<int64_t> size) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value,
                          admission.Find(location.handle, location.replica));
  if (location.leaf < 0 || location.leaf >= value->shape.leaf_count()) {
    return OutOfRange("a value of shape ", value->shape.ToString(), " has no leaf ", location.leaf);
  }
  AllocationRef& leaf = value->On(location.replica)[location.leaf];
  const int64_t rest = location.offset >= 0 ? leaf->size - location.offset : -1;
  if (rest < 0 || size.value_or(0) < 0 || size.value_or(0) > rest) {
    return OutOfRange(size.value_or(0), " bytes at offset ", location.offset,
                      " do not lie within the ", leaf->size, " bytes of leaf ", location.leaf,
                      " of handle ", location.handle.id);
  }
  return Range{&leaf, size.value_or(rest)};
}

// Makes `leaf` the output of the part's command, or else a copy that takes its place.
absl::Status WriteTo(Admission& admission, Part& part, AllocationRef& leaf) {
  if (!leaf->copy_on_write()) {
    part.Writes(leaf);
    return absl::OkStatus();
  }
  if (leaf->count(Allocation::kWriteLease) > 0)
    return FailedPrecondition(
        "the value is both leased for writing and shared with another handle");
  CHORUS_ASSIGN_OR_RETURN(AllocationRef copy, admission.Duplicate(part, leaf));
  part.Writes(copy);
  admission.ReplaceOnCommit(leaf, std::move(copy));
  return absl::OkStatus();
}

absl::Status AdmitRead(Admission& admission, const Location& from, std::optional<int64_t> size,
                       std::optional<HostBuffer> destination) {
  CHORUS_ASSIGN_OR_RETURN(const Range source, Locate(admission, from, size));
  admission
      .AddPart(from.replica, command::Read{.offset = from.offset,
                                           .size = source.size,
                                           .destination = {std::move(destination)}})
      .Reads(*source.leaf);
  admission.request().value = HostBuffer();
  return admission.Commit();
}

}  // namespace

absl::Status Admit(Admission& admission, WriteBytes& write) {
  CHORUS_RETURN_IF_ERROR(write.bytes.Validate());
  CHORUS_ASSIGN_OR_RETURN(const Range target, Locate(admission, write.to, write.bytes.size()));
  Part& part = admission.AddPart(write.to.replica, command::Write{write.to.offset});
  part.command->payload =
      std::make_shared<command::Payload>(command::Payload{.bytes = {write.bytes}});
  CHORUS_RETURN_IF_ERROR(WriteTo(admission, part, *target.leaf));
  return admission.Commit();
}

absl::Status Admit(Admission& admission, ReadBytes& read) {
  return AdmitRead(admission, read.from, read.size, std::nullopt);
}

absl::Status Admit(Admission& admission, ReadBytesInto& read) {
  CHORUS_RETURN_IF_ERROR(read.destination.Validate());
  return AdmitRead(admission, read.from, read.destination.size(), read.destination);
}

absl::Status Admit(Admission& admission, CopyBytes& copy) {
  const auto& [from, to] = std::tie(copy.from, copy.to);
  CHORUS_ASSIGN_OR_RETURN(const Range source, Locate(admission, from, copy.size));
  CHORUS_ASSIGN_OR_RETURN(const Range target, Locate(admission, to, source.size));
  if (source.leaf == target.leaf && std::abs(from.offset - to.offset) < source.size)
    return InvalidArgument("the source and the destination of the copy overlap");
  if (from.replica == to.replica) {
    admission.AddPart(to.replica, command::Copy{from.offset, to.offset, source.size})
        .Reads(*source.leaf);
  } else {
    const bool one_process =
        admission.account(from.replica).worker == admission.account(to.replica).worker;
    admission.AddPart(from.replica, command::Read{from.offset, source.size, one_process})
        .Reads(*source.leaf);
    admission.AddPart(to.replica, command::Write{to.offset});
    admission.request().receivers = {to.replica};
    admission.request().lent = {*source.leaf};
  }
  CHORUS_RETURN_IF_ERROR(WriteTo(admission, admission.parts().back(), *target.leaf));
  admission.Answer(Done(), copy.reply);
  return admission.Commit();
}

}  // namespace chorus
