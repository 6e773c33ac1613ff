// Integer, bit and predicate instructions. Operands are extended to 64 bits, so each has one
// handler for all widths.

#include <algorithm>
#include <bit>

#include "tests/cuda_stand_in/ptx/decode.h"
#include "tests/cuda_stand_in/ptx/warp.h"

namespace chorus::stand_in::ptx {
namespace {

using Wide = __int128;

/// One lane's source operands, as they are in the registers.
struct Lane {
  uint64_t a() const { return type.Extend(raw_a); }
  uint64_t b() const { return type.Extend(raw_b); }
  Wide Exact(uint64_t extended) const {
    return type.is_signed() ? Wide{static_cast<int64_t>(extended)} : Wide{extended};
  }
  bool less() const { return Exact(a()) < Exact(b()); }
  uint64_t high_product() const {
    return static_cast<unsigned __int128>(Exact(a())) * Exact(b()) >> type.bits;
  }

  Type type;
  uint8_t variant;
  uint64_t raw_a, raw_b, c, d;
};

template <class Function>
Handler PerLane(Function) {
  return [](const Instruction& in, Warp& warp, Mask mask) {
    uint64_t* result = warp[in.operands[0]];
    const uint64_t* a = warp[in.operands[1]];
    const uint64_t* b = warp[in.operands[2]];
    const uint64_t* c = warp[in.operands[3]];
    const uint64_t* d = warp[in.operands[4]];
    const Type type = in.type;
    const uint8_t variant = in.variant;
    ForLanes(mask,
             [=](int i) { result[i] = Function()(Lane{type, variant, a[i], b[i], c[i], d[i]}); });
  };
}
#define PER_LANE(...) PerLane([](const Lane& x) -> uint64_t { return __VA_ARGS__; })

uint64_t ShiftRight(const Lane& x) {
  return static_cast<uint64_t>(x.Exact(x.a()) >> std::min<uint32_t>(x.raw_b, 64));
}

// The hardware's result for a zero divisor is unspecified, so this one is conspicuous.
uint64_t Divide(const Lane& x, bool remainder) {
  if (x.b() == 0) return 0x5A5A5A5A5A5A5A5A;
  if (!x.type.is_signed()) return remainder ? x.a() % x.b() : x.a() / x.b();
  const auto a = static_cast<int64_t>(x.a());
  const auto b = static_cast<int64_t>(x.b());
  if (b == -1) return remainder ? 0 : -x.a();
  return remainder ? a % b : a / b;
}

uint64_t ExtractField(const Lane& x) {
  const int start = std::min<int>(x.raw_b & 0xFF, x.type.bits);
  const int length = std::min<int>(x.c & 0xFF, x.type.bits);
  if (length == 0) return 0;
  const Type field = {x.type.type_class, static_cast<uint8_t>(length)};
  return field.Extend(static_cast<uint64_t>(x.Exact(x.a()) >> start));
}

uint64_t InsertField(const Lane& x) {
  const int start = x.c & 0xFF;
  const int length = std::min<int>(x.d & 0xFF, 64);
  if (length == 0 || start >= 64) return x.b();
  const uint64_t field = ~uint64_t{0} >> (64 - length) << start;
  return (x.b() & ~field) | (x.a() << start & field);
}

uint64_t PermuteBytes(const Lane& x) {
  const uint64_t bytes = x.b() << 32 | x.a();
  uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const unsigned selector = x.c >> 4 * i;
    uint64_t byte = bytes >> 8 * (selector & 7) & 0xFF;
    if ((selector & 8) != 0) byte = byte >= 0x80 ? 0xFF : 0;
    result |= byte << 8 * i;
  }
  return result;
}

uint64_t ReverseBits(const Lane& x) {
  uint64_t result = 0;
  for (int i = 0; i < x.type.bits; ++i) result = result << 1 | (x.raw_a >> i & 1);
  return result;
}

uint64_t LookUp(const Lane& x) {
  uint64_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((x.d >> row & 1) == 0) continue;
    result |=
        (row & 4 ? x.raw_a : ~x.raw_a) & (row & 2 ? x.raw_b : ~x.raw_b) & (row & 1 ? x.c : ~x.c);
  }
  return result;
}

enum FunnelVariant : uint8_t { kLeft = 1, kClamp = 2 };
uint64_t FunnelShift(const Lane& x) {
  const uint32_t count = x.variant & kClamp ? std::min<uint32_t>(x.c, 32) : x.c & 31;
  const uint64_t both = x.b() << 32 | x.a();
  return x.variant & kLeft ? both << count >> 32 : both >> count;
}

