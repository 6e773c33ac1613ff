#include "chorus/runtime/plan/occupancy.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "chorus/runtime/plan/internal.h"

namespace chorus::plan {

Sections Sections::Of(std::span<const Block> blocks) {
  struct Event {
    int64_t time;
    bool starts;
    int block;
  };
  std::vector<Event> events;
  events.reserve(2 * blocks.size());
  for (int i = 0; i < std::ssize(blocks); ++i) {
    events.push_back({blocks[i].lower, true, i});
    events.push_back({blocks[i].upper, false, i});
  }
  std::ranges::sort(events, {}, [](const Event& e) { return std::pair(e.time, e.starts); });
  // A section ends where a block ends after another has started.
  Sections sections{{blocks.begin(), blocks.end()}};
  bool open = false;
  for (const Event& event : events) {
    if (open && !event.starts) ++sections.count;
    open = event.starts;
    Block& block = sections.blocks[event.block];
    (event.starts ? block.lower : block.upper) = sections.count;
  }
  return sections;
}

std::vector<int64_t> Sections::Loads() const {
  std::vector<int64_t> loads(count + 1);
  for (const Block& block : blocks) {
    loads[block.lower] += block.size;
    loads[block.upper] -= block.size;
  }
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  loads.pop_back();
  return loads;
}

// Visits the highest nodes that lie within the block's life, and their ancestors.
template <class Whole, class Partial>
void Occupancy::ForEachNode(const Block& block, Whole whole, Partial partial) {
  const int64_t first = block.lower + leaves_, end = block.upper + leaves_;
  for (int64_t left = first, right = end; left < right; left /= 2, right /= 2) {
    if (left % 2 == 1) whole(left++);
    if (right % 2 == 1) whole(--right);
  }
  for (int level = 1; (first >> level) > 0; ++level) {
    const int64_t left = first >> level, right = (end - 1) >> level;
    const bool cuts_left = left << level != first, cuts_right = (right + 1) << level != end;
    if (cuts_left) partial(left);
    if (cuts_right && !(cuts_left && left == right)) partial(right);
  }
}

Occupancy::Occupancy(std::span<const Block> blocks, int times)
    : leaves_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(times)))),
      nodes_(2 * leaves_),
      asked_(nodes_.size()),
      taken_(nodes_.size()),
      node_work_(std::clamp(leaves_ / 1024, 5, 60)) {
  for (const Block& block : blocks) {
    ForEachNode(block, [&](int64_t node) { asked_[node] = true; }, [](int64_t) {});
  }
}

void Occupancy::Clear() {
  for (Node& node : nodes_) {
    node.always.clear();
    node.ever.clear();
  }
  work_ += 3 * std::ssize(nodes_);
}

int64_t Occupancy::Find(const Block& block, Fit fit, int64_t from) {
  cursors_.clear();
  const auto watch = [&](const std::vector<Range>& ranges) {
    work_ += node_work_;
    const Range *at = ranges.data(), *end = at + ranges.size();
    if (from > 0) at = std::ranges::upper_bound(at, end, from, {}, &Range::end);
    if (at != end) cursors_.push_back({at, end});
  };
  ForEachNode(
      block, [&](int64_t node) { watch(nodes_[node].ever); },
      [&](int64_t node) {
        if (taken_[node]) watch(nodes_[node].always);
      });

  int64_t offset = RoundUp(from, block.alignment), best = -1, best_gap = INT64_MAX;
  if (fit == Fit::kOnTop) {
    for (const Cursor& cursor : cursors_) offset = std::max(offset, (cursor.end - 1)->end);
    return RoundUp(offset, block.alignment);
  }
  while (true) {
    // Each list in turn pushes the offset past what is in the way, until none does.
    const int64_t before = offset;
    int64_t ceiling = INT64_MAX;
    for (size_t i = 0; i < cursors_.size();) {
      auto& [at, end] = cursors_[i];
      const Range* const first = at;
      for (; at != end && at->start < offset + block.size; ++at)
        offset = RoundUp(std::max(offset, at->end), block.alignment);
      work_ += 3 + (at - first);
      if (at == end) {
        cursors_[i] = cursors_.back();
        cursors_.pop_back();
      } else {
        ceiling = std::min(ceiling, at->start);
        ++i;
      }
    }
    if (offset != before) continue;
    if (ceiling == INT64_MAX) return best >= 0 ? best : offset;
    if (fit == Fit::kLowest || ceiling - offset == block.size) return offset;
    if (ceiling - offset < best_gap) {
      best_gap = ceiling - offset;
      best = offset;
    }
    offset = ceiling;
  }
}

void Occupancy::Add(std::vector<Range>& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.start, {}, &Range::end);
  work_ += 20 + node_work_;
  if (first == ranges.end() || first->start > range.end) {
    work_ += (ranges.end() - first) / 4;
    ranges.insert(first, range);
    return;
  }
  auto end = first + 1;
  while (end != ranges.end() && end->start <= range.end) ++end;
  *first = {std::min(first->start, range.start), std::max((end - 1)->end, range.end)};
  ranges.erase(first + 1, end);
}

void Occupancy::Take(const Block& block, int64_t offset) {
  const Range range = {offset, offset + block.size};
  const auto partial = [&](int64_t node) {
    if (asked_[node]) Add(nodes_[node].ever, range);
  };
  const auto whole = [&](int64_t node) {
    partial(node);
    if (node >= leaves_) return;
    taken_[node] = true;
    Add(nodes_[node].always, range);
  };
  ForEachNode(block, whole, partial);
}

}  // namespace chorus::plan
