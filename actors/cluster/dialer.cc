#include "chorus/actors/cluster/dialer.h"

#include <algorithm>

#include "chorus/actors/cluster/protocol.h"
#include "chorus/actors/device/local_devices.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::cluster {

absl::StatusOr<std::shared_ptr<Dialer>> Dialer::Create(const RuntimeOptions& options) {
  auto dialer = std::make_shared<Dialer>();
  std::vector<Line>& lines = dialer->lines_;
  for (const std::string& text : options.workers) {
    CHORUS_ASSIGN_OR_RETURN(Address address, Address::Parse(text));
    if (std::ssize(lines) < options.replicas) lines.push_back({std::move(address)});
  }
  const auto workers = static_cast<int>(lines.size());
  for (int worker = 0; worker < workers; ++worker) {
    Hello hello = {
        .worker = worker,
        .workers = workers,
        .replicas = options.replicas,
        .host = lines[worker].address.host,
        .platform = options.platform,
        .memory = options.memory,
        .limits = {options.memory_limit, options.unified_memory_limit, options.pinned_memory_limit,
                   options.staging_bytes, options.force_staging, options.feed_items,
                   options.feed_bytes, options.host_threads}};
    for (int other = 0; other < workers; ++other) {
      if (lines[other].address.host == hello.host)
        hello.replicas_on_host += ReplicaShare{other, workers}.CountOf(options.replicas);
    }
    lines[worker].hello = Encode(hello);
  }
  CHORUS_ASSIGN_OR_RETURN(dialer->network_, Network::Start(options.tls));
  return dialer;
}

absl::StatusOr<std::vector<Network::Accepted>> Dialer::DialAll() {
  std::vector<absl::StatusOr<Network::Accepted>> outcomes(lines_.size());
  std::atomic<size_t> finished = 0;
  for (size_t worker = 0; worker < lines_.size(); ++worker) {
    const absl::Status started = lines_[worker].thread->Submit([&, worker] {
      outcomes[worker] = network_->Connect(lines_[worker].address, lines_[worker].hello, stop_);
      ++finished;
      Wake(this);
    });
    if (started.ok()) continue;
    outcomes[worker] = started;
    ++finished;
  }
  WaitUntil(this, [&] { return finished == lines_.size(); });
  std::vector<Network::Accepted> accepted;
  for (int worker = 0; worker < std::ssize(lines_); ++worker) {
    CHORUS_RETURN_IF_ERROR(WithContext(outcomes[worker].status(), "worker ", AddressOf(worker)));
    accepted.push_back(*outcomes[worker]);
  }
  return accepted;
}

void Dialer::Redial(int worker, std::function<void(Link)> joined) {
  const Line& line = lines_[worker];
  line.thread
      ->Submit([this, &line, joined = std::move(joined)] {
        while (!WaitUntil(this, [&] { return stop_.load(); }, absl::Milliseconds(200))) {
          const absl::StatusOr<Network::Accepted> accepted =
              network_->Connect(line.address, line.hello, stop_);
          if (accepted.ok()) return joined(accepted->link);
        }
      })
      .IgnoreError();
}

void Dialer::Stop() {
  stop_ = true;
  Wake(this);
  for (const Line& line : lines_) line.thread->Stop();
  network_.reset();
}

}  // namespace chorus::cluster
