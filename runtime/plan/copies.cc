#include "chorus/runtime/plan/copies.h"

#include <limits>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace chorus::plan {
namespace {

using hlo::Instruction;
using hlo::LeafAlias;
using hlo::Opcode;

constexpr int kEnd = std::numeric_limits<int>::max();

// Leaves to copy, each with the slot that holds its copy. Leaves may share a slot.
using CopyRequests = std::map<int64_t, Instruction**>;

// A chain is a run of values that follow each other in one buffer by updates in place.
class CopyInserter {
 public:
  CopyInserter(const Dataflow& flow, const Contract& contract, const Options& options)
      : flow_(flow),
        contract_(contract),
        options_(options),
        computation_(flow.computation()),
        chains_(flow.values().size()) {
    for (int id = 0; id < std::ssize(chains_); ++id) {
      const Value& value = flow.value(id);
      chains_[id] = {
          .head = id, .tail = id, .writable = !value.is_parameter() && !value.is_constant()};
    }
    for (size_t leaf = 0; leaf < contract.size(); ++leaf) {
      if (TiedParameter(leaf) != kNoValue) chains_[TiedParameter(leaf)].writable = true;
    }
  }

  std::vector<const Instruction*> Run() {
    for (Instruction* it : flow_.order()) {
      if (!flow_.InPlace(*it).empty()) ProtectOperands(*it);
      order_.push_back(it);
    }
    PlaceResults();
    if (copies_.empty()) return {};
    // The post order then pulls each free instruction ahead of its first user.
    order_.insert(order_.end(), glue_.begin(), glue_.end());
    computation_.SetOrder(order_);
    for (Instruction* it : replaced_) {
      const bool ordered = !it->control_predecessors().empty() || !it->control_successors().empty();
      if (it->uses().empty() && !it->is_root() && !ordered) computation_.Remove(it);
    }
    computation_.SetOrder(computation_.PostOrder());
    return std::move(copies_);
  }

 private:
  struct Link {
    int head = kNoValue;
    // The rest is valid for a head.
    int tail = kNoValue;
    bool writable = false, is_result = false;
  };

  int TiedParameter(size_t leaf) const {
    return contract_[leaf] < 0 ? kNoValue : flow_.parameter_values()[contract_[leaf]];
  }

  int LastUse(int id) const {
    const Value& value = flow_.value(id);
    if (value.in_root) return kEnd;
    if (!value.readers.empty()) return value.readers.back();
    return value.is_parameter() ? -1 : value.origin->index();
  }

  Instruction* Glue(Instruction* it) { return glue_.emplace_back(it); }

  Instruction* AddCopy(Instruction* source) {
    Instruction* copy = computation_.Add(Opcode::kCopy, source->shape(), {source});
    const bool named = source->opcode() != Opcode::kGetTupleElement || source->position().line != 0;
    const Instruction& origin = named ? *source : *source->operand(0);
    copy->set_name("copy." + origin.name());
    copy->CopyOriginFrom(origin);
    copies_.push_back(copy);
    return copy;
  }

  // `it`, whose leaves are numbered from `first`, with the requested ones replaced by copies.
  Instruction* WithCopies(Instruction* it, int64_t first, const CopyRequests& requests) {
    const Shape& shape = it->shape();
    const auto request = requests.lower_bound(first);
    if (request == requests.end() || request->first >= first + shape.leaf_count()) return it;
    if (!shape.is_tuple()) {
      Instruction*& copy = *request->second;
      if (copy == nullptr) copy = AddCopy(it);
      return copy->shape() == shape ? copy
                                    : Glue(computation_.Add(Opcode::kBitcast, shape, {copy}));
    }
    const bool is_tuple = it->opcode() == Opcode::kTuple;
    if (is_tuple) replaced_.push_back(it);
    std::vector<Instruction*> elements;
    for (int64_t i = 0; i < std::ssize(shape.elements()); ++i) {
      Instruction* element =
          is_tuple ? it->operand(i) : Glue(computation_.AddGetTupleElement(it, i));
      elements.push_back(WithCopies(element, first, requests));
      first += element->shape().leaf_count();
    }
    return Glue(computation_.AddTuple(std::move(elements)));
  }

  void ProtectOperands(Instruction& step) {
    std::unordered_map<int, int64_t> reads;
    for (const Instruction* operand : step.operands()) {
      for (const int id : flow_.ValuesOf(*operand)) ++reads[id];
    }
    const std::vector<LeafAlias>& pairs = flow_.InPlace(step);
    std::vector<Instruction*> copies(pairs.size());
    std::map<int64_t, CopyRequests> requests;  // By operand.
    for (size_t first = 0, end = 0; first < pairs.size(); first = end) {
      while (end < pairs.size() && pairs[end].result_leaf == pairs[first].result_leaf) ++end;
      const int operand = flow_.OperandValue(step, pairs[first]);
      const int result = flow_.ValuesOf(step)[pairs[first].result_leaf];
      const int head = chains_[operand].head;
      const int64_t other_reads = reads[operand] -= static_cast<int64_t>(end - first);
      if (chains_[head].writable && LastUse(operand) == step.index() && other_reads == 0) {
        chains_[result].head = head;
        chains_[head].tail = result;
        continue;
      }
      rewired_.insert(&step);
      for (size_t i = first; i < end; ++i) {
        requests[pairs[i].operand][pairs[i].operand_leaf] = &copies[first];
      }
    }
    for (const auto& [operand, leaves] : requests) {
      step.SetOperand(operand, WithCopies(step.operand(operand), 0, leaves));
    }
    for (Instruction* copy : copies) {
      if (copy != nullptr) order_.push_back(copy);
    }
  }

