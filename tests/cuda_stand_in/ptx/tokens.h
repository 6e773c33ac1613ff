#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/cuda_stand_in/ptx/program.h"

namespace chorus::stand_in::ptx {

/// A cursor over the words and punctuation of PTX. A word keeps its dots, as in "ld.global.f32".
class Tokens {
 public:
  explicit Tokens(std::string_view text);

  bool ended() const { return position_ >= tokens_.size(); }
  /// Empty at the end.
  std::string_view Peek(size_t ahead = 0) const;
  std::string_view Next();
  bool Accept(std::string_view token);
  void Expect(std::string_view token);
  /// Moves past the next `token`.
  void SkipPast(std::string_view token);
  /// Moves past the '}' that closes the '{' here.
  void SkipBlock();

  bool AtNumber() const;
  /// The bits of an integer, or of a float written in hexadecimal.
  uint64_t Number();

  size_t position() const { return position_; }
  void Seek(size_t position) { position_ = position; }
  int line() const;
  /// Throws CUDA_ERROR_INVALID_PTX.
  [[noreturn]] void Fail(const std::string& message) const;

 private:
  struct Token {
    std::string_view text;
    int line;
  };

  std::vector<Token> tokens_;
  size_t position_ = 0;
};

/// A declaration after its state space, such as `.align 4 .b8 name[16]` or `.b32 %r<8>`.
struct Declaration {
  static Declaration Parse(Tokens& tokens);
  size_t size() const { return count * element_size; }

  std::string_view name;
  size_t alignment = 1;
  size_t element_size = 1;
  size_t count = 1;
  /// It declares the registers name0, name1 and so on.
  bool numbered = false;
};

}  // namespace chorus::stand_in::ptx
