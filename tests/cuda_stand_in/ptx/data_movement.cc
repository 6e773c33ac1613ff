// Moves, loads, stores, atomics and shuffles. Every access is checked for range and alignment.

#include <cuda.h>

#include <algorithm>
#include <cstring>

#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/ptx/decode.h"
#include "tests/cuda_stand_in/ptx/warp.h"

namespace chorus::stand_in::ptx {
namespace {

/// Finds the bytes that the lanes of one instruction address.
class Accessor {
 public:
  Accessor(const Instruction& in, Warp& warp, Register address)
      : warp_(warp),
        base_(warp[address]),
        offset_(in.offset),
        space_(in.space),
        size_(in.vector * in.type.bits / 8) {}

  std::byte* At(int lane, bool writes) {
    std::byte* const bytes = Find(lane);
    const uint64_t address = base_[lane] + offset_;
    if (warp_.launch->footprint != nullptr && address - begin_ < starts_)
      warp_.launch->footprint->Add(address, size_, writes);
    return bytes;
  }

 private:
  std::byte* Find(int lane) {
    uint64_t address = base_[lane] + offset_;
    if ((address & (size_ - 1)) != 0) {
      throw Failure{CUDA_ERROR_MISALIGNED_ADDRESS,
                    Text("a misaligned access of ", size_, " bytes")};
    }
    if (address - begin_ < starts_) return bytes_ + (address - begin_);

    Space space = space_;
    if (space == Space::kGeneric) {
      for (const Space window : {Space::kShared, Space::kLocal, Space::kParameter}) {
        if (address >> 48 == WindowOf(window) >> 48) space = window;
      }
    }
    if (space > Space::kGlobal) return Within(Window(space, lane), static_cast<uint32_t>(address));
    const Allocation& found = warp_.launch->memory->Reach(warp_.launch->device, address, size_);
    begin_ = found.address;
    starts_ = found.size - size_ + 1;
    bytes_ = found.bytes;
    return bytes_ + (address - begin_);
  }

  std::span<std::byte> Window(Space space, int lane) const {
    if (space == Space::kShared) return warp_.shared;
    if (space == Space::kLocal) {
      return std::span(warp_.local).subspan(lane * warp_.local_bytes, warp_.local_bytes);
    }
    return const_cast<std::vector<std::byte>&>(warp_.launch->parameters);
  }

  std::byte* Within(std::span<std::byte> window, uint64_t offset) const {
    if (offset + size_ <= window.size()) return &window[offset];
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS, "shared, local or parameter memory is overrun"};
  }

