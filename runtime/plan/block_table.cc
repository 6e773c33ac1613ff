#include "chorus/runtime/plan/block_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "chorus/runtime/core/status.h"

namespace chorus::plan {
namespace {

enum Column { kLower, kUpper, kSize, kId };
constexpr std::array<std::string_view, 4> kColumnNames = {"lower", "upper", "size", "id"};
constexpr int kMaxRowsAboveHeader = 100;
constexpr size_t kMaxColumns = 16384;

std::string FromUtf16(std::string_view text) {
  const bool big_endian = text[0] == '\xFE';
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(text[at + big_endian]) |
           static_cast<uint8_t>(text[at + !big_endian]) << 8;
  };
  std::string utf8;
  for (size_t at = 2; at + 1 < text.size(); at += 2) {
    uint32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < text.size()) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at += 2) & 0x3FF));
    }
    const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    utf8 += static_cast<char>((more == 0 ? 0 : 0xFF80 >> more) | code >> 6 * more);
    for (int i = more - 1; i >= 0; --i) utf8 += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }
  return utf8;
}

// Splits text into rows of trimmed fields, with quotes as in RFC 4180.
class RowReader {
 public:
  RowReader(std::string_view text, char separator) : text_(text), separator_(separator) {}

  // The line that the latest row starts on.
  int64_t line() const { return line_; }
  const std::vector<std::string>& fields() const { return fields_; }
  bool in_quotes() const { return in_quotes_; }

  bool AtLastRow() const { return text_.find_first_not_of(" \t\r\n,;|", at_) == text_.npos; }

  bool Next() {
    if (at_ == text_.size()) return false;
    line_ = next_line_;
    fields_.assign(1, "");
    for (bool blank = true; at_ < text_.size();) {
      const char c = text_[at_++];
      if (c == '\r' && Peek() == '\n') continue;
      const bool ends_line = c == '\n' || c == '\r';
      next_line_ += ends_line;
      if (in_quotes_ && c == '"' && Peek() == '"') {
        fields_.back() += text_[at_++];
      } else if (c == '"' && (in_quotes_ || blank)) {
        in_quotes_ = !in_quotes_;
      } else if (!in_quotes_ && ends_line) {
        break;
      } else if (!in_quotes_ && c == separator_ && fields_.size() < kMaxColumns) {
        fields_.emplace_back();
        blank = true;
      } else {
        fields_.back() += c;
        blank = blank && absl::ascii_isspace(c);
      }
    }
    for (std::string& field : fields_) {
      if (field.find("\xC2\xA0") != field.npos) absl::StrReplaceAll({{"\xC2\xA0", " "}}, &field);
      absl::StripAsciiWhitespace(&field);
    }
    return true;
  }

 private:
  char Peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  std::string_view text_;
  char separator_;
  size_t at_ = 0;
  int64_t line_ = 0, next_line_ = 1;
  bool in_quotes_ = false;
  std::vector<std::string> fields_;
};

struct Header {
  /// Just past the header.
  RowReader rows;
  std::vector<std::string> names;
  /// By Column; the number of names for one that is absent.
  std::array<size_t, 4> places;
};

absl::StatusOr<Header> FindHeader(std::string_view text) {
  std::string_view nearest_lacks;
  for (const char separator : {',', ';', '\t', '|'}) {
    RowReader rows(text, separator);
    for (int row = 0; row <= kMaxRowsAboveHeader && rows.Next(); ++row) {
      std::vector<std::string> names = rows.fields();
      for (std::string& name : names) absl::AsciiStrToLower(&name);
      std::array<size_t, 4> places;
      for (size_t c = 0; c < places.size(); ++c) {
        places[c] = std::ranges::find(names, kColumnNames[c]) - names.begin();
      }
      const auto absent = std::count(places.begin(), places.begin() + kId, names.size());
      if (absent == 1)
        nearest_lacks = kColumnNames[std::ranges::find(places, names.size()) - places.begin()];
      if (absent > 0) continue;
      for (const std::string_view name : kColumnNames) {
        if (std::ranges::count(names, name) <= 1) continue;
        return InvalidArgument("line ", rows.line(), ": the header names '", name, "' twice");
      }
      return Header{rows, std::move(names), places};
    }
  }
  return InvalidArgument(nearest_lacks.empty()
                             ? "there is no header"
                             : Cat("the header has no column '", nearest_lacks, "'"),
                         "; start the table with the row id,lower,upper,size");
}

// A spreadsheet may write 12 as 12.0 or 12,00, but 12.000 could also be twelve thousand.
std::optional<int64_t> ParseWholeNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view rest(end, text.end());
  const bool zeros = rest.size() > 1 && (rest.size() != 4 || value == 0) &&
                     (rest[0] == '.' || rest[0] == ',') &&
                     rest.find_first_not_of('0', 1) == rest.npos;
  return error == std::errc() && (rest.empty() || zeros) ? std::optional(value) : std::nullopt;
}