  // Whether the chain that starts at `head` can be built where root leaf `leaf` belongs.
  bool FitsResult(int head, size_t leaf) const {
    const Value& first = flow_.value(head);
    const int parameter = TiedParameter(leaf);
    if (head == parameter) return !chains_[head].is_result;
    if (first.is_parameter() || first.is_constant() || chains_[head].is_result) return false;
    if (parameter == kNoValue) return true;
    const int occupant = chains_[parameter].tail;
    if (LastUse(occupant) != first.origin->index())
      return LastUse(occupant) < first.origin->index();
    // A step that has gained a copy no longer has the operands that the dataflow knows.
    return !rewired_.contains(first.origin) && flow_.MayShare(occupant, head, options_);
  }

  void PlaceResults() {
    const std::span<const int> results = flow_.root_values();
    std::vector<Instruction*> copies(results.size());
    CopyRequests requests;
    for (size_t leaf = 0; leaf < results.size(); ++leaf) {
      if (results[leaf] == kNoValue || contract_[leaf] == kAnywhere) continue;
      const int head = chains_[results[leaf]].head;
      if (FitsResult(head, leaf)) {
        chains_[head].is_result = true;
      } else {
        requests[static_cast<int64_t>(leaf)] = &copies[leaf];
      }
    }
    if (requests.empty()) return;
    computation_.set_root(WithCopies(computation_.root(), 0, requests));
    OrderFinalCopies(copies);
  }

  // A final copy may overwrite what another still has to read, as when a loop swaps two values.
  void OrderFinalCopies(std::vector<Instruction*> copies) {
    const std::span<const int> sources = flow_.root_values();
    std::vector<int> unread(chains_.size());  // How many copies have yet to read each value.
    std::unordered_map<int, size_t> overwriter;
    for (size_t leaf = 0; leaf < copies.size(); ++leaf) {
      if (copies[leaf] == nullptr) continue;
      ++unread[sources[leaf]];
      if (TiedParameter(leaf) != kNoValue) overwriter[chains_[TiedParameter(leaf)].tail] = leaf;
    }
    const auto blocked = [&](size_t leaf) {
      return TiedParameter(leaf) != kNoValue && unread[chains_[TiedParameter(leaf)].tail] > 0;
    };
    // Records one read of `value`, and emits the run of copies that this unblocks.
    const auto release = [&](int value) {
      while (--unread[value] == 0 && overwriter.contains(value)) {
        const size_t leaf = overwriter[value];
        if (copies[leaf] == nullptr) break;
        order_.push_back(std::exchange(copies[leaf], nullptr));
        value = sources[leaf];
      }
    };
    for (size_t leaf = 0; leaf < copies.size(); ++leaf) {
      if (copies[leaf] == nullptr || blocked(leaf)) continue;
      order_.push_back(std::exchange(copies[leaf], nullptr));
      release(sources[leaf]);
    }
    // What remains are cycles. Each is broken by saving one source.
    for (size_t leaf = 0; leaf < copies.size(); ++leaf) {
      if (copies[leaf] == nullptr) continue;
      copies[leaf]->SetOperand(0, order_.emplace_back(AddCopy(copies[leaf]->operand(0))));
      release(sources[leaf]);
    }
  }

  const Dataflow& flow_;
  const Contract& contract_;
  const Options& options_;
  hlo::Computation& computation_;
  std::vector<Link> chains_;  // By value.
  std::vector<Instruction*> order_, glue_, replaced_;
  std::vector<const Instruction*> copies_;
  std::unordered_set<const Instruction*> rewired_;
};

}  // namespace

std::vector<const Instruction*> InsertCopies(const Dataflow& flow, const Contract& contract,
                                             const Options& options) {
  return CopyInserter(flow, contract, options).Run();
}

void OrderOverwrites(const Dataflow& flow, const Contract& contract, const Options& options) {
  for (const auto [id, index] : flow.Overwrites(contract, options)) {
    const Value& value = flow.value(id);
    Instruction* writer = flow.order()[index];
    if (value.readers.empty() && !value.is_parameter()) writer->AddControlPredecessor(value.origin);
    for (const int reader : value.readers) writer->AddControlPredecessor(flow.order()[reader]);
  }
}

}  // namespace chorus::plan
