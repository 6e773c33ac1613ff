#pragma once

// PTX, decoded for execution one warp at a time.

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace chorus::stand_in::ptx {

inline constexpr int kWarpSize = 32;

/// One bit per lane.
using Mask = uint32_t;
/// An index into a warp's registers. Immediates and special registers have one too.
using Register = uint32_t;

/// The registers that every kernel has. The first four are triples: x, y, z.
enum FixedRegister : Register {
  kThreadId = 0,
  kBlockSize = 3,
  kBlockId = 6,
  kGridSize = 9,
  kLaneId = 12,
  kZero,
  kSink,
  kCarry,
  kScratch,  // Four of them.
  kFixedRegisters = kScratch + 4,
};

struct Type {
  enum Class : uint8_t { kNone, kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate };

  bool is_float() const { return type_class == kFloat || type_class == kBrainFloat; }
  bool is_signed() const { return type_class == kSigned; }
  uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
  /// The low bits of `value`, extended to 64. The rest of a register is never looked at.
  uint64_t Extend(uint64_t value) const {
    const uint64_t sign = uint64_t{is_signed()} << (bits - 1);
    return ((value & mask()) ^ sign) - sign;
  }

  Type::Class type_class = kNone;
  uint8_t bits = 64;
  /// Two values in one register, as in f16x2.
  bool pair = false;
};

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter };

/// What an instruction does to the flow of its lanes.
enum class Flow : uint8_t { kNext, kBranch, kExit, kWarpSync, kBarrier };

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction&, Warp&, Mask);

struct Instruction {
  Handler run = nullptr;
  /// The plain operation, when `run` adds rounding, flushing or narrow formats around it.
  Handler inner = nullptr;
  Flow flow = Flow::kNext;
  /// Lanes take part if the guard differs from `guard_negated`.
  Register guard = kZero;
  bool guard_negated = true;
  /// In the order of the text, with vectors flattened; kZero beyond the last.
  std::array<Register, 9> operands;
  /// The second result of a shuffle.
  Register predicate = kSink;
  /// The lanes that a kWarpSync instruction waits for.
  Register members = kZero;
  Type type;
  Type source_type;
  Space space = Space::kGeneric;
  uint8_t vector = 1;
  /// Which comparison, shuffle or the like; the handler gives it meaning.
  uint8_t variant = 0;
  bool flush = false;
  bool saturate = false;
  bool to_integer = false;
  int rounding = 0;  // As for fesetround.
  /// Added to an address; or the target of a branch.
  int64_t offset = 0;
  int line = 0;
};

struct Parameter {
  size_t offset;
  size_t size;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> instructions;
  std::vector<Parameter> parameters;
  std::vector<std::pair<Register, uint64_t>> constants;
  Register registers = kFixedRegisters;
  size_t parameter_bytes = 0;
  size_t shared_bytes = 0;
  size_t local_bytes = 0;
  uint64_t max_threads = 1024;
  bool has_barrier = false;
};

struct Module {
  int architecture = 0;
  std::map<std::string, std::shared_ptr<const Kernel>, std::less<>> kernels;
};

/// Where a space other than the global one appears among generic addresses.
constexpr uint64_t WindowOf(Space space) {
  return space <= Space::kGlobal ? 0 : uint64_t{0x0CD0U + static_cast<unsigned>(space)} << 48;
}

}  // namespace chorus::stand_in::ptx
