#include "chorus/runtime/hlo/wrong_format.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "chorus/runtime/core/lfs_pointer.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::hlo {

absl::Status CheckFormat(std::string_view text) {
  if (text.starts_with("HloModule")) return absl::OkStatus();
  CHORUS_RETURN_IF_ERROR(RefuseLfsPointer(text));
  constexpr std::string_view kExport = "In JAX, write jax.jit(f).lower(*args).as_text(\"hlo\").";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return InvalidArgument("this text is in UTF-16; save it as UTF-8");
  }
  if (text.starts_with("\x93NUMPY")) return InvalidArgument("this is a .npy array, not HLO text");
  if (text.starts_with("ML\xEFR")) {
    return InvalidArgument("this is StableHLO bytecode, not HLO text. ", kExport);
  }
  const auto is_control = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  if (std::ranges::any_of(text.substr(0, 1024), is_control)) {
    return InvalidArgument("this is binary data, such as an HloModuleProto, not HLO text. ",
                           kExport);
  }
  Scanner in(text);
  if (in.AtEnd() && in.ok()) return InvalidArgument("there is no HLO here: the text is empty");
  if (in.Accept("#") || in.Accept("\"builtin.module\"") || in.AcceptWord("func.func") ||
      (in.AcceptWord("module") && text.find("func.func") != text.npos)) {
    return InvalidArgument("this is StableHLO (MLIR), not HLO text. ", kExport);
  }
  if (in.Accept("{") && in.AcceptWord("lambda")) {
    return InvalidArgument("this is a jaxpr, not HLO text. ", kExport);
  }
  if (text.starts_with("'HloModule") || text.starts_with("\"HloModule")) {
    return InvalidArgument("this is HLO text in quotes; save the string itself, not its repr()");
  }
  return absl::OkStatus();
}

}  // namespace chorus::hlo
