// Reads tokenizer.json.

#include <algorithm>

#include "demo/generate/json_file.h"
#include "demo/generate/tokenizer.h"

namespace demo {
namespace {

using chorus::InvalidArgument;
using chorus::Unimplemented;
using Json = nlohmann::json;

// A contraction; or letters, digits or signs with one space before them; or white space, less the
// space that goes with the next word.
constexpr std::string_view kWords =
    R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\p{White_Space}\p{L}\p{N}]+))"
    R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";
constexpr std::string_view kDigits = R"(\p{N}|\P{N}+)";

// The file spells each byte as one character: a visible Latin-1 byte as itself, and the others as
// U+0100 and so on.
std::array<std::string, 256> ByteSpellings() {
  std::array<std::string, 256> spellings;
  for (int byte = 0, hidden = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = visible ? byte : 0x100 + hidden++;
    if (code >= 0x80) spellings[byte] += static_cast<char>(0xC0 | code >> 6);
    spellings[byte] += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
  }
  return spellings;
}

// Refuses a setting that would change the ids.
absl::Status CheckUnset(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const Json value = object.value(key, Json());
    if (!value.is_null() && value != false && value != "")
      return Unimplemented("'", key, "' is not supported");
  }
  return absl::OkStatus();
}

}  // namespace

class TokenizerFile {
 public:
  absl::Status Read(const Json& file) {
    const Json& model = file.at("model");
    if (model.value("type", "BPE") != "BPE") return Unimplemented("only BPE is supported");
    CHORUS_RETURN_IF_ERROR(CheckUnset(file, {"normalizer"}));
    CHORUS_RETURN_IF_ERROR(CheckUnset(model, {"byte_fallback", "ignore_merges", "unk_token",
                                              "continuing_subword_prefix", "end_of_word_suffix"}));
    CHORUS_RETURN_IF_ERROR(ReadSplitters(file.at("pre_tokenizer")));
    tokenizer.bytes_.reserve(model.at("vocab").size() + file.at("added_tokens").size());
    CHORUS_RETURN_IF_ERROR(ReadVocabulary(model.at("vocab")));
    ReadMerges(model.at("merges"), model.at("vocab"));
    return ReadAdded(file.at("added_tokens"));
  }

  Tokenizer tokenizer;

 private:
  absl::Status ReadSplitters(const Json& rule) {
    const Json rules =
        rule.at("type") == "Sequence" ? rule.at("pretokenizers") : Json::array({rule});
    for (const Json& step : rules) {
      const bool last = &step == &rules.back();
      const bool known =
          last ? step.at("type") == "ByteLevel" && step.value("use_regex", true)
               : step.at("type") == "Digits" && step.value("individual_digits", false);
      if (!known) return Unimplemented("the pre-tokenizer ", step.dump(), " is not supported");
      CHORUS_RETURN_IF_ERROR(CheckUnset(step, {"add_prefix_space"}));
      CHORUS_ASSIGN_OR_RETURN(tokenizer.splitters_.emplace_back(),
                              Splitter::Compile(last ? kWords : kDigits));
    }
    return absl::OkStatus();
  }

  absl::Status SetBytes(int64_t token, std::string bytes) {
    constexpr int64_t kMostTokens = 1 << 24;
    if (token < 0 || token >= kMostTokens)
      return InvalidArgument("it has a token numbered ", token);
    tokenizer.bytes_.resize(std::max(tokenizer.size(), token + 1));
    tokenizer.bytes_[token] = std::move(bytes);
    return absl::OkStatus();
  }

  absl::Status ReadVocabulary(const Json& vocabulary) {
    absl::flat_hash_map<std::string, char> byte_of;
    for (int byte = 0; const std::string& spelling : ByteSpellings()) {
      byte_of[spelling] = static_cast<char>(byte);
      tokenizer.token_of_byte_[byte++] = vocabulary.value(spelling, Tokenizer::kNoToken);
    }
    for (const auto& [spelling, token] : vocabulary.items()) {
      std::string bytes;
      for (size_t at = 0, length = 0; at < spelling.size(); at += length) {
        length = static_cast<unsigned char>(spelling[at]) < 0x80 ? 1 : 2;
        const auto byte = byte_of.find(spelling.substr(at, length));
        if (byte != byte_of.end()) bytes += byte->second;
      }
      CHORUS_RETURN_IF_ERROR(SetBytes(token.get<int64_t>(), std::move(bytes)));
    }
    return absl::OkStatus();
  }

  // Older files have "a b" where newer ones have ["a", "b"].
  void ReadMerges(const Json& merges, const Json& vocabulary) {
    const auto token = [&](const std::string& spelling) {
      return vocabulary.at(spelling).get<int32_t>();
    };
    for (int32_t rank = 0; const Json& merge : merges) {
      const std::string both =
          merge.is_string() ? merge.get<std::string>()
                            : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>();
      const std::string left = both.substr(0, both.find(' '));
      const std::string right = both.substr(both.find(' ') + 1);
      tokenizer.merges_[{token(left), token(right)}] = {rank++, token(left + right)};
    }
  }

  absl::Status ReadAdded(const Json& entries) {
    for (const Json& entry : entries) {
      CHORUS_RETURN_IF_ERROR(CheckUnset(entry, {"single_word", "lstrip", "rstrip"}));
      const Tokenizer::Added added = {entry.at("content"), entry.at("id"), entry.at("special")};
      CHORUS_RETURN_IF_ERROR(SetBytes(added.token, added.special ? "" : added.text));
      if (!added.text.empty()) tokenizer.added_.push_back(added);
    }
    std::ranges::sort(tokenizer.added_, std::greater(),
                      [](const auto& added) { return added.text.size(); });
    return absl::OkStatus();
  }
};

absl::StatusOr<Tokenizer> Tokenizer::Read(const std::string& path) {
  TokenizerFile file;
  CHORUS_RETURN_IF_ERROR(
      UseJsonFile(path, [&](const Json& contents) { return file.Read(contents); }));
  return std::move(file.tokenizer);
}

}  // namespace demo
