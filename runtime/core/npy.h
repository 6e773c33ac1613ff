#pragma once

// NumPy's .npy files, of versions 1 to 3, in either byte order and either storage order.
//
// NumPy saves bf16 as V2, and sub-byte types and most 8-bit floats as V1, which say no more than
// the width. Those read as bf16 and s4 unless `expected` is another such type of that width. Bytes
// that the type cannot hold are refused, so 8-bit floats need `expected`.

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "chorus/runtime/core/literal.h"

namespace chorus {

absl::StatusOr<Literal> ParseNpy(std::string_view contents,
                                 std::optional<ElementType> expected = std::nullopt);
/// Errors name the path.
absl::StatusOr<Literal> ReadNpy(const std::string& path,
                                std::optional<ElementType> expected = std::nullopt);
/// Writes an array whole or not at all.
absl::Status WriteNpy(const std::string& path, const Literal& array);

class FileDraft;

/// WriteNpy() up to its last step, for a caller that replaces several files together.
absl::StatusOr<FileDraft> DraftNpy(const std::string& path, const Literal& array);

}  // namespace chorus
