#include "demo/generate/tokenizer.h"

#include <algorithm>
#include <queue>

#include "chorus/runtime/core/status.h"

namespace demo {

absl::StatusOr<Tokens> Tokenizer::Encode(std::string_view text, bool specials) const {
  Tokens tokens;
  size_t start = 0;
  for (size_t at = 0; at < text.size();) {
    const auto added = std::ranges::find_if(added_, [&](const Added& candidate) {
      return (specials || !candidate.special) && text.substr(at).starts_with(candidate.text);
    });
    if (added == added_.end()) {
      ++at;
      continue;
    }
    CHORUS_RETURN_IF_ERROR(EncodePlain(text.substr(start, at - start), 0, tokens));
    tokens.push_back(added->token);
    start = at += added->text.size();
  }
  CHORUS_RETURN_IF_ERROR(EncodePlain(text.substr(start), 0, tokens));
  return tokens;
}

absl::Status Tokenizer::EncodePlain(std::string_view text, size_t splitter, Tokens& tokens) const {
  if (splitter == splitters_.size()) {
    EncodeWord(text, tokens);
    return absl::OkStatus();
  }
  CHORUS_ASSIGN_OR_RETURN(const std::vector<std::string_view> pieces,
                          splitters_[splitter].Split(text));
  for (const std::string_view piece : pieces)
    CHORUS_RETURN_IF_ERROR(EncodePlain(piece, splitter + 1, tokens));
  return absl::OkStatus();
}

// Joins the neighbours of the lowest rank, leftmost first, until no pair has a rank.
void Tokenizer::EncodeWord(std::string_view word, Tokens& tokens) const {
  struct Symbol {
    int32_t token;
    int64_t before;
    int64_t after;
  };
  std::vector<Symbol> symbols;
  for (const unsigned char byte : word) {
    // A vocabulary can lack bytes, which Hugging Face's library leaves out too.
    if (token_of_byte_[byte] != kNoToken)
      symbols.push_back({token_of_byte_[byte], std::ssize(symbols) - 1, std::ssize(symbols) + 1});
  }
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].after == std::ssize(symbols)) return nullptr;
    const auto found = merges_.find({symbols[left].token, symbols[symbols[left].after].token});
    return found != merges_.end() ? &found->second : nullptr;
  };
  using Candidate = std::pair<int32_t, int64_t>;  // A rank, and the pair's left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };

  for (int64_t i = 0; i < std::ssize(symbols); ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* const merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    Symbol& right = symbols[symbols[left].after];
    symbols[left] = {merge->token, symbols[left].before, right.after};
    if (right.after < std::ssize(symbols)) symbols[right.after].before = left;
    right.token = kNoToken;
    consider(symbols[left].before);
    consider(left);
  }
  for (const Symbol& symbol : symbols) {
    if (symbol.token != kNoToken) tokens.push_back(symbol.token);
  }
}

std::string_view Tokenizer::Decode(int32_t token) const {
  return token >= 0 && token < size() ? bytes_[token] : std::string_view();
}

std::optional<int32_t> Tokenizer::FindSpecial(std::string_view text) const {
  const auto found = std::ranges::find(added_, text, &Added::text);
  return found != added_.end() ? std::optional(found->token) : std::nullopt;
}

}  // namespace demo
