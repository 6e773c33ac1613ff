#include "chorus/runtime/plan/dataflow.h"

#include <algorithm>

namespace chorus::plan {

using hlo::Instruction;
using hlo::LeafAlias;
using hlo::Opcode;

Dataflow::Dataflow(hlo::Computation& computation, const Options& options, PassingOf passing_of)
    : computation_(&computation),
      order_(computation.PostOrder()),
      first_leaf_(order_.size()),
      element_offsets_(order_.size()),
      in_place_(order_.size()) {
  computation.SetOrder(order_);
  values_.reserve(order_.size());
  for (Instruction* parameter : computation.parameters()) {
    Define(*parameter, {}, options);
    for (const int id : ValuesOf(*parameter)) {
      if (id != kNoValue) values_[id].parameter_leaf = std::ssize(parameter_values_);
      parameter_values_.push_back(id);
    }
  }
  for (Instruction* it : order_) {
    if (it->opcode() == Opcode::kParameter) continue;
    if (IsFree(*it) && it->opcode() != Opcode::kConstant) {
      Rename(*it);
    } else if (IsControlFlow(it->opcode())) {
      Define(*it, passing_of(*it, *this), options);
    } else {
      Define(*it, {.in_place = InPlaceResults(*it)}, options);
    }
  }
  element_offsets_ = {};
  for (const int id : ValuesOf(*computation.root())) {
    if (id != kNoValue) values_[id].in_root = true;
    root_values_.push_back(id);
  }
}

void Dataflow::Rename(const Instruction& it) {
  int64_t& first = first_leaf_[it.index()];
  if (it.opcode() == Opcode::kTuple) {
    first = std::ssize(leaves_);
    for (const Instruction* operand : it.operands()) {
      for (int64_t leaf = 0; leaf < operand->shape().leaf_count(); ++leaf) {
        leaves_.push_back(int{ValuesOf(*operand)[leaf]});
      }
    }
    return;
  }
  const Instruction& operand = *it.operand(0);
  first = first_leaf_[operand.index()];
  if (it.opcode() != Opcode::kGetTupleElement) return;
  std::vector<int64_t>& offsets = element_offsets_[operand.index()];
  if (offsets.empty()) {
    offsets.push_back(0);
    for (const Shape& element : operand.shape().elements()) {
      offsets.push_back(offsets.back() + element.leaf_count());
    }
  }
  first += offsets[it.tuple_index()];
}

void Dataflow::Define(Instruction& it, const Passing& passing, const Options& options) {
  for (const Instruction* operand : it.operands()) {
    for (const int id : ValuesOf(*operand)) {
      if (id == kNoValue) continue;
      auto& readers = values_[id].readers;
      if (readers.empty() || readers.back() != it.index()) readers.push_back(it.index());
    }
  }
  const int64_t first = first_leaf_[it.index()] = std::ssize(leaves_);
  const std::vector<Shape> tuple_leaves =
      it.shape().is_tuple() ? it.shape().Leaves() : std::vector<Shape>();
  const std::span<const Shape> shapes =
      it.shape().is_tuple() ? std::span(tuple_leaves) : std::span(&it.shape(), 1);
  leaves_.resize(first + shapes.size(), kNoValue);
  for (const LeafAlias& pair : passing.forwarded) {
    leaves_[first + pair.result_leaf] = OperandValue(it, pair);
  }
  for (int64_t leaf = 0; leaf < std::ssize(shapes); ++leaf) {
    const int64_t size = shapes[leaf].is_array() ? options.size(shapes[leaf]) : 0;
    if (leaves_[first + leaf] != kNoValue || size <= 0) continue;
    const int id = leaves_[first + leaf] = static_cast<int>(values_.size());
    Value& value = values_.emplace_back();
    value.origin = &it;
    value.leaf = leaf;
    value.size = size;
    value.head = id;
  }
  for (const LeafAlias& pair : passing.in_place) {
    const int result = leaves_[first + pair.result_leaf], operand = OperandValue(it, pair);
    if (result == kNoValue || operand == kNoValue) continue;
    values_[result].previous = operand;
    values_[result].head = values_[operand].head;
    in_place_[it.index()].push_back(pair);
  }
}

bool Dataflow::MayShare(int operand, int result, const Options& options) const {
  const Instruction& step = *values_[result].origin;
  if (IsControlFlow(step.opcode()) || values_[operand].size != values_[result].size) return false;
  for (int64_t index = 0; index < step.operand_count(); ++index) {
    const std::span<const int> leaves = ValuesOf(*step.operand(index));
    for (int64_t leaf = 0; leaf < std::ssize(leaves); ++leaf) {
      if (leaves[leaf] == operand &&
          !options.may_share(step, {values_[result].leaf, index, leaf})) {
        return false;
      }
    }
  }
  return true;
}

std::vector<Overwrite> Dataflow::Overwrites(const Contract& contract,
                                            const Options& options) const {
  // Of several steps that update a value, only one can do so in place: the one whose chain
  // returns to the parameter's own memory, or else the last.
  std::vector<int> next(values_.size(), kNoValue);
  for (int id = 0; id < std::ssize(values_); ++id) {
    if (values_[id].previous != kNoValue) next[values_[id].previous] = id;
  }
  for (size_t leaf = 0; leaf < contract.size(); ++leaf) {
    int id = root_values_[leaf];
    if (contract[leaf] < 0 || id == kNoValue) continue;
    if (values_[id].head != parameter_values_[contract[leaf]]) continue;
    for (; values_[id].previous != kNoValue; id = values_[id].previous) {
      next[values_[id].previous] = id;
    }
  }
  std::vector<bool> writable(values_.size());
  std::vector<Overwrite> overwrites;
  for (size_t leaf = 0; leaf < contract.size(); ++leaf) {
    if (contract[leaf] < 0 || root_values_[leaf] == kNoValue) continue;
    int last = parameter_values_[contract[leaf]];
    if (last == kNoValue) continue;
    writable[last] = true;
    const int head = values_[root_values_[leaf]].head;
    if (values_[head].is_parameter() || values_[head].is_constant()) continue;
    while (next[last] != kNoValue) last = next[last];
    const int writer = values_[head].origin->index();
    const bool reads = std::ranges::binary_search(values_[last].readers, writer);
    if (!values_[last].in_root && (!reads || MayShare(last, head, options))) {
      overwrites.push_back({last, writer});
    }
  }
  for (int id = 0; id < std::ssize(values_); ++id) {
    const Value& value = values_[id];
    const bool read_only = value.is_constant() || (value.is_parameter() && !writable[id]);
    if (next[id] != kNoValue && !read_only && !value.in_root) {
      overwrites.push_back({id, values_[next[id]].origin->index()});
    }
  }
  return overwrites;
}

}  // namespace chorus::plan
