#include "chorus/runtime/plan/pack.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <system_error>
#include <thread>
#include <tuple>

#include "chorus/runtime/plan/internal.h"
#include "chorus/runtime/plan/occupancy.h"
#include "chorus/runtime/plan/skyline_search.h"

namespace chorus::plan {
namespace {

using Clock = std::chrono::steady_clock;
using Fit = Occupancy::Fit;

// 1, 1, 2, 1, 1, 2, 4, ...: lengths of restarts that are within a logarithm of the best fixed one.
int64_t Luby(uint64_t turn) {
  while (!std::has_single_bit(turn + 1)) turn -= std::bit_floor(turn) - 1;
  return static_cast<int64_t>((turn + 1) / 2);
}

void Lower(std::atomic<int64_t>& shared, int64_t value) {
  for (int64_t seen = shared; value < seen && !shared.compare_exchange_weak(seen, value);) {
  }
}

// What the packers of one problem share.
struct Problem {
  Sections sections;
  /// Divides every size and offset, and so every height.
  int64_t unit = 0;
  int64_t work = 0;
  std::optional<Clock::time_point> deadline;
  std::atomic<int64_t> height = INT64_MAX;
  /// No packing is lower.
  std::atomic<int64_t> proven = 0;
};

// One thread's attempts, and the best that they gave.
class Packer {
 public:
  Packer(Problem& problem, uint64_t seed)
      : problem_(problem),
        blocks_(problem.sections.blocks),
        occupancy_(blocks_, problem.sections.count),
        order_(blocks_.size()),
        offsets_(blocks_.size()),
        random_(seed) {}

  int64_t height() const { return height_; }
  const std::vector<int64_t>& offsets() const { return best_; }

  // Best fit, largest first. That weighs every gap, so where there are a vast number it goes on
  // with the lowest gap, and at worst by stacking.
  void Start() {
    SortBy([&](int i) { return Size(i); });
    const int64_t usual = 10'000'000 + 1'000 * std::ssize(blocks_);
    for (const int i : order_) {
      const int64_t work = occupancy_.work();
      Put(i, work < usual ? Fit::kTightest : work < 20 * usual ? Fit::kLowest : Fit::kOnTop);
    }
    Keep();
  }

  void Improve() {
    if (!Finished()) Settle();
    if (!Finished()) {
      SortBy([&](int i) { return Width(i); });
      if (PlaceInOrder()) Settle();
    }
    Search();
  }

  void Search() {
    const bool small = blocks_.size() <= SkylineSearch::kMaxBlocks;
    while (!Finished()) {
      if (small && (!exact_ || exact_->work() < 8 * (work_ + occupancy_.work()))) {
        SearchAll();
      } else {
        SearchCore();
      }
    }
  }

 private:
  double Size(int i) const { return static_cast<double>(blocks_[i].size); }
  double Width(int i) const { return static_cast<double>(blocks_[i].upper - blocks_[i].lower); }
  double Uniform() { return static_cast<double>(random_() >> 11) * 0x1p-53; }
  bool PastDeadline() const { return Clock::now() >= *problem_.deadline; }

  // In a timed search, work only sets how often the clock is read.
  int64_t WorkLeft() const {
    if (problem_.deadline) return PastDeadline() ? 0 : 50'000'000;
    return problem_.work - work_ - occupancy_.work() - (exact_ ? exact_->work() : 0);
  }
  bool Finished() const { return problem_.height <= problem_.proven || WorkLeft() <= 0; }

  // Highest key first; then the largest, the longest-lived and the first given.
  template <class Key>
  void SortBy(Key key) {
    std::vector<double> keys(blocks_.size());
    for (int i = 0; i < std::ssize(keys); ++i) keys[i] = key(i);
    Sort(keys);
  }
  void Sort(const std::vector<double>& keys) {
    std::vector<std::tuple<double, int64_t, int, int>> rows;
    rows.reserve(keys.size());
    for (int i = 0; i < std::ssize(keys); ++i)
      rows.emplace_back(-keys[i], -blocks_[i].size, blocks_[i].lower - blocks_[i].upper, i);
    std::ranges::sort(rows);
    for (size_t rank = 0; rank < rows.size(); ++rank) order_[rank] = std::get<3>(rows[rank]);
    work_ += 100 * std::ssize(order_);
  }

  void Put(int i, Fit fit) {
    offsets_[i] = occupancy_.Find(blocks_[i], fit);
    occupancy_.Take(blocks_[i], offsets_[i]);
  }

  // False if the budget ran out first.
  bool PlaceInOrder() {
    occupancy_.Clear();
    for (size_t rank = 0; rank < order_.size(); ++rank) {
      if (rank % 256 == 0 && Finished()) return false;
      Put(order_[rank], Fit::kLowest);
    }
    Keep();
    return true;
  }

  void Keep() {
    latest_height_ = 0;
    for (size_t i = 0; i < blocks_.size(); ++i) {
      latest_height_ = std::max(latest_height_, offsets_[i] + blocks_[i].size);
    }
    if (latest_height_ >= height_) return;
    best_ = offsets_;
    height_ = latest_height_;
    Lower(problem_.height, height_);
  }

