#include "chorus/runtime/collective/gloo/gloo_collectives.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <map>

#include "chorus/runtime/collective/gloo/algorithms.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/executor.h"

namespace chorus {
namespace {

using Buffers = std::span<const ReduceBuffer>;

// What a replica keeps from one launch to the next.
struct Station {
  Station(const mesh::Device& device, int replica, const GlooCollectives::Options& options)
      : endpoint(device, replica, options.replica_count, options.notify) {}

  mesh::Endpoint endpoint;
  HostBuffer landing;
  HostBuffer bundle;
};
using Stations = std::map<int, Station>;

uint64_t Mix(uint64_t hash, uint64_t value) { return (hash + value + 1) * 0x9E3779B97F4A7C15U; }

// Runs `body` on copies of `buffers` in pinned memory.
absl::Status Staged(CommandQueue& queue, Buffers buffers,
                    absl::FunctionRef<absl::Status(Buffers)> body) {
  const auto padded = [](DeviceMemory memory) { return (memory.size + 63) / 64 * 64; };
  int64_t size = 0;
  for (const ReduceBuffer& buffer : buffers) size += padded(buffer.input) + padded(buffer.output);
  CHORUS_ASSIGN_OR_RETURN(void* const pinned,
                          queue.executor().Allocate(MemoryKind::kPinnedHost, size));
  absl::Status status;
  std::vector<ReduceBuffer> copies;
  auto* next = static_cast<std::byte*>(pinned);
  for (const ReduceBuffer& buffer : buffers) {
    copies.push_back({buffer.type,
                      {next, buffer.input.size},
                      {next + padded(buffer.input), buffer.output.size}});
    status.Update(queue.CopyToHost(buffer.input, next));
    next += padded(buffer.input) + padded(buffer.output);
  }
  status.Update(queue.Synchronize());
  if (status.ok()) status = body(copies);
  for (size_t i = 0; status.ok() && i < buffers.size(); ++i)
    status = queue.CopyToDevice(copies[i].output.address, buffers[i].output);
  status.Update(queue.Synchronize());
  queue.executor().Free(MemoryKind::kPinnedHost, pinned, size);
  return status;
}

class GlooCommunicator final : public Communicator {
 public:
  GlooCommunicator(Station& station, uint64_t launch, const Cancellation& cancellation)
      : station_(station), launch_(launch), cancellation_(cancellation) {}

  absl::Status AllReduce(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                         Buffers buffers) override {
    return Run(queue, "all-reduce", group, static_cast<uint64_t>(reduction), buffers,
               [&](const mesh::Member& member, Buffers host) {
                 return mesh::AllReduce(member, reduction, host);
               });
  }

  absl::Status ReduceScatter(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                             const ReduceBuffer& buffer) override {
    return Run(queue, "reduce-scatter", group, static_cast<uint64_t>(reduction), {&buffer, 1},
               [&](const mesh::Member& member, Buffers host) {
                 return mesh::ReduceScatter(member, reduction, host[0]);
               });
  }

  absl::Status AllGather(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                         DeviceMemory output) override {
    return Move(queue, "all-gather", group, input, output, mesh::AllGather);
  }

  absl::Status AllToAll(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                        DeviceMemory output) override {
    return Move(queue, "all-to-all", group, input, output, mesh::AllToAll);
  }

  // A replica meets only those that it sends to or receives from.
  absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                       DeviceMemory input, DeviceMemory output) override {
    const int own = station_.endpoint.replica();
    absl::InlinedVector<int, 3> group = {own};
    uint64_t fingerprint = 0;
    for (const auto& [source, target] : pairs) {
      fingerprint = Mix(Mix(fingerprint, source), target);
      const int other = source == own ? target : target == own ? source : own;
      if (std::ranges::count(group, other) == 0) group.push_back(other);
    }
    const ReduceBuffer bytes = {ElementType::kU8, input, output};
    return RunWith(queue, "collective-permute", group, fingerprint, {&bytes, 1},
                   [&](const mesh::Member& member, Buffers host) {
                     mesh::Permute(member, pairs, host[0].input, host[0].output);
                     return absl::OkStatus();
                   });
  }

  int replica() const { return station_.endpoint.replica(); }
  void Leave() {
    if (!cancellation_.cancelled()) station_.endpoint.Leave(launch_);
  }