enum CarryVariant : uint8_t {
  kIn = 1,
  kOut = 2,
  kSubtract = 4,
  kLowProduct = 8,
  kHighProduct = 16
};
void AddWithCarry(const Instruction& in, Warp& warp, Mask mask) {
  ForLanes(mask, [&](int i) {
    const Lane x = {in.type, 0, warp[in.operands[1]][i], warp[in.operands[2]][i]};
    const bool product = in.variant & (kLowProduct | kHighProduct);
    const uint64_t first = in.variant & kHighProduct ? x.high_product()
                           : product                 ? x.a() * x.b()
                                                     : x.a();
    const Wide second = Wide{(product ? warp[in.operands[3]][i] : x.b()) & in.type.mask()} +
                        (in.variant & kIn ? warp[kCarry][i] & 1 : 0);
    const Wide sum = Wide{first & in.type.mask()} + (in.variant & kSubtract ? -second : second);
    warp[in.operands[0]][i] = static_cast<uint64_t>(sum);
    if (in.variant & kOut) warp[kCarry][i] = static_cast<uint64_t>(sum >> in.type.bits) & 1;
  });
}

Handler DecodeCarrying(Opcode& opcode, Instruction& in) {
  const std::string_view name = opcode.name;
  in.variant = (name.ends_with('c') ? kIn : 0) | (opcode.Take("cc") ? kOut : 0) |
               (name.starts_with("sub") ? kSubtract : 0) | (opcode.Take("lo") ? kLowProduct : 0) |
               (opcode.Take("hi") ? kHighProduct : 0);
  return AddWithCarry;
}

Handler DecodeComparison(Opcode& opcode, Instruction& in) {
  // A set of the outcomes less (1), equal (2) and greater (4).
  constexpr uint8_t kOutcomes[] = {2, 5, 1, 3, 4, 6, 1, 3, 4, 6};
  const int which = opcode.TakeOneOf({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  if (which < 0) return nullptr;
  in.variant = kOutcomes[which];
  return PER_LANE(x.variant >> (x.a() == x.b() ? 1 : x.less() ? 0 : 2) & 1);
}

Handler Decode(Opcode& opcode, Instruction& in) {
  const std::string_view name = opcode.name;
  if (name == "addc" || name == "subc" || name == "madc" ||
      std::ranges::count(opcode.suffixes, "cc") > 0) {
    return DecodeCarrying(opcode, in);
  }
  if (name == "mul" || name == "mad") {
    // The addend of a plain multiplication is the zero register.
    if (opcode.Take("hi")) return PER_LANE(x.high_product() + x.c);
    return opcode.TakeOneOf({"lo", "wide"}) < 0 ? nullptr : PER_LANE(x.a() * x.b() + x.c);
  }
  if (name == "setp") return DecodeComparison(opcode, in);
  if (name == "shf") {
    in.variant = (opcode.TakeOneOf({"r", "l"}) == 1 ? kLeft : 0) |
                 (opcode.TakeOneOf({"wrap", "clamp"}) == 1 ? kClamp : 0);
    return PER_LANE(FunnelShift(x));
  }
  if (name == "add") return PER_LANE(x.raw_a + x.raw_b);
  if (name == "sub") return PER_LANE(x.raw_a - x.raw_b);
  if (name == "div") return PER_LANE(Divide(x, false));
  if (name == "rem") return PER_LANE(Divide(x, true));
  if (name == "neg") return PER_LANE(-x.raw_a);
  if (name == "abs") return PER_LANE(x.Exact(x.a()) < 0 ? -x.a() : x.a());
  if (name == "min") return PER_LANE(x.less() ? x.a() : x.b());
  if (name == "max") return PER_LANE(x.less() ? x.b() : x.a());
  if (name == "and") return PER_LANE(x.raw_a & x.raw_b);
  if (name == "or") return PER_LANE(x.raw_a | x.raw_b);
  if (name == "xor") return PER_LANE(x.raw_a ^ x.raw_b);
  if (name == "not") return PER_LANE(~x.raw_a);
  if (name == "shl")
    return PER_LANE(static_cast<uint32_t>(x.raw_b) < 64 ? x.raw_a << (x.raw_b & 63) : 0);
  if (name == "shr") return PER_LANE(ShiftRight(x));
  if (name == "popc") return PER_LANE(std::popcount(x.a()));
  if (name == "clz") return PER_LANE(x.type.bits - std::bit_width(x.a()));
  if (name == "brev") return PER_LANE(ReverseBits(x));
  if (name == "bfe") return PER_LANE(ExtractField(x));
  if (name == "bfi") return PER_LANE(InsertField(x));
  if (name == "prmt") return PER_LANE(PermuteBytes(x));
  if (name == "lop3") return PER_LANE(LookUp(x));
  return nullptr;
}

}  // namespace

bool DecodeInteger(Opcode& opcode, Instruction& instruction) {
  if (opcode.types.size() != 1 || instruction.type.is_float() || instruction.type.pair)
    return false;
  instruction.run = Decode(opcode, instruction);
  return instruction.run != nullptr;
}

}  // namespace chorus::stand_in::ptx
