#include "chorus/runtime/plan/block_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "chorus/runtime/core/lfs_pointer.h"
#include "chorus/runtime/core/status.h"

namespace chorus::plan {
namespace {

// Those before kId are required.
enum Column { kLower, kUpper, kSize, kId, kAlignment, kOffset, kColumns };
constexpr std::array<std::string_view, kColumns> kColumnNames = {"lower", "upper",     "size",
                                                                 "id",    "alignment", "offset"};
// Each of these serves if the column's own name is absent.
constexpr std::pair<std::string_view, Column> kOtherNames[] = {
    {"buffer_id", kId}, {"buffer", kId}, {"align", kAlignment}};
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
  std::array<size_t, kColumns> places;

  bool Has(Column column) const { return places[column] < names.size(); }
  /// The latest row's field; empty if the row or the table has none.
  std::string_view Field(Column column) const {
    const bool present = Has(column) && places[column] < rows.fields().size();
    return present ? std::string_view(rows.fields()[places[column]]) : "";
  }
};

absl::StatusOr<Header> FindHeader(std::string_view text) {
  std::string_view nearest_lacks;
  for (const char separator : {',', ';', '\t', '|'}) {
    RowReader rows(text, separator);
    for (int row = 0; row <= kMaxRowsAboveHeader && rows.Next(); ++row) {
      std::vector<std::string> names = rows.fields();
      for (std::string& name : names) absl::AsciiStrToLower(&name);
      for (const auto& [other, column] : kOtherNames) {
        if (std::ranges::count(names, kColumnNames[column]) == 0)
          std::ranges::replace(names, other, std::string(kColumnNames[column]));
      }
      std::array<size_t, kColumns> places;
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

absl::StatusOr<int64_t> NumberIn(Column column, const Header& header) {
  const std::string_view field = header.Field(column);
  if (field.empty())
    return InvalidArgument("the row has no ", kColumnNames[column], "; is the file truncated?");
  if (const std::optional<int64_t> number = ParseWholeNumber(field)) return *number;
  return InvalidArgument(kColumnNames[column], " is '",
                         absl::CHexEscape(std::string(field.substr(0, 40))),
                         "'; write a whole number below 2^63, in digits only");
}

absl::StatusOr<Block> ParseRow(const std::vector<std::string>& fields, const Header& header) {
  const size_t width = header.names.size();
  if (fields.size() > width &&
      !std::all_of(fields.begin() + static_cast<int64_t>(width), fields.end(),
                   [](const std::string& field) { return field.empty(); })) {
    return InvalidArgument("the row has ", fields.size(), " fields, but the header has ", width);
  }
  Block block;
  CHORUS_ASSIGN_OR_RETURN(block.lower, NumberIn(kLower, header));
  CHORUS_ASSIGN_OR_RETURN(block.upper, NumberIn(kUpper, header));
  CHORUS_ASSIGN_OR_RETURN(block.size, NumberIn(kSize, header));
  if (!header.Field(kAlignment).empty()) {
    CHORUS_ASSIGN_OR_RETURN(block.alignment, NumberIn(kAlignment, header));
  }
  if (block.alignment < 1)
    return InvalidArgument("alignment is ", block.alignment, "; write 1 if any offset will do");
  if (block.size < 0) return InvalidArgument("size is negative: ", block.size);
  if (block.upper <= block.lower) {
    return InvalidArgument("upper is exclusive and must be above lower, but they are ", block.upper,
                           " and ", block.lower);
  }
  return block;
}

// A spreadsheet's last row may sum the others.
bool IsTotalRow(const Header& header, int64_t sum) {
  if (!header.rows.AtLastRow()) return false;
  const std::string label = absl::AsciiStrToLower(std::string(header.Field(kId)));
  return (label == "total" || label == "totals" || label == "grand total") &&
         ParseWholeNumber(header.Field(kSize)) == sum;
}

// Whether a spreadsheet would evaluate `text` once it had lost its leading apostrophes. Looking
// past those lets an id that has its own be told from one that was given one.
bool IsFormula(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of("' \t\r\n"), text.size()));
  const bool negative_number =
      text.size() > 1 && text[0] == '-' && text.find_first_not_of("0123456789", 1) == text.npos;
  return text.find_first_of("=+-@") == 0 && !negative_number;
}

std::string ParseId(std::string_view field) {
  return std::string(field.substr(field.starts_with('\'') && IsFormula(field) ? 1 : 0));
}

// Any separator that a spreadsheet may split at is quoted, or a formula could follow it.
std::string FormatId(const std::string& id) {
  const std::string text = IsFormula(id) ? "'" + id : id;
  if (text.find_first_of(",;\t|\"\r\n") == text.npos) return text;
  return Cat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

// `filled` says which places have held something.
std::vector<std::string> UnusedColumns(const Header& header, std::vector<bool> filled) {
  for (const Column column : {kLower, kUpper, kSize, kId, kAlignment}) {
    if (header.Has(column)) filled[header.places[column]] = false;
  }
  std::vector<std::string> names;
  for (size_t place = 0; place < filled.size(); ++place) {
    if (filled[place]) names.push_back(header.names[place]);
  }
  return names;
}

}  // namespace

absl::StatusOr<BlockTable> ParseBlockTable(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return ParseBlockTable("\xEF\xBB\xBF" + FromUtf16(text));
  }
  if (text.starts_with("PK\x03\x04") || text.starts_with("\xD0\xCF\x11\xE0")) {
    return InvalidArgument("this is a workbook or an archive; save the table as CSV");
  }
  CHORUS_RETURN_IF_ERROR(RefuseLfsPointer(text));
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.ends_with('\x1A')) text.remove_suffix(1);
  CHORUS_ASSIGN_OR_RETURN(Header header, FindHeader(text));

