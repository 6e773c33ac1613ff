#include "chorus/runtime/hlo/metadata_text.h"

#include <absl/strings/ascii.h>

#include <utility>

namespace chorus::hlo {

// Reads "{key=value key=value}", skipping the values that `read` returns false for.
void MetadataReader::ReadRecord(absl::FunctionRef<bool(std::string_view)> read) {
  in_.Expect("{");
  while (in_.ok() && !in_.Accept("}")) {
    const std::string_view key = in_.Name("a field or '}'");
    in_.Expect("=");
    if (!read(key)) in_.RawValue();
    in_.Accept(",");
  }
}

bool MetadataReader::ReadFrameTable() {
  const size_t start = in_.Offset();
  const std::string_view table = in_.Word();
  const bool names = table == "FileNames" || table == "FunctionNames";
  if ((!names && table != "FileLocations" && table != "StackFrames") || in_.Peek() == '{' ||
      in_.Peek() == '(') {
    in_.Rewind(start);
    return false;
  }
  while (absl::ascii_isdigit(in_.Peek())) {
    const int64_t id = in_.Integer();
    if (names) {
      std::string name = in_.String();
      if (table == "FileNames") files_[id] = std::move(name);
      continue;
    }
    Location location;
    ReadRecord([&](std::string_view key) {
      if (key == "file_name_id") {
        location.file = in_.Integer();
      } else if (key == "line") {
        location.line = in_.Integer();
      } else if (key == "file_location_id") {
        location = locations_[in_.Integer()];
      } else {
        return false;
      }
      return true;
    });
    (table == "StackFrames" ? frames_ : locations_)[id] = location;
  }
  return true;
}

Metadata MetadataReader::Read() {
  Metadata metadata;
  ReadRecord([&](std::string_view key) {
    if (key == "op_name") {
      metadata.op_name = in_.String();
    } else if (key == "source_file") {
      metadata.source_file = in_.String();
    } else if (key == "source_line") {
      metadata.source_line = in_.Integer();
    } else if (key == "stack_frame_id") {
      if (const Location frame = frames_[in_.Integer()]; frame.file != 0) {
        constexpr size_t kMaxPath = 4096;
        metadata.source_file = files_[frame.file].substr(0, kMaxPath);
        metadata.source_line = frame.line;
      }
    } else {
      return false;
    }
    return true;
  });
  return metadata;
}

}  // namespace chorus::hlo
