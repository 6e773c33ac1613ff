#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "demo/generate/splitter.h"

namespace demo {

using Tokens = std::vector<int32_t>;

/// A byte-level BPE tokenizer, as GPT-2's and SmolLM2's are. Safe on any thread.
class Tokenizer {
 public:
  /// Reads Hugging Face's tokenizer.json. Unimplemented for one of another kind.
  static absl::StatusOr<Tokenizer> Read(const std::string& path);

  /// With `specials`, text such as "<|im_end|>" becomes that token. Otherwise it stays text.
  /// InvalidArgument unless it is UTF-8.
  absl::StatusOr<Tokens> Encode(std::string_view text, bool specials) const;
  /// A token's bytes, which may be part of a character. Empty for an id that has none.
  std::string_view Decode(int32_t token) const;
  std::optional<int32_t> FindSpecial(std::string_view text) const;
  /// One more than the highest id.
  int64_t size() const { return std::ssize(bytes_); }

 private:
  friend class TokenizerFile;
  struct Added {
    std::string text;
    int32_t token = 0;
    bool special = false;
  };
  struct Merge {
    int32_t rank = 0;
    int32_t token = 0;
  };
  static constexpr int32_t kNoToken = -1;

  absl::Status EncodePlain(std::string_view text, size_t splitter, Tokens& tokens) const;
  void EncodeWord(std::string_view word, Tokens& tokens) const;

  // Longest first.
  std::vector<Added> added_;
  // Each divides the pieces of the one before it, and the last gives words.
  std::vector<Splitter> splitters_;
  std::array<int32_t, 256> token_of_byte_ = {};
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::vector<std::string> bytes_;
};

}  // namespace demo
