#include <algorithm>
#include <deque>
#include <optional>
#include <unordered_set>

#include "chorus/runtime/compile/cuda/fewer_launches.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/cuda/rows.h"
#include "chorus/runtime/compile/index/access.h"
#include "chorus/runtime/compile/passes/passes.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// A kernel's code and registers are limited, and it keeps all that it reads alive.
constexpr int kMaxInstructions = 250;
constexpr size_t kMaxMembers = 16, kMaxLargeOperands = 8;
// Its outputs all live at once, though the steps that take them may be far apart.
constexpr int kMaxLargeTemporaries = 2;
// These bound the time that the pass takes in a large program.
constexpr size_t kRecentReaders = 4, kMaxSearched = 1024;

bool IsMergeable(Op x) {
  if (x->opcode() != kFusion || !x->shape().is_array() || x->shape().memory_space() != 0 ||
      x->shape().element_count() == 0 || IsSubByte(x->shape().type())) {
    return false;
  }
  const auto write = SchemeOf(*x).write;
  return write == WriteRows ||
         (write == WriteLoop && !IsStoredInPieces(*x->callee()->root()) &&
          std::ranges::none_of(x->callee()->instructions(), [](Op y) { return IsFold(*y); }));
}

// If so, `x` is stored for a later step whatever is merged.
bool IsReadByAnotherKindOfStep(Op x) {
  return std::ranges::any_of(x->users(), [](Op user) {
    return user->opcode() == kBitcast
               ? IsReadByAnotherKindOfStep(user)
               : !(user->is_root() && user->opcode() == kTuple) && !IsMergeable(user);
  });
}

// Whether `fusion` reads `source`, if at all, only within the rows that it writes.
bool ReadsInRows(Op fusion, Op source, const RowLayout& rows) {
  for (int i = 0; i < fusion->operand_count(); ++i) {
    if (BeforeBitcasts(fusion->operand(i)) == source &&
        !StaysInRows(*fusion->callee()->parameter(i), rows)) {
      return false;
    }
  }
  return true;
}

/// Instructions that will be one step.
struct Group {
  /// Each after its operands.
  Ops members;
  /// Absent if the group cannot be merged with another.
  std::optional<RowLayout> rows;
  /// Greater than that of each group that it must come after.
  int depth = 0;
};

class Merger {
 public:
  explicit Merger(hlo::Computation& computation)
      : computation_(computation),
        order_(computation.PostOrder()),
        before_(Prerequisites(order_)) {}

  void Run() {
    for (const Op x : order_) {
      if (x->opcode() != kBitcast) Place(x);
    }
    for (const Group& group : groups_) {
      if (group.members.size() > 1) Build(group.members);
    }
    computation_.RemoveDeadInstructions();
  }

 private:
  // It joins the kernels whose results it reads, and then those that read what it reads.
  void Place(Op x) {
    position_[x] = position_.size();
    group_of_[x] = &groups_.emplace_back(Group{{x}});
    for (const Op earlier : before_[x]) after_[earlier].push_back(x);
    Deepen(*group_of_[x]);
    if (!IsMergeable(x)) return;
    group_of_[x]->rows = RowsOf(*x->callee());
    const int64_t elements = group_of_[x]->rows->elements();
    for (const Op source : before_[x]) TryMerge(*group_of_[source], *group_of_[x], nullptr);
    for (const Op source : before_[x]) {
      if (elements == 1 || !source->shape().is_array() ||
          source->shape().element_count() != elements)
        continue;
      const Ops& readers = after_[source];
      for (size_t i = readers.size() - std::min(readers.size(), kRecentReaders); i < readers.size();
           ++i)
        TryMerge(*group_of_[readers[i]], *group_of_[x], source);
    }
  }

  void TryMerge(Group& a, Group& b, Op shared_operand) {
    if (&a == &b || !a.rows || !b.rows) return;
    const RowLayout rows = a.rows->length > 1 ? *a.rows : *b.rows;
    for (const RowLayout& own : {*a.rows, *b.rows}) {
      if (own != rows && own != RowLayout{rows.count} && own != RowLayout{rows.elements()}) return;
    }
    Ops members;
    std::ranges::merge(
        a.members, b.members, std::back_inserter(members), {}, [&](Op x) { return position_[x]; },
        [&](Op x) { return position_[x]; });
    Ops in_step = members;
    if (shared_operand != nullptr) in_step.push_back(shared_operand);
    for (const Op reader : members) {
      if (!std::ranges::all_of(in_step,
                               [&](Op source) { return ReadsInRows(reader, source, rows); }))
        return;
    }
    if (!IsSmallEnough(members, rows) || MayHaveStepBetween(a, b) || MayHaveStepBetween(b, a))
      return;
    for (const Op member : b.members) group_of_[member] = &a;
    a = {std::move(members), rows};
    b = {};
    Deepen(a);
  }

