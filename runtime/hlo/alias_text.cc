#include "chorus/runtime/hlo/alias_text.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/attribute_text.h"

namespace chorus::hlo {

std::vector<AliasText> AliasReader::Read(bool with_results) {
  std::vector<AliasText> aliases;
  in_.List("{}", [&] {
    AliasText& alias = aliases.emplace_back(AliasText{in_.Offset()});
    if (with_results) {
      alias.result_path = in_.Integers();
      in_.Expect(":");
    }
    in_.Expect("(");
    alias.operand = in_.Integer();
    in_.Expect(",");
    alias.operand_path = in_.Integers();
    if (in_.Accept(",")) in_.Name("may-alias or must-alias");
    in_.Expect(")");
  });
  return aliases;
}

// The first leaf under `path`, and their number.
std::pair<int64_t, int64_t> AliasReader::LeavesAt(const Shape& shape, const Dims& path,
                                                  size_t offset) {
  const Shape* at = &shape;
  int64_t first = 0;
  for (const int64_t index : path) {
    const std::vector<Shape>& elements = at->elements();
    if (index < 0 || index >= std::ssize(elements)) {
      in_.FailAt(offset, Cat(shape.ToString(), " has no element ", Braced(path)));
      return {0, 0};
    }
    Dims& offsets = leaf_offsets_[&elements];
    for (int64_t i = std::ssize(offsets); i <= index; ++i)
      offsets.push_back(i == 0 ? 0 : offsets.back() + elements[i - 1].leaf_count());
    first += offsets[index];
    at = &elements[index];
  }
  return {first, at->leaf_count()};
}

std::vector<LeafAlias> AliasReader::Resolve(const std::vector<AliasText>& aliases,
                                            const Shape* result,
                                            const std::vector<Instruction*>& operands) {
  std::vector<LeafAlias> leaves;
  int64_t available = 0;
  for (const Instruction* operand : operands) available += operand->shape().leaf_count();
  for (const AliasText& alias : aliases) {
    if (alias.operand < 0 || alias.operand >= std::ssize(operands)) {
      in_.FailAt(alias.offset, Cat("there is no argument ", alias.operand, " to alias"));
    }
    if (!in_.ok()) break;
    const auto [from, count] =
        LeavesAt(operands[alias.operand]->shape(), alias.operand_path, alias.offset);
    const auto [to, result_count] =
        result ? LeavesAt(*result, alias.result_path, alias.offset) : std::pair(from, count);
    if (count != result_count) in_.FailAt(alias.offset, "the aliased shapes differ");
    if (count > available - std::ssize(leaves)) {
      in_.FailAt(alias.offset, "an argument is aliased twice");
    }
    for (int64_t i = 0; i < count && in_.ok(); ++i) {
      leaves.push_back({to + i, alias.operand, from + i});
    }
  }
  return leaves;
}

}  // namespace chorus::hlo