  BlockTable table = {.has_alignment = header.Has(kAlignment)};
  int64_t sum = 0, room = int64_t{1} << 62;
  int64_t line_with_offset = 0, line_without_offset = 0;
  std::vector<bool> filled(header.names.size());
  const std::vector<std::string> header_row = header.rows.fields();
  while (header.rows.Next()) {
    const std::vector<std::string>& fields = header.rows.fields();
    const std::string where = Cat("line ", header.rows.line());
    if (header.rows.in_quotes()) return InvalidArgument(where, ": a quote is never closed");
    if (fields == header_row || std::ranges::all_of(fields, &std::string::empty)) continue;
    const absl::StatusOr<Block> block = ParseRow(fields, header);
    const bool remark = fields[0].starts_with('#') || fields[0].starts_with("```");
    if (!block.ok() && fields.size() == 1 && remark) continue;
    if (IsTotalRow(header, sum)) continue;
    if (!block.ok()) return WithContext(block.status(), where);
    if (block->size >= room || block->alignment > room - block->size)
      return ResourceExhausted(where, ": the sizes and their padding add up to 2^62 or more");
    if (table.blocks.size() == BlockTable::kMaxRows) {
      return ResourceExhausted(where, ": the table is over the limit of ", BlockTable::kMaxRows,
                               " rows");
    }
    sum += block->size;
    room -= block->size + block->alignment - 1;
    table.ids.push_back(header.Has(kId) ? ParseId(header.Field(kId)) : Cat(table.blocks.size()));
    table.blocks.push_back(*block);
    for (size_t place = 0; place < std::min(fields.size(), filled.size()); ++place) {
      if (!fields[place].empty()) filled[place] = true;
    }
    const bool has_offset = ParseWholeNumber(header.Field(kOffset)).value_or(-1) >= 0;
    (has_offset ? line_with_offset : line_without_offset) = header.rows.line();
    if (line_with_offset > 0 && line_without_offset > 0) {
      return Unimplemented("line ", line_with_offset, " has an offset and line ",
                           line_without_offset,
                           " has none, but buffers cannot be fixed in place; remove the offset "
                           "column to have all of them placed");
    }
  }
  table.unused_columns = UnusedColumns(header, std::move(filled));
  return table;
}

std::string FormatBlockTable(const BlockTable& table, std::span<const int64_t> offsets) {
  const bool aligned =
      table.has_alignment ||
      std::ranges::any_of(table.blocks, [](const Block& block) { return block.alignment != 1; });
  std::string text = Cat("id,lower,upper,size,", aligned ? "alignment," : "", "offset\n");
  for (size_t row = 0; row < table.blocks.size(); ++row) {
    const Block& block = table.blocks[row];
    absl::StrAppend(&text, FormatId(table.ids[row]), ",", block.lower, ",", block.upper, ",",
                    block.size, ",");
    if (aligned) absl::StrAppend(&text, block.alignment, ",");
    absl::StrAppend(&text, offsets[row], "\n");
  }
  return text;
}

}  // namespace chorus::plan