  bool IsSmallEnough(const Ops& members, const RowLayout& rows) {
    int instructions = 0, temporaries = 0;
    std::unordered_set<Op> large;
    for (const Op member : members) {
      instructions += member->callee()->instruction_count();
      temporaries += member->shape().element_count() >= std::max(rows.elements(), kEnoughThreads) &&
                     IsReadByAnotherKindOfStep(member);
      for (const Op source : before_[member]) {
        if (source->shape().element_count() >= std::max(rows.elements(), kEnoughThreads) &&
            std::ranges::count(members, source) == 0) {
          large.insert(source);
        }
      }
    }
    return members.size() <= kMaxMembers && instructions <= kMaxInstructions &&
           large.size() <= kMaxLargeOperands && temporaries <= kMaxLargeTemporaries;
  }

  bool MayHaveStepBetween(const Group& first, const Group& last) {
    std::vector<const Group*> pending = {&last};
    std::unordered_set<const Group*> seen = {&last};
    while (!pending.empty() && seen.size() < kMaxSearched) {
      const Group* group = pending.back();
      pending.pop_back();
      for (const Op member : group->members) {
        for (const Op source : before_[member]) {
          const Group* earlier = group_of_[source];
          if (earlier == &first && group != &last) return true;
          if (earlier->depth > first.depth && seen.insert(earlier).second)
            pending.push_back(earlier);
        }
      }
    }
    return !pending.empty();
  }

  // Restores the order of depths around a group that is new, or has grown.
  void Deepen(Group& changed) {
    for (const Op member : changed.members) {
      for (const Op source : before_[member]) {
        if (group_of_[source] != &changed)
          changed.depth = std::max(changed.depth, group_of_[source]->depth + 1);
      }
    }
    for (std::deque<Group*> pending = {&changed}; !pending.empty(); pending.pop_front()) {
      const Group* group = pending.front();
      for (const Op member : group->members) {
        for (const Op reader : after_[member]) {
          Group* later = group_of_[reader];
          if (later == group || later->depth > group->depth) continue;
          later->depth = group->depth + 1;
          pending.push_back(later);
        }
      }
    }
  }

  static bool IsUsedOutside(Op x, const Ops& members) {
    return x->is_root() || std::ranges::any_of(x->uses(), [&](const hlo::Use& use) {
             return use.user->opcode() == kBitcast ? IsUsedOutside(use.user, members)
                                                   : std::ranges::count(members, use.user) == 0;
           });
  }

  void Build(const Ops& members) {
    const Op last = members.back();
    hlo::Computation& fused = *computation_.parent()->AddComputation("fused_" + last->name());
    Ops inputs, stored, outputs;
    std::unordered_map<Op, Op> inside;
    for (const Op member : members) {
      Ops arguments;
      for (const Op operand : member->operands()) {
        const Op source = BeforeBitcasts(operand);
        if (!inside.contains(source)) {
          inputs.push_back(source);
          inside[source] = fused.AddParameter(source->shape());
        }
        arguments.push_back(Reshape(inside[source], operand->shape().dims()));
      }
      inside[member] = fused.Inline(*member->callee(), arguments);
      if (!IsUsedOutside(member, members)) continue;
      stored.push_back(member);
      outputs.push_back(inside[member]);
    }
    fused.set_root(outputs.size() == 1 ? outputs[0] : fused.AddTuple(outputs));
    MergeEqualInstructions(fused);

    const Op merged = computation_.Add(kFusion, fused.root()->shape(), inputs, {}, {&fused});
    merged->set_name(last->name());
    merged->CopyOriginFrom(*last);
    for (size_t i = 0; i < stored.size(); ++i)
      stored[i]->ReplaceAllUsesWith(stored.size() == 1 ? merged : Element(merged, i));
  }

  hlo::Computation& computation_;
  const Ops order_;
  std::unordered_map<Op, Ops> before_, after_;
  std::unordered_map<Op, size_t> position_;
  std::deque<Group> groups_;
  std::unordered_map<Op, Group*> group_of_;
};

}  // namespace

void MergeKernels(hlo::Computation& computation) { Merger(computation).Run(); }

}  // namespace chorus::compile
