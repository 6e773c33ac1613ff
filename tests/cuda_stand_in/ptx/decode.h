#pragma once

// From an instruction's spelling to its handler. Each family takes the suffixes that it knows; the
// parser rejects an instruction with any left over, so nothing is ever silently ignored.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "tests/cuda_stand_in/ptx/program.h"

namespace chorus::stand_in::ptx {

/// An opcode such as "ld.global.v4.f32", split into its name, types and other suffixes.
struct Opcode {
  explicit Opcode(std::string_view text);

  /// Removes `suffix`, and says whether it was there.
  bool Take(std::string_view suffix);
  /// Removes the first of `choices` that is there and returns its index, or -1.
  int TakeOneOf(std::initializer_list<std::string_view> choices);

  std::string_view name;
  std::vector<Type> types;
  std::vector<std::string_view> suffixes;
  /// How many registers the first two operands have; more than one for a vector.
  int first_size = 1;
  int second_size = 1;
};

/// kNone unless `name` is a type's, such as "u32".
Type ParseType(std::string_view name);

/// Each fills in `instruction`, whose operands and types are set, or returns false.
bool DecodeInteger(Opcode& opcode, Instruction& instruction);
bool DecodeFloat(Opcode& opcode, Instruction& instruction);
bool DecodeConversion(Opcode& opcode, Instruction& instruction);
bool DecodeDataMovement(Opcode& opcode, Instruction& instruction);

/// A float of any format as a double, and back, rounding as the thread is set to.
double ToDouble(Type type, uint64_t bits);
uint64_t FromDouble(Type type, double value);

}  // namespace chorus::stand_in::ptx
