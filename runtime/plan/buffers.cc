#include "chorus/runtime/plan/buffers.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "chorus/runtime/plan/timeline.h"

namespace chorus::plan {
namespace {

using hlo::Instruction;
using Spans = std::pmr::map<int, Buffer::Span>;

// Sharing is not tried where it would take more questions than this for one step.
constexpr int64_t kMaxPairs = 1 << 12;

void Insert(Spans& spans, int start, Buffer::Span span) {
  auto at = spans.upper_bound(start);
  if (at != spans.begin() && std::prev(at)->second.end >= start) {
    --at;
  } else {
    at = spans.emplace_hint(at, start, span);
  }
  int& end = at->second.end = std::max(at->second.end, span.end);
  for (auto next = std::next(at); next != spans.end() && next->first <= end;) {
    end = std::max(end, next->second.end);
    next = spans.erase(next);
  }
}

// Whether the spans do not overlap, and `may_touch` each step at which one ends as another starts.
bool Apart(const Spans& a, const Spans& b, absl::FunctionRef<bool(int)> may_touch) {
  if (a.size() > b.size()) return Apart(b, a, may_touch);
  return std::ranges::all_of(a, [&](const auto& each) {
    const int start = each.first, end = each.second.end;
    const auto after = b.lower_bound(end);
    const int reached = after == b.begin() ? -1 : std::prev(after)->second.end;
    return (reached < start || (reached == start && may_touch(start / 2))) &&
           (after == b.end() || after->first > end || may_touch(end / 2));
  });
}

// A union-find over lives. The representative of each set holds its buffer.
class BufferFinder {
 public:
  BufferFinder(const Timeline& timeline, const Options& options)
      : timeline_(timeline), options_(options), parent_(timeline.lives().size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
    buffers_.reserve(parent_.size());
    for (const Timeline::Life& life : timeline.lives()) {
      buffers_.push_back({
          .size = life.size,
          .color = life.color,
          .spans = Spans({{life.start, {life.end, life.origin, life.leaf}}}, arena_.get()),
      });
    }
    for (const auto& [a, b] : timeline.links()) Merge(a, b);
    for (int color = 0; color < kMemoryKinds; ++color) {
      allocations_.push_back({.color = static_cast<MemoryKind>(color), .index = color});
    }
  }

  void PinEntry(const Contract& contract) {
    const Timeline::Scope& entry = timeline_.scopes().front();
    const std::vector<int>& parameters = entry.flow.parameter_values();
    std::vector<bool> donated(parameters.size());
    for (int64_t leaf = 0; leaf < std::ssize(contract); ++leaf) {
      const int life = entry.LifeOf(entry.flow.root_values()[leaf]);
      const int64_t parameter = std::max<int64_t>(contract[leaf], -1);
      if (parameter >= 0) donated[parameter] = true;
      if (life == kNoValue) continue;
      if (parameter >= 0 && parameters[parameter] != kNoValue) {
        Merge(life, entry.LifeOf(parameters[parameter]));
      }
      Pin(life, {.kind = AllocationKind::kResult, .index = leaf, .donated_parameter = parameter});
    }
    for (int64_t leaf = 0; leaf < std::ssize(parameters); ++leaf) {
      if (donated[leaf] || parameters[leaf] == kNoValue) continue;
      Pin(entry.LifeOf(parameters[leaf]), {.kind = AllocationKind::kParameter, .index = leaf});
    }
  }

  void PinConstants() {
    for (int id = 0; id < std::ssize(parent_); ++id) {
      const Timeline::Life& life = timeline_.lives()[id];
      if (!life.is_constant) continue;
      Pin(id, {.kind = AllocationKind::kConstant, .index = life.leaf, .constant = life.origin});
    }
  }

  // Goes backwards, so that chains grow from results, whose memory costs nothing.
  void ShareWithOperands() {
    scope_of_.resize(
        timeline_.scopes().front().flow.computation().parent()->computation_id_limit());
    for (const Timeline::Scope& scope : timeline_.scopes()) {
      scope_of_[scope.flow.computation().id()] = &scope;
    }
    for (const Instruction* step : std::views::reverse(timeline_.steps())) {
      if (step != nullptr && !IsControlFlow(step->opcode())) ShareWithOperands(*step);
    }
  }

  Buffers Take() {
    Buffers result{
        .arena = arena_, .steps = timeline_.steps(), .allocations = std::move(allocations_)};
    std::vector<int> number(parent_.size());
    for (int id = 0; id < std::ssize(parent_); ++id) {
      if (Find(id) != id) continue;
      number[id] = static_cast<int>(result.buffers.size());
      result.buffers.push_back(std::move(buffers_[id]));
    }
    buffers_.clear();
    const auto leaf = [&](const Instruction* it, int life) {
      if (life == kNoValue) return Buffers::Leaf{it};
      return Buffers::Leaf{it, number[Find(life)], timeline_.lives()[life].size};
    };
    for (const Timeline::Scope& scope : timeline_.scopes()) {
      for (const Instruction* it : scope.flow.order()) {
        for (const int id : scope.flow.ValuesOf(*it))
          result.leaves.push_back(leaf(it, scope.LifeOf(id)));
      }
    }
    for (int id = 0; id < std::ssize(parent_); ++id) {
      const Timeline::Life& life = timeline_.lives()[id];
      if (life.leaf < 0) result.scratch.push_back(leaf(life.origin, id));
    }
    return result;
  }

