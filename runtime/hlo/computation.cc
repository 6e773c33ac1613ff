#include <algorithm>
#include <ranges>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::hlo {

Computation::Computation(Module* parent, int id, std::string name)
    : parent_(parent), id_(id), name_(std::move(name)) {}

Computation::~Computation() = default;

std::vector<Instruction*> Computation::instructions() const {
  std::vector<Instruction*> all;
  all.reserve(live_count_);
  for (const auto& instruction : storage_) {
    if (instruction) all.push_back(instruction.get());
  }
  return all;
}

std::vector<Instruction*> Computation::PostOrder() const {
  struct Visit {
    Instruction* instruction;
    size_t next_edge = 0;
  };
  std::vector<Instruction*> order;
  order.reserve(live_count_);
  std::vector<bool> seen(storage_.size());
  std::vector<Visit> path;
  const auto enter = [&](Instruction* instruction) {
    // An edge to another computation or to a removed instruction is the verifier's to report.
    if (instruction->parent_ != this || instruction->removed_ || seen[instruction->slot_]) return;
    seen[instruction->slot_] = true;
    path.push_back({instruction});
  };
  for (const auto& start : storage_) {
    if (start) enter(start.get());
    while (!path.empty()) {
      Instruction* const at = path.back().instruction;
      const size_t edge = path.back().next_edge++;
      if (edge < at->operands_.size()) {
        enter(at->operands_[edge]);
      } else if (edge - at->operands_.size() < at->predecessors_.size()) {
        enter(at->predecessors_[edge - at->operands_.size()]);
      } else {
        order.push_back(at);
        path.pop_back();
      }
    }
  }
  return order;
}

void Computation::SetOrder(std::span<Instruction* const> order) {
  std::vector<std::unique_ptr<Instruction>> ordered;
  ordered.reserve(order.size());
  for (Instruction* instruction : order) {
    ordered.push_back(std::move(storage_[instruction->slot_]));
    instruction->slot_ = static_cast<int>(ordered.size()) - 1;
  }
  storage_ = std::move(ordered);
}

Instruction* Computation::Add(Opcode opcode, const Shape& shape,
                              std::vector<Instruction*> operands) {
  auto* added = new Instruction(this, parent_->next_instruction_id_++, opcode, shape);
  added->slot_ = static_cast<int>(storage_.size());
  storage_.emplace_back(added);
  added->name_.append(Name(opcode)).append(".").append(std::to_string(added->id_));
  added->SetOperands(std::move(operands));
  ++live_count_;
  if (root_ == nullptr) root_ = added;
  return added;
}

Instruction* Computation::Add(Opcode opcode, const Shape& shape, std::vector<Instruction*> operands,
                              Attributes attributes, std::vector<Computation*> callees) {
  Instruction* added = Add(opcode, shape, std::move(operands));
  added->attributes_ = std::make_shared<Attributes>(std::move(attributes));
  added->callees_ = std::move(callees);
  return added;
}

void Computation::RegisterParameter(Instruction* parameter, int64_t number) {
  parameter->number_ = number;
  if (number >= parameter_count()) parameters_.resize(number + 1);
  parameters_[number] = parameter;
}

Instruction* Computation::AddParameter(const Shape& shape, int64_t number) {
  Instruction* added = Add(Opcode::kParameter, shape);
  RegisterParameter(added, number < 0 ? parameter_count() : number);
  return added;
}

Instruction* Computation::AddConstant(const Literal& value) {
  Instruction* added = Add(Opcode::kConstant, value.shape());
  added->literal_ = std::make_shared<const Literal>(value);
  return added;
}

Instruction* Computation::AddTuple(std::vector<Instruction*> elements) {
  std::vector<Shape> shapes;
  shapes.reserve(elements.size());
  for (const Instruction* element : elements) shapes.push_back(element->shape());
  return Add(Opcode::kTuple, Shape::Tuple(std::move(shapes)), std::move(elements));
}

Instruction* Computation::AddGetTupleElement(Instruction* tuple, int64_t index) {
  Instruction* added = Add(Opcode::kGetTupleElement, tuple->shape().elements()[index], {tuple});
  added->number_ = index;
  return added;
}

Instruction* Computation::AddClone(const Instruction& original,
                                   std::vector<Instruction*> operands) {
  Instruction* added = Add(original.opcode_, original.shape_, std::move(operands));
  added->number_ = original.number_;
  added->callees_ = original.callees_;
  added->attributes_ = original.attributes_;
  added->literal_ = original.literal_;
  added->name_ = original.name_;
  added->CopyOriginFrom(original);
  if (original.opcode_ == Opcode::kParameter) RegisterParameter(added, original.number_);
  return added;
}

Instruction* Computation::CloneFrom(const Computation& source,
                                    const std::span<Instruction* const>* arguments) {
  std::vector<Instruction*> clones(source.storage_.size());
  for (const Instruction* original : source.PostOrder()) {
    if (arguments != nullptr && original->opcode_ == Opcode::kParameter) {
      clones[original->slot_] = (*arguments)[original->number_];
      continue;
    }
    std::vector<Instruction*> operands = original->operands_;
    for (Instruction*& operand : operands) operand = clones[operand->slot_];
    Instruction* clone = clones[original->slot_] = AddClone(*original, std::move(operands));
    for (const Instruction* predecessor : original->predecessors_) {
      clone->AddControlPredecessor(clones[predecessor->slot_]);
    }
  }
  return clones[source.root_->slot_];
}

Instruction* Computation::Inline(const Computation& callee,
                                 std::span<Instruction* const> arguments) {
  return CloneFrom(callee, &arguments);
}

void Computation::Remove(Instruction* instruction) {
  if (instruction->removed_) return;
  if (instruction->opcode_ == Opcode::kParameter) {
    parameters_.erase(parameters_.begin() + instruction->number_);
    for (int64_t i = instruction->number_; i < parameter_count(); ++i) parameters_[i]->number_ = i;
  }
  instruction->SetOperands({});
  instruction->DropControlEdges();
  instruction->callees_.clear();
  instruction->removed_ = true;
  removed_.push_back(std::move(storage_[instruction->slot_]));
  --live_count_;
}

void Computation::Replace(Instruction* old, Instruction* replacement) {
  if (old == replacement) return;
  old->ReplaceAllUsesWith(replacement);
  if (!replacement->metadata_ && replacement->position_.line == 0) {
    replacement->CopyOriginFrom(*old);
  }
  // An older replacement may be an ancestor of a predecessor, so only a new one takes those.
  if (replacement->id_ > old->id_) {
    for (Instruction* before : old->predecessors_) replacement->AddControlPredecessor(before);
    for (Instruction* after : old->successors_) after->AddControlPredecessor(replacement);
  }
  if (old->uses_.empty() && old->opcode_ != Opcode::kParameter) Remove(old);
}

bool Computation::RemoveDeadInstructions() {
  const int before = live_count_;
  const std::vector<Instruction*> order = PostOrder();
  for (Instruction* instruction : std::views::reverse(order)) {
    if (instruction->uses_.empty() && instruction != root_ &&
        instruction->opcode_ != Opcode::kParameter && !instruction->HasSideEffect()) {
      Remove(instruction);
    }
  }
  SetOrder(instructions());
  return live_count_ != before;
}

}  // namespace chorus::hlo
