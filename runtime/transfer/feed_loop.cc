#include "chorus/runtime/transfer/feed_loop.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <limits>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr int64_t kNone = -1;

// Some of a list of values, and the numbers of their leaves among those of the whole list.
struct Selection {
  std::vector<int> indices;
  std::vector<Shape> shapes;
  std::vector<int64_t> leaves;

  Shape AsItem() const { return shapes.size() == 1 ? shapes[0] : Shape::Tuple(shapes); }
};

// Gives the chosen values in the order of choice, and the others in their own.
absl::StatusOr<std::pair<Selection, Selection>> Partition(const std::vector<Shape>& values,
                                                          const std::vector<int>& chosen,
                                                          const char* noun) {
  std::vector<int64_t> first_leaf = {0};
  for (const Shape& value : values) first_leaf.push_back(first_leaf.back() + value.leaf_count());
  std::vector<bool> taken(values.size());
  const auto take = [&](int index, Selection& selection) {
    taken[index] = true;
    selection.indices.push_back(index);
    selection.shapes.push_back(values[index]);
    for (int64_t leaf = first_leaf[index]; leaf < first_leaf[index + 1]; ++leaf)
      selection.leaves.push_back(leaf);
  };
  std::pair<Selection, Selection> parts;
  for (const int index : chosen) {
    if (index < 0 || index >= std::ssize(values))
      return InvalidArgument("cannot feed ", noun, " ", index, ": the program has ", values.size());
    if (taken[index]) return InvalidArgument(noun, " ", index, " is fed twice");
    take(index, parts.first);
  }
  for (int index = 0; index < std::ssize(values); ++index) {
    if (!taken[index]) take(index, parts.second);
  }
  return parts;
}

class FeedLoop final : public Executable {
 public:
  FeedLoop(std::shared_ptr<const Executable> step, Selection fed, Selection held, Selection emitted,
           const Selection& carried, int64_t max_steps)
      : step_(std::move(step)),
        fed_(std::move(fed)),
        held_(std::move(held)),
        emitted_(std::move(emitted)),
        max_steps_(max_steps),
        needs_(step_->needs()) {
    const ProgramSignature& inner = step_->signature();
    signature_ = {.name = inner.name,
                  .parameters = held_.shapes,
                  .result = Shape::Tuple(carried.shapes),
                  .replica_count = inner.replica_count};
    needs_.brief = false;
    needs_.infeed |= !fed_.shapes.empty();
    needs_.outfeed |= !emitted_.shapes.empty();

    const std::vector<Shape> result_leaves = inner.result.Leaves();
    results_.resize(result_leaves.size());
    for (const Alias& alias : inner.aliases)
      results_[alias.result_leaf].alias = alias.parameter_leaf;
    for (int64_t i = 0; i < std::ssize(carried.leaves); ++i) {
      results_[carried.leaves[i]].carry = held_.leaves[i];
      signature_.aliases.push_back({i, i});
    }
    for (const Shape& leaf : infeed_item_.Leaves()) fed_slots_.push_back(AddSlot(leaf));
    for (size_t i = 0; i < results_.size(); ++i) {
      Result& result = results_[i];
      result.in_place =
          result.alias != kNone &&
          (result.alias == result.carry || std::ranges::count(fed_.leaves, result.alias) > 0);
      if (!result.in_place) result.spare = AddSlot(result_leaves[i]);
    }
    for (const int64_t leaf : fed_.leaves)
      fed_written_.push_back(std::ranges::count(results_, leaf, &Result::alias) > 0);
  }

  const ProgramSignature& signature() const override { return signature_; }
  const ExecutionNeeds& needs() const override { return needs_; }

  absl::Status Run(const ExecutionContext& context) const override {
    const DeviceMemory scratch = context.scratch[0];
    Frame frame = {.current = std::vector<DeviceMemory>(fed_.leaves.size() + held_.leaves.size())};
    for (size_t i = 0; i < held_.leaves.size(); ++i)
      frame.current[held_.leaves[i]] = context.parameters[i];
    for (size_t i = 0; i < fed_slots_.size(); ++i)
      frame.current[fed_.leaves[i]] = fed_slots_[i].In(scratch);
    for (const Result& result : results_) frame.spares.push_back(result.spare.In(scratch));

    for (int64_t steps = 0; steps < max_steps_; ++steps) {
      CHORUS_RETURN_IF_ERROR(context.cancellation->status());
      PlaceResults(*context.feeds, frame);
      const absl::Status fed = Feed(*context.feeds, frame);
      if (absl::IsOutOfRange(fed) && !context.cancellation->cancelled()) break;
      CHORUS_RETURN_IF_ERROR(fed);
      CHORUS_RETURN_IF_ERROR(Step(context, frame));
    }
    for (size_t i = 0; i < context.results.size(); ++i) {
      const DeviceMemory last = frame.current[held_.leaves[i]];
      if (last.address != context.results[i].address)
        CHORUS_RETURN_IF_ERROR(context.queue->Copy(last, context.results[i]));
    }
    return absl::OkStatus();
  }

 private:
  // A part of the scratch memory, after the step's own.
  struct Slot {
    int64_t offset = 0;
    int64_t size = 0;

    DeviceMemory In(DeviceMemory scratch) const { return scratch.Slice(offset, size); }
  };

  // A result leaf of the step. It overwrites its parameter if that is free to go; otherwise it
  // has a spare buffer, and a carried one then trades places with its parameter after each step.
  struct Result {
    int64_t alias = kNone;
    int64_t carry = kNone;
    bool in_place = false;
    Slot spare;
  };

