// Statistics.

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

MemoryStatistics Measure(const Allocator& allocator) {
  return {allocator.in_use(), allocator.peak(), allocator.pooled(), allocator.limit()};
}

template <class Channel>
FeedStatistics Measure(const Channel& channel) {
  return {channel.ring.size(), channel.ring.bytes(), absl::Nanoseconds(channel.stalled_ns.load())};
}

}  // namespace

absl::Status Admit(Admission& admission, Report& report) {
  if (!admission.Commit()) return absl::OkStatus();
  Statistics statistics = {.tags = admission.handles().Tags(),
                           .handles = admission.handles().size(),
                           .programs = report.programs,
                           .unfinished_requests = admission.fleet().progress->unfinished};
  for (const std::unique_ptr<Replica>& replica : admission.fleet().replicas) {
    const Executor& executor = *replica->executor();
    statistics.replicas.push_back(
        {.device = Cat(executor.info().platform, ":", executor.info().ordinal),
         .health = executor.health(),
         .restarts = admission.ledger().losses[replica->index()].count,
         .device_memory = Measure(*replica->allocator(MemoryKind::kDevice)),
         .unified_memory = Measure(*replica->allocator(MemoryKind::kUnified)),
         .pinned_memory = Measure(*replica->allocator(MemoryKind::kPinnedHost)),
         .staging_bytes = replica->staging_bytes(),
         .queued_jobs = replica->queued_jobs(),
         .infeed = Measure(*replica->infeed()),
         .outfeed = Measure(*replica->outfeed())});
  }
  admission.request().value = std::move(statistics);
  return absl::OkStatus();
}

}  // namespace chorus