 private:
  using Body = absl::FunctionRef<absl::Status(const mesh::Member&, Buffers)>;

  absl::Status Move(CommandQueue& queue, const char* name, ReplicaGroup group, DeviceMemory input,
                    DeviceMemory output,
                    void (*move)(const mesh::Member&, DeviceMemory, DeviceMemory)) {
    const ReduceBuffer bytes = {ElementType::kU8, input, output};
    return Run(queue, name, group, 0, {&bytes, 1}, [&](const mesh::Member& member, Buffers host) {
      move(member, host[0].input, host[0].output);
      return absl::OkStatus();
    });
  }

  // For a group that is the same to all of its members.
  absl::Status Run(CommandQueue& queue, const char* name, ReplicaGroup group, uint64_t fingerprint,
                   Buffers buffers, Body body) {
    for (const int member : group) fingerprint = Mix(fingerprint, member);
    return RunWith(queue, name, group, fingerprint, buffers, body);
  }

  absl::Status RunWith(CommandQueue& queue, const char* name, ReplicaGroup group,
                       uint64_t fingerprint, Buffers buffers, Body body) {
    mesh::Endpoint& endpoint = station_.endpoint;
    for (const int member : group) {
      if (member < 0 || member >= endpoint.replica_count()) {
        return InvalidArgument(name, " names replica ", member, ", but there are ",
                               endpoint.replica_count());
      }
    }
    const auto index = static_cast<int>(std::ranges::find(group, replica()) - group.begin());
    if (index == std::ssize(group))
      return InvalidArgument("replica ", replica(), " is in no group of ", name);
    int64_t bytes = 0;
    for (const char letter : std::string_view(name)) fingerprint = Mix(fingerprint, letter);
    for (const ReduceBuffer& buffer : buffers) {
      bytes += buffer.input.size;
      fingerprint = Mix(Mix(fingerprint, buffer.input.size), static_cast<uint64_t>(buffer.type));
    }
    if (bytes == 0) return absl::OkStatus();
    const auto run = [&](Buffers host) {
      return endpoint.Run({launch_, &cancellation_, name, fingerprint, group}, [&] {
        return body({endpoint, group, index, station_.landing, station_.bundle}, host);
      });
    };
    return queue.executor().info().host_addressable ? run(buffers) : Staged(queue, buffers, run);
  }

  Station& station_;
  const uint64_t launch_;
  const Cancellation& cancellation_;
};

class GlooSession final : public CollectiveSession {
 public:
  GlooSession(std::shared_ptr<Stations> stations, uint64_t launch, const Cancellation& cancellation)
      : stations_(std::move(stations)) {
    communicators_.reserve(stations_->size());
    for (auto& [replica, station] : *stations_)
      communicators_.emplace_back(station, launch, cancellation);
  }

  GlooCommunicator& communicator(int replica) override {
    return *std::ranges::lower_bound(communicators_, replica, {}, &GlooCommunicator::replica);
  }
  void Leave(int replica) override { communicator(replica).Leave(); }
  // Only the carrier of the notices sees every replica's waits.
  std::string DescribeWaits() const override { return {}; }

 private:
  const std::shared_ptr<Stations> stations_;
  std::vector<GlooCommunicator> communicators_;
};

class Mesh final : public GlooCollectives {
 public:
  Mesh(const mesh::Device& device, const Options& options) {
    for (const int replica : options.replicas)
      stations_->try_emplace(replica, device, replica, options);
  }

  std::unique_ptr<CollectiveSession> Begin(uint64_t launch,
                                           const Cancellation& cancellation) override {
    return std::make_unique<GlooSession>(stations_, launch, cancellation);
  }

  absl::Status Deliver(PeerNotice notice) override {
    const auto station = stations_->find(notice.to);
    if (station == stations_->end())
      return InvalidArgument("replica ", notice.to, " is not in this process");
    return station->second.endpoint.Deliver(std::move(notice));
  }

 private:
  const std::shared_ptr<Stations> stations_ = std::make_shared<Stations>();
};

}  // namespace

absl::StatusOr<std::shared_ptr<GlooCollectives>> GlooCollectives::Create(const Options& options) {
  CHORUS_ASSIGN_OR_RETURN(const mesh::Device device,
                          mesh::OpenDevice(options.host, options.interface));
  return std::make_shared<Mesh>(device, options);
}

}  // namespace chorus
