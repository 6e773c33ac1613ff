// Whatever parses must be a valid array, no larger than its file.

#include "chorus/runtime/core/npy.h"
#include "tests/fuzz/fuzzer.h"

void chorus::fuzz::Try(std::string_view input) {
  for (const auto expected : {std::optional<ElementType>(), std::optional(ElementType::kU4)}) {
    const absl::StatusOr<Literal> array = ParseNpy(input, expected);
    if (!array.ok()) continue;
    Require(array->Validate());
    Require(array->bytes().size() <= input.size(), "the data comes from the file");
    const absl::StatusOr<Literal> row_major = array->RowMajor();
    Require(row_major.status());
    Require(*row_major == *array && !array->ToString().empty(), "every element can be read");
  }
}
