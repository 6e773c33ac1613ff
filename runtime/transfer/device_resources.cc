#include "chorus/runtime/transfer/device_resources.h"

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

class FeedJob final : public Job {
 public:
  using Work = std::function<absl::Status(const TransferContext&)>;

  FeedJob(const char* name, EventRef done, Work work)
      : Job(name, std::move(done)), work_(std::move(work)) {}

  absl::Status Issue(CommandQueue& queue) override { return work_({queue, cancellation}); }
  void BeforeEnd() override { work_ = nullptr; }

 private:
  Work work_;
};

}  // namespace

DeviceResources::DeviceResources(std::shared_ptr<Executor> executor, const DeviceSettings& settings,
                                 ThreadGroup& threads, const std::shared_ptr<Tracer>& tracer)
    : executor_(std::move(executor)),
      default_memory_(settings.default_memory),
      staging_(std::make_shared<Allocator>(executor_, MemoryKind::kPinnedHost,
                                           std::make_shared<Budget>(Shape::kMaxBytes))) {
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    allocators_[kind] = std::make_shared<Allocator>(executor_, static_cast<MemoryKind>(kind),
                                                    settings.budgets[kind]);
  }
  constexpr std::array<const char*, kStreams> kNames = {"compute", "upload", "download", "infeed",
                                                        "outfeed"};
  for (int kind = 0; kind < kStreams; ++kind) {
    streams_[kind] = std::make_unique<Stream>(Cat(kNames[kind], " ", settings.replica), executor_,
                                              threads, tracer);
    if (static_cast<StreamKind>(kind) == StreamKind::kCompute) continue;
    transferers_[kind] = std::make_unique<Transferer>(
        staging_, settings.staging_bytes / (kStreams - 1), settings.force_staging);
  }
}

DeviceResources::~DeviceResources() {
  for (const std::unique_ptr<Stream>& stream : streams_) stream->Interrupt();
  for (const std::unique_ptr<Stream>& stream : streams_) stream->Stop();
  for (const std::shared_ptr<Allocator>& allocator : allocators_) allocator->Close();
}

void DeviceResources::RunOnFeedStream(StreamKind kind, const char* name, EventRef done,
                                      FeedJob::Work work) {
  stream(kind).Enqueue(std::make_shared<FeedJob>(name, std::move(done), std::move(work)));
}

}  // namespace chorus
