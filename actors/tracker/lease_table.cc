#include "chorus/actors/tracker/lease_table.h"

namespace chorus {

struct LeaseTable::Token {
  uint64_t id = 0;
  std::shared_ptr<void> memory;
};

struct LeaseTable::TokenDeleter {
  void operator()(Token* token) const {
    const uint64_t id = token->id;
    delete token;
    returns->Push(id);
  }

  std::shared_ptr<Returns> returns;
  Allocation::Holder holder;
};

LeaseTable::LeaseTable(std::function<void()> wake) { returns_->Connect(std::move(wake)); }

std::shared_ptr<void> LeaseTable::Open(AllocationList buffers, Allocation::Holder holder) {
  for (const AllocationRef& buffer : buffers) buffer->Hold(holder);
  entries_.emplace(++last_id_, Entry{std::move(buffers), holder});
  return std::shared_ptr<Token>(new Token{last_id_}, TokenDeleter{returns_, holder});
}

void LeaseTable::Fill(ShapedBuffer& buffer, const command::Loan& loan) {
  auto& token = *static_cast<Token*>(buffer.owner.get());
  token.memory = loan.owner;
  buffer.leaves = loan.ranges;
  const AllocationList& leaves = entries_.at(token.id).buffers;
  for (size_t i = 0; i < leaves.size(); ++i) {
    buffer.memory = leaves[i]->kind;
    buffer.read_only |= leaves[i]->read_only;
    leaves[i]->account.Index(leaves[i], loan.ranges[i].address);
  }
}

bool LeaseTable::IsLease(const std::shared_ptr<void>& owner) {
  return std::get_deleter<TokenDeleter>(owner) != nullptr;
}

bool LeaseTable::IsReadLease(const std::shared_ptr<void>& owner) {
  const auto* deleter = std::get_deleter<TokenDeleter>(owner);
  return deleter != nullptr && deleter->holder == Allocation::kReadLease;
}

void LeaseTable::Collect() {
  returns_->Drain([&](uint64_t id) {
    const auto entry = entries_.extract(id);
    for (const AllocationRef& buffer : entry.mapped().buffers) buffer->Drop(entry.mapped().holder);
  });
}

}  // namespace chorus