  // Turns the latest packing upside down and lets each block fall into the lowest gap, which
  // only padding can make higher, until that has twice failed to lower it.
  void Settle() {
    int64_t lowest = latest_height_;
    for (int failures = 0; failures < 2;) {
      SortBy([&](int i) { return static_cast<double>(offsets_[i] + blocks_[i].size); });
      if (!PlaceInOrder()) return;
      failures = latest_height_ < lowest ? 0 : failures + 1;
      lowest = std::min(lowest, latest_height_);
    }
  }

  // Aims in turn at the bound, and at heights between it and the best so far.
  void SearchAll() {
    if (!exact_) exact_.emplace(problem_.sections, random_());
    const int64_t floor = problem_.proven, best = problem_.height;
    const int64_t units = std::max<int64_t>((best - floor) / problem_.unit, 1);
    const uint64_t turn = turns_++;
    const int64_t gain = turn % 2 == 0 ? units : std::max<int64_t>(units >> (1 + turn / 2 % 4), 1);
    const int64_t capacity = best - gain * problem_.unit;
    const int64_t count = std::ssize(blocks_);
    const int64_t work = Luby(turn / 8 + 1) * (8 * count * count + 10'000);
    if (exact_->Fit(capacity, std::min(work, WorkLeft()), offsets_)) {
      Keep();
      Settle();
    } else if (exact_->exhausted()) {
      problem_.proven = std::max(floor, capacity + problem_.unit);
    }
  }

  // Packs the blocks that matter most by search, and fits the others around them.
  void SearchCore() {
    constexpr size_t kSizes[] = {250, 1000, SkylineSearch::kMaxBlocks};
    const size_t count = std::min(kSizes[cores_ / 2 % 3], (blocks_.size() + 1) / 2);
    const bool by_size = cores_++ % 2 == 0;
    SortBy([&](int i) { return Size(i) * (by_size ? 1 : std::sqrt(Width(i))); });
    std::vector<Block> core;
    for (size_t rank = 0; rank < count; ++rank) core.push_back(blocks_[order_[rank]]);
    const Sections sections = Sections::Of(core);
    const int64_t least = std::ranges::max(sections.Loads());
    const auto room = static_cast<double>(problem_.height - least);
    const int64_t capacity = least + static_cast<int64_t>(room * Uniform() / 2);

    SkylineSearch search(sections, random_());
    std::vector<int64_t> offsets;
    const auto work = static_cast<int64_t>(10 * count * count + 10'000);
    const bool fits = search.Fit(capacity, std::min(work, WorkLeft()), offsets);
    work_ += search.work();
    if (!fits) return;
    // The core goes first, from the bottom up; the others tie, and so go by size.
    std::vector<double> keys(blocks_.size());
    for (size_t rank = 0; rank < count; ++rank) {
      keys[order_[rank]] = static_cast<double>(capacity - offsets[rank]);
    }
    Sort(keys);
    if (PlaceInOrder()) Settle();
  }

  Problem& problem_;
  const std::vector<Block>& blocks_;
  Occupancy occupancy_;
  std::optional<SkylineSearch> exact_;
  std::vector<int> order_;
  std::vector<int64_t> offsets_, best_;
  int64_t latest_height_ = 0, height_ = INT64_MAX;
  std::mt19937_64 random_;
  int64_t work_ = 0;
  uint64_t turns_ = 0, cores_ = 0;
};

}  // namespace

Packing Pack(std::span<const Block> blocks, const PackBudget& budget) {
  Problem problem;
  problem.work = WorkFor(budget, blocks.size());
  if (budget.seconds > 0) {
    constexpr double kForever = 1e9;
    const std::chrono::duration<double> seconds(std::min(budget.seconds, kForever));
    problem.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(seconds);
  }
  Packing packing{.offsets = std::vector<int64_t>(blocks.size())};
  std::vector<Block> solid;
  std::vector<size_t> places;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].size == 0 || blocks[i].lower >= blocks[i].upper) {
      packing.height = std::max(packing.height, blocks[i].size);
      continue;
    }
    solid.push_back(blocks[i]);
    places.push_back(i);
    problem.unit = std::gcd(problem.unit, blocks[i].size);
    if (blocks[i].alignment > 1) problem.unit = std::gcd(problem.unit, blocks[i].alignment);
  }
  if (solid.empty()) return packing;
  problem.sections = Sections::Of(solid);
  problem.proven = packing.lower_bound = std::ranges::max(problem.sections.Loads());

  std::deque<Packer> packers;
  packers.emplace_back(problem, 0).Start();
  {
    std::vector<std::jthread> threads;
    const bool parallel = problem.deadline && problem.height > problem.proven;
    const auto search = [](Packer* packer) {
      try {
        packer->Search();
      } catch (const std::bad_alloc&) {  // The best packing that it had found still stands.
      }
    };
    try {
      for (int seed = 1; parallel && seed < budget.threads; ++seed)
        threads.emplace_back(search, &packers.emplace_back(problem, seed));
    } catch (const std::system_error&) {  // The threads that did start do all the searching.
    }
    packers.front().Improve();
  }
  const Packer& best = *std::ranges::min_element(packers, {}, &Packer::height);
  for (size_t i = 0; i < places.size(); ++i) packing.offsets[places[i]] = best.offsets()[i];
  packing.height = std::max(packing.height, best.height());
  return packing;
}

}  // namespace chorus::plan