absl::StatusOr<Block> ParseRow(const std::vector<std::string>& fields, const Header& header) {
  const size_t width = header.names.size();
  if (fields.size() > width &&
      !std::all_of(fields.begin() + static_cast<int64_t>(width), fields.end(),
                   [](const std::string& field) { return field.empty(); })) {
    return InvalidArgument("the row has ", fields.size(), " fields, but the header has ", width);
  }
  std::array<int64_t, 3> numbers;
  for (const Column column : {kLower, kUpper, kSize}) {
    const size_t place = header.places[column];
    if (place >= fields.size() || fields[place].empty()) {
      return InvalidArgument("the row has no ", kColumnNames[column], "; is the file truncated?");
    }
    const std::optional<int64_t> number = ParseWholeNumber(fields[place]);
    if (!number) {
      return InvalidArgument(kColumnNames[column], " is '",
                             absl::CHexEscape(fields[place].substr(0, 40)),
                             "'; write a whole number below 2^63, in digits only");
    }
    numbers[column] = *number;
  }
  const Block block = {numbers[kLower], numbers[kUpper], numbers[kSize]};
  if (block.size < 0) return InvalidArgument("size is negative: ", block.size);
  if (block.upper <= block.lower) {
    return InvalidArgument("upper is exclusive and must be above lower, but they are ", block.upper,
                           " and ", block.lower);
  }
  return block;
}

// A spreadsheet's last row may sum the others.
bool IsTotalRow(const std::vector<std::string>& fields, const Header& header, int64_t sum) {
  const size_t id = header.places[kId], size = header.places[kSize];
  if (id >= fields.size() || size >= fields.size() || !header.rows.AtLastRow()) return false;
  const std::string label = absl::AsciiStrToLower(fields[id]);
  return (label == "total" || label == "totals" || label == "grand total") &&
         ParseWholeNumber(fields[size]) == sum;
}

}  // namespace

absl::StatusOr<BlockTable> ParseBlockTable(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return ParseBlockTable("\xEF\xBB\xBF" + FromUtf16(text));
  }
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xD0\xCF\x11\xE0")) {
    return InvalidArgument("this is a workbook or an archive; save the table as CSV");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.ends_with('\x1A')) text.remove_suffix(1);
  CHORUS_ASSIGN_OR_RETURN(Header header, FindHeader(text));

  BlockTable table;
  constexpr int64_t kMaxTotal = int64_t{1} << 62;
  int64_t room = kMaxTotal;
  const std::vector<std::string> header_row = header.rows.fields();
  while (header.rows.Next()) {
    const std::vector<std::string>& fields = header.rows.fields();
    const std::string where = Cat("line ", header.rows.line());
    if (header.rows.in_quotes()) return InvalidArgument(where, ": a quote is never closed");
    if (fields == header_row || std::ranges::all_of(fields, &std::string::empty)) continue;
    const absl::StatusOr<Block> block = ParseRow(fields, header);
    const bool remark = fields[0].starts_with('#') || fields[0].starts_with("```");
    if (!block.ok() && fields.size() == 1 && remark) continue;
    if (IsTotalRow(fields, header, kMaxTotal - room)) continue;
    if (!block.ok()) return WithContext(block.status(), where);
    if (block->size >= room) return ResourceExhausted(where, ": the sizes add up to 2^62 or more");
    if (table.blocks.size() == BlockTable::kMaxRows) {
      return ResourceExhausted(where, ": the table is over the limit of ", BlockTable::kMaxRows,
                               " rows");
    }
    room -= block->size;
    const size_t id = header.places[kId];
    table.ids.push_back(id == header.names.size() ? Cat(table.blocks.size())
                        : id < fields.size()      ? fields[id]
                                                  : "");
    table.blocks.push_back(*block);
  }
  return table;
}

std::string FormatBlockTable(const BlockTable& table, std::span<const int64_t> offsets) {
  std::string text = "id,lower,upper,size,offset\n";
  for (size_t row = 0; row < table.blocks.size(); ++row) {
    const std::string& id = table.ids[row];
    const bool plain = id.find_first_of(",\"\r\n") == id.npos;
    text += plain ? id : Cat("\"", absl::StrReplaceAll(id, {{"\"", "\"\""}}), "\"");
    const auto [lower, upper, size] = table.blocks[row];
    absl::StrAppend(&text, ",", lower, ",", upper, ",", size, ",", offsets[row], "\n");
  }
  return text;
}

}  // namespace chorus::plan
