#include "tests/cuda_stand_in/ptx/tokens.h"

#include <cuda.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/ptx/decode.h"

namespace chorus::stand_in::ptx {
namespace {

bool IsWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '.' || c == '%' ||
         c == '$';
}

size_t LengthThrough(std::string_view text, std::string_view end) {
  const size_t found = text.find(end, 1);
  return found == std::string_view::npos ? text.size() : found + end.size();
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  for (int line = 1; !text.empty();) {
    size_t length = 1;
    if (text.starts_with("//") || text.starts_with("/*")) {
      length = LengthThrough(text, text[1] == '/' ? "\n" : "*/");
    } else if (!std::isspace(static_cast<unsigned char>(text[0]))) {
      if (text[0] == '"') length = LengthThrough(text, "\"");
      while (IsWordCharacter(text[0]) && length < text.size() && IsWordCharacter(text[length]))
        ++length;
      tokens_.push_back({text.substr(0, length), line});
    }
    line += static_cast<int>(std::count(text.begin(), text.begin() + length, '\n'));
    text.remove_prefix(length);
  }
}

std::string_view Tokens::Peek(size_t ahead) const {
  return position_ + ahead < tokens_.size() ? tokens_[position_ + ahead].text : std::string_view();
}

std::string_view Tokens::Next() {
  if (ended()) Fail("the text ends too soon");
  return tokens_[position_++].text;
}

bool Tokens::Accept(std::string_view token) {
  if (Peek() != token) return false;
  ++position_;
  return true;
}

void Tokens::Expect(std::string_view token) {
  if (!Accept(token)) Fail(Text("expected '", token, "' before '", Peek(), "'"));
}

void Tokens::SkipPast(std::string_view token) {
  while (Next() != token) {
  }
}

void Tokens::SkipBlock() {
  Expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view token = Next();
    depth += (token == "{") - (token == "}");
  }
}

bool Tokens::AtNumber() const {
  return !ended() && (Peek() == "-" || std::isdigit(static_cast<unsigned char>(Peek()[0])));
}

uint64_t Tokens::Number() {
  const bool negative = Accept("-");
  std::string_view digits = Next();
  const bool hexadecimal =
      digits.size() > 2 && digits[0] == '0' && std::string_view("xXfFdD").find(digits[1]) < 6;
  if (hexadecimal) digits.remove_prefix(2);
  if (digits.ends_with('U')) digits.remove_suffix(1);
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value, hexadecimal ? 16 : 10);
  if (parsed.ec != std::errc() || parsed.ptr != end) Fail(Text("'", digits, "' is not a number"));
  return negative ? -value : value;
}

int Tokens::line() const {
  return tokens_.empty() ? 1 : tokens_[std::min(position_, tokens_.size() - 1)].line;
}

void Tokens::Fail(const std::string& message) const {
  throw Failure{CUDA_ERROR_INVALID_PTX, Text("line ", line(), ": ", message)};
}

Declaration Declaration::Parse(Tokens& tokens) {
  Declaration declaration;
  bool pointee = false;  // After .ptr, an alignment is that of the memory pointed at.
  while (tokens.Peek().starts_with('.')) {
    const std::string_view word = tokens.Next().substr(1);
    pointee |= word.starts_with("ptr");
    if (word.ends_with("align")) {
      const size_t alignment = tokens.Number();
      if (!pointee) declaration.alignment = alignment;
    } else if (const Type type = ParseType(word); type.type_class != Type::kNone) {
      declaration.element_size = (type.bits + 7) / 8 * (type.pair ? 2 : 1);
    }
  }
  declaration.alignment = std::max(declaration.alignment, declaration.element_size);
  declaration.name = tokens.Next();
  if (tokens.Accept("<")) {
    declaration.numbered = true;
    declaration.count = tokens.Number();
    tokens.Expect(">");
  }
  while (tokens.Accept("[")) {
    declaration.count *= tokens.AtNumber() ? tokens.Number() : 0;
    tokens.Expect("]");
  }
  return declaration;
}

}  // namespace chorus::stand_in::ptx
