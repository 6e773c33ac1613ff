#include "chorus/actors/tracker/admission.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

template <class Events>
void AddOnce(Events& events, const EventRef& event) {
  if (events.empty() || events.back() != event) events.push_back(event);
}

std::vector<Handle> HandlesIn(const ReplyValue& value) {
  if (const auto* one = std::get_if<Handle>(&value)) return {*one};
  if (const auto* several = std::get_if<Handles>(&value)) return several->handles;
  return {};
}

}  // namespace

absl::Status Admission::CheckHealth(int index) const {
  CHORUS_RETURN_IF_ERROR(fleet().CheckReplica(index));
  const absl::Status health = replica(index).executor()->health();
  return health.ok() ? health
                     : Unavailable("the device of replica ", replica(index).number(),
                                   " is lost: ", health.message());
}

absl::StatusOr<Value*> Admission::Find(Handle handle, std::optional<int> only) const {
  CHORUS_ASSIGN_OR_RETURN(Value * value, handles().Find(handle));
  if (only) {
    CHORUS_RETURN_IF_ERROR(fleet().CheckReplica(*only));
    if (!value->Covers(*only))
      return InvalidArgument("handle ", handle.id, " has no buffer on replica ", *only);
  }
  for (int index = only.value_or(value->first_replica);
       index < (only ? *only + 1 : value->end_replica); ++index) {
    CHORUS_RETURN_IF_ERROR(CheckHealth(index));
    const Ledger::Loss& loss = ledger_.losses[index];
    if (value->epoch < loss.epoch)
      return Unavailable("handle ", handle.id, " was lost: ", loss.cause.message());
  }
  return value;
}

absl::StatusOr<Value> Admission::NewValue(const Shape& shape, std::optional<int> only) const {
  if (only) CHORUS_RETURN_IF_ERROR(fleet().CheckReplica(*only));
  Value value = {.shape = shape,
                 .first_replica = only.value_or(0),
                 .end_replica = only ? *only + 1 : fleet().size(),
                 .epoch = ledger_.epoch};
  for (int index = value.first_replica; index < value.end_replica; ++index)
    CHORUS_RETURN_IF_ERROR(CheckHealth(index));
  return value;
}

absl::StatusOr<BufferRef> Admission::Reserve(int index, MemoryKind kind, int64_t size) {
  if (static_cast<int>(kind) >= kMemoryKinds)
    return InvalidArgument("there is no memory of kind ", static_cast<int>(kind));
  if (kind == MemoryKind::kUnified && !replica(index).executor()->info().unified_memory) {
    return Unimplemented("the device of replica ", replica(index).number(),
                         " has no unified memory");
  }
  const std::shared_ptr<Allocator>& allocator = replica(index).allocator(kind);
  auto total = std::find_if(reserved_.rbegin(), reserved_.rend(),
                            [&](const auto& entry) { return entry.first == allocator.get(); });
  int64_t& bytes =
      total != reserved_.rend() ? total->second : reserved_.emplace_back(allocator.get(), 0).second;
  bytes += size;
  if (BufferRef buffer = Buffer::Reserve(allocator, size)) return buffer;
  shortage_ = {index, allocator.get(), bytes};
  return absl::ResourceExhaustedError("out of memory");
}

absl::StatusOr<BufferRef> Admission::ReserveScratch(int index, MemoryKind kind, int64_t size) {
  std::vector<std::weak_ptr<Buffer>>& known = ledger_.scratch[index];
  std::erase_if(known, std::mem_fn(&std::weak_ptr<Buffer>::expired));
  // Sizes must match, or a run of small programs could keep a large block for ever.
  for (const std::weak_ptr<Buffer>& entry : known) {
    BufferRef buffer = entry.lock();
    if (buffer != nullptr && buffer->size() == size && buffer->allocator().kind() == kind)
      return buffer;
  }
  CHORUS_ASSIGN_OR_RETURN(BufferRef buffer, Reserve(index, kind, size));
  known.push_back(buffer);
  return buffer;
}

Job& Admission::AddJob(int replica, Lane lane, const char* name, std::optional<int64_t> bytes) {
  constexpr int64_t kBriefBytes = 32 << 10;
  Job& job = *jobs_.emplace_back(
      std::make_shared<Job>(submission_.request, fleet().numbering.NumberOf(replica), lane, name));
  job.brief = bytes && *bytes <= kBriefBytes;
  return job;
}

void Admission::Awaits(Job& job, Buffer& buffer) {
  EventRef& definition = buffer.uses.definition;
  if (definition != nullptr && definition->succeeded()) definition.reset();
  if (definition != nullptr && definition != job.event) AddOnce(job.needs, definition);
}

void Admission::Reads(Job& job, Buffer& buffer) {
  Awaits(job, buffer);
  auto& readers = buffer.uses.readers;
  if (readers.size() == readers.capacity()) {
    readers.erase(std::remove_if(readers.begin(), readers.end(), std::mem_fn(&Event::done)),
                  readers.end());
  }
  AddOnce(readers, job.event);
}

void Admission::Writes(Job& job, Buffer& buffer) {
  Awaits(job, buffer);
  for (const EventRef& reader : buffer.uses.readers) {
    if (reader != job.event && !reader->done()) AddOnce(job.follows, reader);
  }
  buffer.uses.readers.clear();
  buffer.uses.definition = job.event;
}

void Admission::Answer(ReplyValue value, ReplyWhen when) {
  if (when == ReplyWhen::kAccepted) {
    // Work that waits on a feed may need this very client to go on, so nothing is paced behind it.
    const Progress& progress = *fleet().progress;
    if (jobs_.empty() || progress.unfinished <= fleet().options.pace_after_requests ||
        progress.on_feeds > 0) {
      return request().AnswerNow(std::move(value));
    }
    request().value_outlives_failure = true;
  } else if (std::vector<Handle> made = HandlesIn(value); !made.empty()) {
    request().undo = [submit = ledger_.submit_later, made = std::move(made)] {
      submit({.request = std::make_shared<Request>(nullptr, nullptr), .content = Release{made}});
    };
  }
  request().value = std::move(value);
}

}  // namespace chorus