  Warp& warp_;
  const uint64_t* base_;
  const int64_t offset_;
  const Space space_;
  const uint64_t size_;
  // The global allocation that the last lane used, and how many addresses an access may start at.
  uint64_t begin_ = 0;
  uint64_t starts_ = 0;
  std::byte* bytes_ = nullptr;
};

template <class T>
void Load(const Instruction& in, Warp& warp, Mask mask) {
  Accessor memory(in, warp, in.operands[in.vector]);
  ForLanes(mask, [&, type = in.type, count = in.vector](int lane) {
    const std::byte* bytes = memory.At(lane, false);
    for (int k = 0; k < count; ++k) {
      T value;
      std::memcpy(&value, bytes + k * sizeof(T), sizeof(T));
      warp[in.operands[k]][lane] = type.Extend(value);
    }
  });
}

template <class T>
void Store(const Instruction& in, Warp& warp, Mask mask) {
  Accessor memory(in, warp, in.operands[0]);
  ForLanes(mask, [&, count = in.vector](int lane) {
    std::byte* bytes = memory.At(lane, true);
    for (int k = 0; k < count; ++k) {
      const auto value = static_cast<T>(warp[in.operands[1 + k]][lane]);
      std::memcpy(bytes + k * sizeof(T), &value, sizeof(T));
    }
  });
}

enum AtomicVariant : uint8_t { kAdd, kExchange, kCompareAndSwap, kMin, kMax, kAnd, kOr, kXor };

uint64_t Combine(const Instruction& in, uint64_t old, uint64_t value, uint64_t replacement) {
  const Type type = in.type;
  const bool less =
      type.is_signed() ? static_cast<int64_t>(old) < static_cast<int64_t>(value) : old < value;
  switch (in.variant) {
    case kAdd:
      return type.is_float() ? FromDouble(type, ToDouble(type, old) + ToDouble(type, value))
                             : old + value;
    case kExchange:
      return value;
    case kCompareAndSwap:
      return old == value ? replacement : old;
    case kMin:
      return less ? old : value;
    case kMax:
      return less ? value : old;
    case kAnd:
      return old & value;
    case kOr:
      return old | value;
    default:
      return old ^ value;
  }
}

void Atomic(const Instruction& in, Warp& warp, Mask mask) {
  Accessor memory(in, warp, in.operands[1]);
  ForLanes(mask, [&](int lane) {
    std::byte* bytes = memory.At(lane, true);
    uint64_t old = 0;
    std::memcpy(&old, memory.At(lane, false), in.type.bits / 8);
    const uint64_t updated =
        Combine(in, in.type.Extend(old), in.type.Extend(warp[in.operands[2]][lane]),
                warp[in.operands[3]][lane]);
    std::memcpy(bytes, &updated, in.type.bits / 8);
    warp[in.operands[0]][lane] = old;
  });
}

void MoveWithOffset(const Instruction& in, Warp& warp, Mask mask) {
  uint64_t* result = warp[in.operands[0]];
  const uint64_t* source = warp[in.operands[1]];
  ForLanes(mask, [=, offset = in.offset](int i) { result[i] = source[i] + offset; });
}

void Pack(const Instruction& in, Warp& warp, Mask mask) {
  const Type part = {Type::kBits, static_cast<uint8_t>(in.type.bits / in.vector)};
  ForLanes(mask, [&](int i) {
    uint64_t whole = 0;
    for (int k = 0; k < in.vector; ++k)
      whole |= part.Extend(warp[in.operands[1 + k]][i]) << k * part.bits;
    warp[in.operands[0]][i] = whole;
  });
}

void Unpack(const Instruction& in, Warp& warp, Mask mask) {
  ForLanes(mask, [&](int i) {
    const uint64_t whole = warp[in.operands[in.vector]][i];
    for (int k = 0; k < in.vector; ++k)
      warp[in.operands[k]][i] = whole >> k * (in.type.bits / in.vector);
  });
}

void Select(const Instruction& in, Warp& warp, Mask mask) {
  uint64_t* result = warp[in.operands[0]];
  const uint64_t* yes = warp[in.operands[1]];
  const uint64_t* no = warp[in.operands[2]];
  const uint64_t* condition = warp[in.operands[3]];
  ForLanes(mask, [=](int i) { result[i] = no[i] ^ ((no[i] ^ yes[i]) & -(condition[i] & 1)); });
}

enum ShuffleVariant : uint8_t { kUp, kDown, kButterfly, kIndex };

void Shuffle(const Instruction& in, Warp& warp, Mask mask) {
  uint64_t values[kWarpSize];
  std::copy_n(warp[in.operands[1]], kWarpSize, values);
  ForLanes(mask, [&](int lane) {
    const int argument = warp[in.operands[2]][lane] & 31;
    const uint64_t control = warp[in.operands[3]][lane];
    const int segment = control >> 8 & 31;
    const int bound = (lane & segment) | (control & 31 & ~segment);
    int source = in.variant == kUp          ? lane - argument
                 : in.variant == kDown      ? lane + argument
                 : in.variant == kButterfly ? lane ^ argument
                                            : (lane & segment) | (argument & ~segment);
    const bool in_range = in.variant == kUp ? source >= bound : source <= bound;
    if (!in_range) source = lane;
    Require((mask >> source & 1) != 0, "a shuffle reads a lane that takes no part in it");
    warp[in.operands[0]][lane] = values[source];
    warp[in.predicate][lane] = in_range;
  });
}

void Vote(const Instruction& in, Warp& warp, Mask mask) {
  Mask yes = 0;
  ForLanes(mask, [&](int i) { yes |= static_cast<Mask>(warp[in.operands[1]][i] & 1) << i; });
  const uint64_t results[] = {yes, yes != 0, yes == mask};
  ForLanes(mask, [&](int i) { warp[in.operands[0]][i] = results[in.variant]; });
}

Space TakeSpace(Opcode& opcode) {
  constexpr Space kSpaces[] = {Space::kGeneric, Space::kGlobal, Space::kGlobal,
                               Space::kShared,  Space::kLocal,  Space::kParameter};
  return kSpaces[1 + opcode.TakeOneOf({"global", "const", "shared", "local", "param"})];
}

Handler DecodeAccess(Opcode& opcode, Instruction& in) {
  // The parser has already placed the parameters of a call in local memory.
  const Space space = TakeSpace(opcode);
  if (space != Space::kParameter || in.space != Space::kLocal) in.space = space;
  for (const char* hint : {"nc", "volatile", "relaxed", "gpu", "sys", "cta", "ca", "cg", "cs"}) {
    opcode.Take(hint);
  }
  if (opcode.name == "atom" || opcode.name == "red") {
    if (opcode.name == "red") in.operands = {kSink, in.operands[0], in.operands[1], kZero};
    opcode.Take("noftz");
    in.variant = opcode.TakeOneOf({"add", "exch", "cas", "min", "max", "and", "or", "xor"});
    return in.variant > kXor ? nullptr : Atomic;
  }
  in.vector = 1 << (1 + opcode.TakeOneOf({"v2", "v4"}));
  constexpr Handler kLoads[] = {Load<uint8_t>, Load<uint16_t>, Load<uint32_t>, Load<uint64_t>};
  constexpr Handler kStores[] = {Store<uint8_t>, Store<uint16_t>, Store<uint32_t>, Store<uint64_t>};
  if (in.type.bits < 8) return nullptr;
  const int width = std::countr_zero(in.type.bits / 8U);
  return opcode.name == "st" ? kStores[width] : kLoads[width];
}

Handler Decode(Opcode& opcode, Instruction& in) {
  const std::string_view name = opcode.name;
  if (name == "ld" || name == "ldu" || name == "st" || name == "atom" || name == "red") {
    return DecodeAccess(opcode, in);
  }
  if (name == "mov") {
    in.vector = std::max(opcode.first_size, opcode.second_size);
    return opcode.first_size > 1 ? Unpack : opcode.second_size > 1 ? Pack : MoveWithOffset;
  }
  if (name == "cvta") {
    const uint64_t window = WindowOf(TakeSpace(opcode));
    in.offset += opcode.Take("to") ? -window : window;
    return MoveWithOffset;
  }
  if (name == "selp") return Select;
  if (name == "shfl" && opcode.Take("sync")) {
    in.flow = Flow::kWarpSync;
    in.members = in.operands[4];
    in.variant = opcode.TakeOneOf({"up", "down", "bfly", "idx"});
    return in.variant > kIndex ? nullptr : Shuffle;
  }
  if (name == "vote" && opcode.Take("sync")) {
    in.flow = Flow::kWarpSync;
    in.members = in.operands[2];
    in.variant = opcode.TakeOneOf({"ballot", "any", "all"});
    return in.variant > 2 ? nullptr : Vote;
  }
  return nullptr;
}

}  // namespace

bool DecodeDataMovement(Opcode& opcode, Instruction& instruction) {
  instruction.run = Decode(opcode, instruction);
  return instruction.run != nullptr;
}

}  // namespace chorus::stand_in::ptx
