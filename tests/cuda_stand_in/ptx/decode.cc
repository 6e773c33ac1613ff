#include "tests/cuda_stand_in/ptx/decode.h"

#include <algorithm>

namespace chorus::stand_in::ptx {

Type ParseType(std::string_view name) {
  if (name == "pred") return {Type::kPredicate, 1};
  Type type;
  type.pair = name.ends_with("16x2");
  if (type.pair) name.remove_suffix(2);
  const size_t digits = name.find_first_of("0123456789");
  if (digits == std::string_view::npos) return {};
  const std::string_view letters = name.substr(0, digits);
  const std::string_view width = name.substr(digits);
  type.bits = width == "8" ? 8 : width == "16" ? 16 : width == "32" ? 32 : width == "64" ? 64 : 0;
  type.type_class = letters == "b"    ? Type::kBits
                    : letters == "u"  ? Type::kUnsigned
                    : letters == "s"  ? Type::kSigned
                    : letters == "f"  ? Type::kFloat
                    : letters == "bf" ? Type::kBrainFloat
                                      : Type::kNone;
  return type.bits == 0 ? Type() : type;
}

Opcode::Opcode(std::string_view text) {
  size_t dot = text.find('.');
  name = text.substr(0, dot);
  while (dot != std::string_view::npos) {
    text.remove_prefix(dot + 1);
    dot = text.find('.');
    const std::string_view suffix = text.substr(0, dot);
    if (const Type type = ParseType(suffix); type.type_class != Type::kNone) {
      types.push_back(type);
    } else {
      suffixes.push_back(suffix);
    }
  }
}

bool Opcode::Take(std::string_view suffix) { return std::erase(suffixes, suffix) > 0; }

int Opcode::TakeOneOf(std::initializer_list<std::string_view> choices) {
  int index = 0;
  for (const std::string_view choice : choices) {
    if (Take(choice)) return index;
    ++index;
  }
  return -1;
}

}  // namespace chorus::stand_in::ptx
