#include "chorus/runtime/plan/lodging.h"

#include <algorithm>
#include <numeric>

#include "chorus/runtime/plan/internal.h"
#include "chorus/runtime/plan/occupancy.h"

namespace chorus::plan {
namespace {

// All hosts laid end to end in one address space, smallest first, with a wall after each. The
// lowest gap is then in the smallest host that has room.
class Inn {
 public:
  Inn(const Buffers& buffers, MemoryKind color, int64_t alignment)
      : steps_(static_cast<int>(buffers.steps.size())) {
    std::vector<int> candidates;
    for (int id = 0; id < std::ssize(buffers.buffers); ++id) {
      const Buffer& buffer = buffers.buffers[id];
      if (buffer.color != color || buffer.read_only) continue;
      const bool temporary = buffer.allocation < 0;
      if (temporary) {
        guests_.push_back(id);
        hulls_.push_back(HullOf(buffer, alignment));
        sizes_.push_back(buffer.size);
      }
      if (!temporary || buffer.spans.size() > 1) candidates.push_back(id);
    }
    std::ranges::stable_sort(candidates, {}, [&](int id) { return buffers.buffers[id].size; });
    for (const int id : candidates) AddHost(id, buffers.buffers[id], alignment);
  }

  // Guests come in order of weight, which starts as their size and grows in each round for those
  // that are live at the peak of what remains.
  int64_t Fill(const PackBudget& budget, std::vector<Lodging>& lodgings) {
    if (guests_.empty()) return 0;
    if (hosts_.empty()) return std::ranges::max(Sections{hulls_, steps_}.Loads());
    const int64_t work = WorkFor(budget, guests_.size()) / 4;
    constexpr int kRounds = 32;
    const int64_t first_round_work = work + 1'000'000 + 1'000 * std::ssize(guests_);
    Occupancy occupancy(hulls_, steps_);
    std::vector<double> weights(sizes_.begin(), sizes_.end());
    std::vector<int> order(guests_.size());
    std::iota(order.begin(), order.end(), 0);
    int64_t least = INT64_MAX;
    for (int round = 0; round < kRounds && least > 0; ++round) {
      if (round > 0 && occupancy.work() + occupancy.work() / round > work) break;
      std::ranges::stable_sort(order, std::greater(), [&](int i) { return weights[i]; });
      Sections remaining{.count = steps_};
      const std::vector<Lodging> rooms = Admit(order, first_round_work, occupancy, remaining);
      const std::vector<int64_t> loads = remaining.Loads();
      const auto peak = std::ranges::max_element(loads);
      for (size_t i = 0; i < guests_.size(); ++i) {
        if (*peak < least) lodgings[guests_[i]] = rooms[i];
        const int64_t step = peak - loads.begin();
        if (hulls_[i].lower <= step && step < hulls_[i].upper) weights[i] *= 2;
      }
      least = std::min(least, *peak);
    }
    return least;
  }

 private:
  void AddHost(int id, const Buffer& buffer, int64_t alignment) {
    const size_t known = taken_.size();
    const bool temporary = buffer.allocation < 0;
    bool has_room = false;
    int idle_from = 0;
    for (const auto& [start, span] : buffer.spans) {
      auto [lower, upper] = StepsOf(start, span.end);
      if (temporary && start == buffer.spans.begin()->first) lower = 0;
      if (temporary && start == buffer.spans.rbegin()->first) upper = steps_;
      has_room = has_room || lower > idle_from;
      idle_from = upper;
      taken_.push_back({{lower, upper, buffer.size}, end_});
    }
    if (!has_room) return taken_.resize(known);
    hosts_.push_back(id);
    starts_.push_back(end_);
    const int64_t wall = end_ + buffer.size;
    end_ = RoundUp(wall + 1, alignment);
    taken_.push_back({{0, steps_, end_ - wall}, wall});
    host_sizes_.push_back(buffer.size);
  }

  std::vector<Lodging> Admit(const std::vector<int>& order, int64_t work, Occupancy& occupancy,
                             Sections& remaining) const {
    occupancy.Clear();
    for (const auto& [block, offset] : taken_) occupancy.Take(block, offset);
    std::vector<Lodging> rooms(guests_.size());
    for (const int i : order) {
      const Block exact = {hulls_[i].lower, hulls_[i].upper, sizes_[i]};
      const size_t first = std::ranges::lower_bound(host_sizes_, exact.size) - host_sizes_.begin();
      const bool may_fit = first < hosts_.size() && occupancy.work() < work;
      const int64_t offset =
          may_fit ? occupancy.Find(exact, Occupancy::Fit::kLowest, starts_[first]) : end_;
      if (offset >= end_) {
        remaining.blocks.push_back(hulls_[i]);
        continue;
      }
      occupancy.Take(hulls_[i], offset);
      const size_t host = std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
      rooms[i] = {hosts_[host], offset - starts_[host]};
    }
    return rooms;
  }

  int steps_;
  std::vector<int> guests_;
  std::vector<Block> hulls_;
  std::vector<int64_t> sizes_;
  std::vector<int> hosts_;
  std::vector<int64_t> host_sizes_, starts_;
  std::vector<std::pair<Block, int64_t>> taken_;
  int64_t end_ = 0;
};

}  // namespace

Block HullOf(const Buffer& buffer, int64_t alignment) {
  const auto [lower, upper] =
      StepsOf(buffer.spans.begin()->first, buffer.spans.rbegin()->second.end);
  return {lower, upper, RoundUp(buffer.size, alignment)};
}

int64_t Lodge(const Buffers& buffers, MemoryKind color, const Options& options,
              std::vector<Lodging>& lodgings) {
  return Inn(buffers, color, options.alignment[static_cast<int>(color)])
      .Fill(options.budget, lodgings);
}

}  // namespace chorus::plan
