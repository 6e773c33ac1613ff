#include "demo/generate/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

namespace demo {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

absl::Status ToStatus(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return absl::InvalidArgumentError(reinterpret_cast<const char*>(message));
}

}  // namespace

absl::StatusOr<Splitter> Splitter::Compile(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* const code =
      pcre2_compile(Units(pattern), pattern.size(), PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return ToStatus(error);
  Splitter splitter;
  splitter.code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  return splitter;
}

absl::StatusOr<std::vector<std::string_view>> Splitter::Split(std::string_view text) const {
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                pcre2_match_data_free);
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size(); start += pieces.back().size()) {
    // The first match checks the whole text's encoding.
    const int outcome =
        pcre2_match(static_cast<const pcre2_code*>(code_.get()), Units(text), text.size(), start,
                    PCRE2_NOTEMPTY | (start > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(), nullptr);
    if (outcome < 0) return ToStatus(outcome);
    pieces.push_back(text.substr(start, pcre2_get_ovector_pointer(match.get())[1] - start));
  }
  return pieces;
}

}  // namespace demo