  // One replica's buffers. Nothing is allocated after the first step.
  struct Frame {
    std::span<DeviceMemory> Gather(const std::vector<DeviceMemory>& from,
                                   const std::vector<int64_t>& leaves) {
      item.clear();
      for (const int64_t leaf : leaves) item.push_back(from[leaf]);
      return item;
    }
    void Scatter(std::vector<DeviceMemory>& to, const std::vector<int64_t>& leaves) const {
      for (size_t i = 0; i < leaves.size(); ++i) to[leaves[i]] = item[i];
    }

    std::vector<DeviceMemory> current;  // Where each parameter leaf's value is now.
    std::vector<DeviceMemory> spares;
    std::vector<DeviceMemory> parameters;
    std::vector<DeviceMemory> results;
    std::vector<DeviceMemory> item;
  };

  Slot AddSlot(const Shape& leaf) {
    constexpr int64_t kAlignment = HostBuffer::kAlignment;
    int64_t& total = needs_.scratch_bytes[0];
    const Slot slot = {(total + kAlignment - 1) / kAlignment * kAlignment, leaf.device_bytes()};
    total = slot.offset + slot.size;
    return slot;
  }

  DeviceMemory& HomeOf(size_t result, Frame& frame) const {
    return results_[result].in_place ? frame.current[results_[result].alias] : frame.spares[result];
  }

  // Chooses where the next step writes: in the outfeed's item, if that saves a copy.
  void PlaceResults(FeedPort& feeds, Frame& frame) const {
    frame.parameters = frame.current;
    frame.results.clear();
    for (size_t i = 0; i < results_.size(); ++i) frame.results.push_back(HomeOf(i, frame));
    if (emitted_.shapes.empty()) return;
    feeds.BeginOutfeed(outfeed_item_, frame.Gather(frame.results, emitted_.leaves));
    frame.Scatter(frame.results, emitted_.leaves);
    for (const int64_t i : emitted_.leaves) {
      if (results_[i].in_place) frame.parameters[results_[i].alias] = frame.results[i];
    }
  }

  absl::Status Feed(FeedPort& feeds, Frame& frame) const {
    if (fed_.shapes.empty()) return absl::OkStatus();
    CHORUS_RETURN_IF_ERROR(feeds.BorrowInfeed(
        infeed_item_, frame.Gather(frame.parameters, fed_.leaves), fed_written_));
    frame.Scatter(frame.parameters, fed_.leaves);
    for (const int64_t i : emitted_.leaves) {
      if (results_[i].in_place) frame.results[i] = frame.parameters[results_[i].alias];
    }
    return absl::OkStatus();
  }

  absl::Status Step(ExecutionContext context, Frame& frame) const {
    for (size_t i = 0; i < results_.size(); ++i) {
      if (results_[i].in_place || results_[i].alias == kNone) continue;
      DeviceMemory& parameter = frame.parameters[results_[i].alias];
      CHORUS_RETURN_IF_ERROR(context.queue->Copy(parameter, frame.results[i]));
      parameter = frame.results[i];
    }
    context.parameters = frame.parameters;
    context.results = frame.results;
    CHORUS_RETURN_IF_ERROR(step_->Run(context));
    if (!emitted_.shapes.empty()) {
      CHORUS_RETURN_IF_ERROR(
          context.feeds->EndOutfeed(outfeed_item_, frame.Gather(frame.results, emitted_.leaves)));
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      if (results_[i].carry != kNone) std::swap(HomeOf(i, frame), frame.current[results_[i].carry]);
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const Executable> step_;
  const Selection fed_;
  const Selection held_;
  const Selection emitted_;
  const Shape infeed_item_ = fed_.AsItem();
  const Shape outfeed_item_ = emitted_.AsItem();
  const int64_t max_steps_;
  ProgramSignature signature_;
  ExecutionNeeds needs_;
  std::vector<Slot> fed_slots_;
  absl::InlinedVector<bool, 16> fed_written_;
  std::vector<Result> results_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Executable>> MakeFeedLoop(
    std::shared_ptr<const Executable> step, const std::vector<int>& infeed_parameters,
    const std::vector<int>& outfeed_results, std::optional<int64_t> max_steps) {
  if (max_steps.value_or(0) < 0) return InvalidArgument("max_steps is negative");
  const ProgramSignature& signature = step->signature();
  const std::vector<Shape> results =
      signature.result.is_tuple() ? signature.result.elements() : std::vector{signature.result};
  CHORUS_ASSIGN_OR_RETURN(auto inputs,
                          Partition(signature.parameters, infeed_parameters, "parameter"));
  CHORUS_ASSIGN_OR_RETURN(auto outputs, Partition(results, outfeed_results, "result"));
  auto& [fed, held] = inputs;
  auto& [emitted, carried] = outputs;
  for (size_t i = 0; i < carried.shapes.size(); ++i) {
    const std::string result =
        Cat("result ", carried.indices[i], ", ", carried.shapes[i].ToString(), ",");
    if (i == held.shapes.size()) {
      return InvalidArgument(
          result, " is not sent to the outfeed, and no parameter is left to carry it into");
    }
    if (!carried.shapes[i].Compatible(held.shapes[i])) {
      return InvalidArgument(result, " cannot be carried into parameter ", held.indices[i], ", ",
                             held.shapes[i].ToString());
    }
  }
  return std::make_shared<FeedLoop>(std::move(step), std::move(fed), std::move(held),
                                    std::move(emitted), carried,
                                    max_steps.value_or(std::numeric_limits<int64_t>::max()));
}

}  // namespace chorus
