#include "chorus/runtime/transfer/replica.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/memory_space.h"

namespace chorus {

Replica::Replica(int index, std::shared_ptr<Executor> executor, const ReplicaSettings& settings,
                 const WorkerFactory& workers, const std::shared_ptr<Tracer>& tracer)
    : index_(index),
      number_(settings.number.value_or(index)),
      executor_(std::move(executor)),
      default_memory_(settings.default_memory),
      staging_(std::make_shared<Allocator>(executor_, MemoryKind::kPinnedHost, Shape::kMaxBytes)),
      infeed_(std::make_shared<InfeedChannel>(settings.feed_items, settings.feed_bytes)),
      outfeed_(std::make_shared<OutfeedChannel>(settings.feed_items, settings.feed_bytes)) {
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    allocators_[kind] = std::make_shared<Allocator>(executor_, static_cast<MemoryKind>(kind),
                                                    settings.limits[kind]);
  }
  constexpr std::array<const char*, kLanes> kNames = {"compute", "upload", "download", "infeed",
                                                      "outfeed"};
  for (int lane = 0; lane < kLanes; ++lane) {
    streams_[lane] =
        std::make_unique<Stream>(Cat(kNames[lane], " ", number_), executor_, workers, tracer);
    if (static_cast<Lane>(lane) == Lane::kCompute) continue;
    transferers_[lane] = std::make_unique<Transferer>(
        staging_, settings.staging_bytes / (kLanes - 1), settings.force_staging);
  }
}

MemoryKind Replica::KindOf(const Shape& leaf, MemoryKind otherwise) {
  const MemoryKind kind = KindOfMemorySpace(leaf.memory_space()).value_or(MemoryKind::kDevice);
  return kind == MemoryKind::kDevice ? otherwise : kind;
}

EventRef Replica::RunOnFeedStream(Lane lane, const char* name,
                                  std::function<absl::Status(const TransferContext&)> work) {
  const auto operation = std::make_shared<Operation>();
  const auto job = std::make_shared<Job>(operation, number_, lane, name);
  job->work = [work = std::move(work), &cancellation = operation->cancellation()](
                  CommandQueue& queue) { return work({queue, cancellation}); };
  operation->Admit();
  operation->Publish({&job, 1});
  stream(lane).Enqueue(job);
  return job->event;
}

int64_t Replica::queued_jobs() const {
  int64_t jobs = 0;
  for (const std::unique_ptr<Stream>& stream : streams_) jobs += stream->queued_jobs();
  return jobs;
}

void Replica::Interrupt() {
  for (const std::unique_ptr<Stream>& stream : streams_) stream->Interrupt();
}

void Replica::Stop() {
  Interrupt();
  for (const std::unique_ptr<Stream>& stream : streams_) stream->Stop();
}

}  // namespace chorus
