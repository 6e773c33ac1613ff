#include <algorithm>
#include <unordered_set>

#include "chorus/runtime/hlo/module.h"

namespace chorus::hlo {
namespace {

const std::shared_ptr<Attributes>& NoAttributes() {
  static const auto* const kNone = new std::shared_ptr<Attributes>(new Attributes);
  return *kNone;
}

bool HasOwnSideEffect(const Instruction& instruction) {
  switch (instruction.opcode()) {
    case Opcode::kInfeed:
    case Opcode::kOutfeed:
    case Opcode::kRng:
    case Opcode::kRngGetAndUpdateState:
    case Opcode::kUnknown:
      return true;
    default:
      return instruction.attributes().has_side_effect;
  }
}

}  // namespace

std::string_view Find(const std::vector<TextAttribute>& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &TextAttribute::name);
  return found == attributes.end() ? std::string_view() : found->value;
}

Instruction::Instruction(Computation* parent, int id, Opcode opcode, const Shape& shape)
    : parent_(parent), id_(id), opcode_(opcode), shape_(shape), attributes_(NoAttributes()) {}

Instruction::~Instruction() = default;

bool Instruction::is_root() const { return parent_->root() == this; }

std::string_view Instruction::opcode_name() const {
  return opcode_ == Opcode::kUnknown ? attributes_->target : Name(opcode_);
}

void Instruction::Link(int index) {
  std::vector<Use>& uses = operands_[index]->uses_;
  use_slots_[index] = static_cast<int>(uses.size());
  uses.push_back({this, index});
}

void Instruction::Unlink(int index) {
  std::vector<Use>& uses = operands_[index]->uses_;
  const Use moved = uses.back();
  uses[use_slots_[index]] = moved;
  moved.user->use_slots_[moved.operand] = use_slots_[index];
  uses.pop_back();
}

void Instruction::SetOperand(int64_t index, Instruction* operand) {
  Unlink(static_cast<int>(index));
  operands_[index] = operand;
  Link(static_cast<int>(index));
}

void Instruction::SetOperands(std::vector<Instruction*> operands) {
  for (int i = 0; i < operand_count(); ++i) Unlink(i);
  operands_ = std::move(operands);
  use_slots_.resize(operands_.size());
  for (int i = 0; i < operand_count(); ++i) Link(i);
}

void Instruction::AppendOperand(Instruction* operand) {
  operands_.push_back(operand);
  use_slots_.push_back(0);
  Link(operand_count() - 1);
}

std::vector<Instruction*> Instruction::users() const {
  std::vector<Instruction*> users;
  users.reserve(uses_.size());
  for (const Use& use : uses_) users.push_back(use.user);
  std::ranges::sort(users, {}, &Instruction::id_);
  users.erase(std::unique(users.begin(), users.end()), users.end());
  return users;
}

void Instruction::ReplaceAllUsesWith(Instruction* replacement) {
  if (replacement == this) return;
  for (const Use& use : std::vector<Use>(uses_)) {
    if (use.user != replacement) use.user->SetOperand(use.operand, replacement);
  }
  if (is_root()) parent_->set_root(replacement);
}

void Instruction::AddControlPredecessor(Instruction* predecessor) {
  if (predecessor == this) return;
  const bool known = predecessors_.size() < predecessor->successors_.size()
                         ? std::ranges::count(predecessors_, predecessor) > 0
                         : std::ranges::count(predecessor->successors_, this) > 0;
  if (known) return;
  predecessors_.push_back(predecessor);
  predecessor->successors_.push_back(this);
}

void Instruction::DropControlEdges() {
  for (Instruction* predecessor : predecessors_) std::erase(predecessor->successors_, this);
  for (Instruction* successor : successors_) {
    std::erase(successor->predecessors_, this);
    for (Instruction* predecessor : predecessors_) successor->AddControlPredecessor(predecessor);
  }
  predecessors_.clear();
  successors_.clear();
}

Attributes& Instruction::mutable_attributes() {
  if (attributes_.use_count() > 1) attributes_ = std::make_shared<Attributes>(*attributes_);
  return *attributes_;
}

const Metadata& Instruction::metadata() const {
  static const Metadata kNone;
  return metadata_ ? *metadata_ : kNone;
}

void Instruction::set_metadata(Metadata metadata) {
  metadata_ = std::make_shared<const Metadata>(std::move(metadata));
}

void Instruction::CopyOriginFrom(const Instruction& other) {
  metadata_ = other.metadata_;
  position_ = other.position_;
}

bool Instruction::HasSideEffect() const {
  if (HasOwnSideEffect(*this)) return true;
  if (callees_.empty()) return false;
  std::vector<const Computation*> pending(callees_.begin(), callees_.end());
  std::unordered_set<const Computation*> seen;
  while (!pending.empty()) {
    const Computation* computation = pending.back();
    pending.pop_back();
    for (const Instruction* instruction : computation->instructions()) {
      if (HasOwnSideEffect(*instruction)) return true;
      for (const Computation* callee : instruction->callees_) {
        if (seen.insert(callee).second) pending.push_back(callee);
      }
    }
  }
  return false;
}

}  // namespace chorus::hlo