 private:
  int Find(int id) {
    while (parent_[id] != id) id = parent_[id] = parent_[parent_[id]];
    return id;
  }

  void Merge(int a, int b) {
    a = Find(a);
    b = Find(b);
    if (a == b) return;
    if (buffers_[a].spans.size() < buffers_[b].spans.size()) std::swap(a, b);
    Buffer& into = buffers_[a];
    const Buffer from = std::move(buffers_[b]);
    parent_[b] = a;
    into.size = std::max(into.size, from.size);
    into.color = std::max(into.color, from.color);
    into.allocation = std::max(into.allocation, from.allocation);
    for (const auto& [start, span] : from.spans) Insert(into.spans, start, span);
  }

  void Pin(int life, Allocation allocation) {
    Buffer& buffer = buffers_[Find(life)];
    buffer.allocation = static_cast<int>(allocations_.size());
    buffer.read_only = allocation.kind != AllocationKind::kResult;
    allocation.color = buffer.color;
    allocation.size = buffer.size;
    allocations_.push_back(allocation);
  }

  struct Read {
    int life;
    int64_t operand, leaf;
  };

  using Reads = absl::InlinedVector<Read, 8>;

  Reads ReadsOf(const Instruction& step) const {
    const Timeline::Scope& scope = *scope_of_[step.parent()->id()];
    Reads reads;
    for (int64_t operand = 0; operand < step.operand_count(); ++operand) {
      const std::span<const int> values = scope.flow.ValuesOf(*step.operand(operand));
      for (int64_t leaf = 0; leaf < std::ssize(values); ++leaf) {
        if (values[leaf] != kNoValue) reads.push_back({scope.LifeOf(values[leaf]), operand, leaf});
      }
    }
    return reads;
  }

  // Whether `step` still works if the buffers `a` and `b` are one. Two parameters of a callee may
  // be in one buffer, so this goes by buffer and not by value.
  bool Tolerates(const Instruction* step, int a, int b) {
    if (step == nullptr || IsControlFlow(step->opcode())) return true;
    const Timeline::Scope& scope = *scope_of_[step->parent()->id()];
    const Reads reads = ReadsOf(*step);
    const auto merged = [&](int life) { return Find(life) == a || Find(life) == b; };
    for (const int id : scope.flow.ValuesOf(*step)) {
      if (id == kNoValue || !merged(scope.LifeOf(id))) continue;
      const Value& result = scope.flow.value(id);
      for (const Read& read : reads) {
        if (merged(read.life) &&
            (timeline_.lives()[read.life].size != result.size ||
             !options_.may_share(*step, {result.leaf, read.operand, read.leaf}))) {
          return false;
        }
      }
    }
    return true;
  }

  bool CanMerge(int a, int b) {
    const Buffer &x = buffers_[a], &y = buffers_[b];
    const auto may_touch = [&](int step) { return Tolerates(timeline_.steps()[step], a, b); };
    return a != b && x.size == y.size && x.color == y.color && !x.read_only && !y.read_only &&
           (x.allocation < 0 || y.allocation < 0) && Apart(x.spans, y.spans, may_touch);
  }

  void ShareWithOperands(const Instruction& step) {
    const Timeline::Scope& scope = *scope_of_[step.parent()->id()];
    const Reads reads = ReadsOf(step);
    const std::span<const int> results = scope.flow.ValuesOf(step);
    if (std::ssize(reads) * std::ssize(results) > kMaxPairs) return;
    for (const int id : results) {
      if (id == kNoValue || scope.flow.value(id).previous != kNoValue) continue;
      const int result = Find(scope.LifeOf(id));
      int chosen = -1;
      for (const Read& read : reads) {
        const int candidate = Find(read.life);
        const bool better =
            chosen < 0 || buffers_[candidate].allocation > buffers_[chosen].allocation;
        if (better && CanMerge(candidate, result)) chosen = candidate;
      }
      if (chosen >= 0) Merge(chosen, result);
    }
  }

  const Timeline& timeline_;
  const Options& options_;
  // Shared with the result, since `buffers_` needs it if Take() is ended by an exception.
  std::shared_ptr<std::pmr::memory_resource> arena_ =
      std::make_shared<std::pmr::monotonic_buffer_resource>();
  std::vector<int> parent_;
  std::vector<Buffer> buffers_;
  std::vector<Allocation> allocations_;
  std::vector<const Timeline::Scope*> scope_of_;  // By computation id.
};

}  // namespace

Buffers FindBuffers(hlo::Module& module, const CallingConventions& conventions,
                    const Options& options) {
  const Timeline timeline(module, conventions, options);
  BufferFinder finder(timeline, options);
  finder.PinEntry(conventions.ContractOf(*module.entry()));
  finder.PinConstants();
  if (options.reuse) finder.ShareWithOperands();
  return finder.Take();
}

}  // namespace chorus::plan
