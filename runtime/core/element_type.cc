#include "chorus/runtime/core/element_type.h"

#include <iterator>

namespace chorus {
namespace {

struct Description {
  std::string_view name;
  int bits;
};

constexpr Description kTypes[] = {
    {"tuple", 0},    {"token", 0},      {"opaque", 0},
    {"pred", 8},     {"s2", 2},         {"s4", 4},
    {"s8", 8},       {"s16", 16},       {"s32", 32},
    {"s64", 64},     {"u2", 2},         {"u4", 4},
    {"u8", 8},       {"u16", 16},       {"u32", 32},
    {"u64", 64},     {"f16", 16},       {"bf16", 16},
    {"f32", 32},     {"f64", 64},       {"c64", 64},
    {"c128", 128},   {"f8e3m4", 8},     {"f8e4m3", 8},
    {"f8e4m3fn", 8}, {"f8e4m3fnuz", 8}, {"f8e4m3b11fnuz", 8},
    {"f8e5m2", 8},   {"f8e5m2fnuz", 8}, {"f8e8m0fnu", 8},
    {"f4e2m1fn", 4},
};
static_assert(std::size(kTypes) == static_cast<size_t>(ElementType::kF4E2M1FN) + 1);

const Description& Describe(ElementType type) {
  static constexpr Description kInvalid = {"invalid", 0};
  const auto index = static_cast<size_t>(type);
  return index < std::size(kTypes) ? kTypes[index] : kInvalid;
}

}  // namespace

std::string_view Name(ElementType type) { return Describe(type).name; }

int BitWidth(ElementType type) { return Describe(type).bits; }

std::optional<ElementType> ParseElementType(std::string_view name) {
  for (size_t i = 0; i < std::size(kTypes); ++i) {
    if (kTypes[i].name == name) return static_cast<ElementType>(i);
  }
  return std::nullopt;
}

}  // namespace chorus
