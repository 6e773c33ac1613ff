#include "chorus/runtime/collective/gloo/algorithms.h"

#include <gloo/allgatherv.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>

#include <algorithm>

#include "chorus/runtime/collective/combine.h"
#include "chorus/runtime/core/host_buffer.h"

namespace chorus::mesh {
namespace {

// An all-reduce costs as much as copying some megabytes, so buffers travel together up to this.
constexpr int64_t kBundleBytes = 4 << 20;

void Copy(DeviceMemory from, void* to) {
  std::copy_n(static_cast<std::byte*>(from.address), from.size, static_cast<std::byte*>(to));
}

struct Algorithms {
  // `whole` has each member's part, and this one's is filled in.
  void AllGather(DeviceMemory whole) const {
    gloo::AllgathervOptions options(context);
    options.setOutput(static_cast<char*>(whole.address),
                      std::vector<size_t>(context->size, whole.size / context->size));
    options.setTag(tag);
    gloo::allgatherv(options);
  }

  void AllToAll(DeviceMemory input, void* output) const {
    gloo::AlltoallOptions options(context);
    options.setInput(static_cast<char*>(input.address), input.size);
    options.setOutput(static_cast<char*>(output), input.size);
    options.setTag(tag);
    gloo::alltoall(options);
  }

  void Ring(const ReduceBuffer& buffer) const {
    gloo::AllreduceOptions options(context);
    const auto set = [&]<class Word>(Word /*width*/) {
      const size_t count = buffer.input.size / sizeof(Word);
      if (buffer.input.address != buffer.output.address)
        options.setInput(static_cast<Word*>(buffer.input.address), count);
      options.setOutput(static_cast<Word*>(buffer.output.address), count);
    };
    const int64_t width = HostByteWidth(buffer.type);
    width == 8 ? set(0L) : width == 4 ? set(0) : width == 2 ? set(short()) : set(char());
    options.setReduceFunction(FindCombiner(buffer.type, reduction).value());
    options.setMaxSegmentSize(2 << 20);
    options.setTag(tag);
    gloo::allreduce(options);
  }

  // Reduces `count` arrays, each `stride` after the one before, in order.
  void Fold(std::byte* first, int count, int64_t stride, const ReduceBuffer& into) const {
    const auto [output, size] = into.output;
    if (count == 1) Copy({first, size}, output);
    for (int i = 1; i < count; ++i) {
      FindCombiner(into.type, reduction)
          .value()(output, i == 1 ? first : output, first + i * stride,
                   size / HostByteWidth(into.type));
    }
  }

  // A small bundle is gathered whole, which between two members sends no more bytes either.
  // Otherwise each member reduces a part of it, and they gather those.
  void ReduceBundle(std::span<const ReduceBuffer> bundle, int64_t size) const {
    const int members = context->size;
    const bool whole = size * (members - 2) <= 64 << 10;
    const int64_t part = whole ? size : (size / members / 8 + 1) * 8;
    const HostBuffer scratch = HostBuffer::Allocate(part * members).value();
    const DeviceMemory all = {scratch.data(), scratch.size()};
    const DeviceMemory own = all.Slice(context->rank * part, part);
    auto* next = static_cast<std::byte*>(whole ? own.address : all.address);
    for (const ReduceBuffer& buffer : bundle)
      Copy(buffer.input, std::exchange(next, next + buffer.input.size));
    if (!whole) {
      std::fill(next, scratch.data() + all.size, std::byte());
      ReduceScatter({bundle[0].type, all, own});
    }
    AllGather(all);
    next = scratch.data();
    for (const ReduceBuffer& buffer : bundle)
      Fold(std::exchange(next, next + buffer.input.size), whole ? members : 1, size, buffer);
  }

  // Results have the same bits as in one process, so the ring, which adds in another order, serves
  // only two members.
  void AllReduce(std::span<const ReduceBuffer> buffers) const {
    std::vector<ReduceBuffer> bundle;
    int64_t size = 0;
    for (const auto& [type, input, output] : buffers) {
      const bool ring = context->size == 2 && input.size > kBundleBytes;
      if (ring) Ring({type, input, output});
      for (int64_t at = 0, more = 0; !ring && at < input.size; at += more, size += more) {
        more = std::min(input.size - at, kBundleBytes);
        if (size > 0 && (size + more > kBundleBytes || type != bundle[0].type))
          ReduceBundle(std::exchange(bundle, {}), std::exchange(size, 0));
        bundle.push_back({type, input.Slice(at, more), output.Slice(at, more)});
      }
    }
    if (size > 0) ReduceBundle(bundle, size);
  }

  // Gloo's own needs buffers that are bound to its connections, and this sends no more.
  void ReduceScatter(const ReduceBuffer& buffer) const {
    const HostBuffer parts = HostBuffer::Allocate(buffer.input.size).value();
    AllToAll(buffer.input, parts.data());
    Fold(parts.data(), context->size, buffer.output.size, buffer);
  }

  void Permute(std::span<const std::pair<int, int>> pairs, const ReduceBuffer& buffer) const {
    const auto input = context->createUnboundBuffer(buffer.input.address, buffer.input.size);
    const auto output = context->createUnboundBuffer(buffer.output.address, buffer.output.size);
    const int own = context->rank;
    for (const auto& [source, target] : pairs) {
      if (source == own && target == own) Copy(buffer.input, buffer.output.address);
      if (source == own && target != own) input->send(target, tag);
      if (source != own && target == own) output->recv(source, tag);
    }
    for (const auto& [source, target] : pairs) {
      if (source == own && target != own) input->waitSend();
      if (source != own && target == own) output->waitRecv();
    }
  }

  const std::shared_ptr<gloo::Context>& context;
  const uint32_t tag;
  const Reduction reduction;
};

}  // namespace

void RunCollective(const std::shared_ptr<gloo::Context>& context, const CollectiveCall& call,
                   std::span<const ReduceBuffer> buffers) {
  // Members that have reached different collectives then wait, and never take each other's data.
  const Algorithms gloo = {context, static_cast<uint32_t>(call.Fingerprint() >> 32),
                           call.reduction};
  const auto& [type, input, output] = buffers[0];
  switch (call.kind) {
    case CollectiveCall::kAllReduce:
      return gloo.AllReduce(buffers);
    case CollectiveCall::kReduceScatter:
      return gloo.ReduceScatter(buffers[0]);
    case CollectiveCall::kAllGather:
      Copy(input, output.Slice(context->rank * input.size, input.size).address);
      return gloo.AllGather(output);
    case CollectiveCall::kAllToAll:
      return gloo.AllToAll(input, output.address);
    case CollectiveCall::kPermute:
      return gloo.Permute(call.pairs, buffers[0]);
  }
}

}  // namespace chorus::mesh
