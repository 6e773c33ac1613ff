#include "demo/cli/pack_command.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <thread>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/plan/block_table.h"
#include "chorus/runtime/plan/pack.h"

namespace chorus::cli {
namespace {

// What it means for the answer that a column is not used.
const char* WithoutColumn(const std::string& name) {
  if (name == "offset") return "every buffer is placed anew";
  if (name == "gaps") return "every buffer keeps all its bytes from lower to upper";
  return "it is left out";
}

}  // namespace

absl::Status RunPack(const PackFlags& flags) {
  constexpr int64_t kMaxFileBytes = int64_t{1} << 30;
  constexpr unsigned kMaxThreads = 8;
  if (!(flags.seconds >= 0)) return InvalidArgument("--seconds must not be negative");
  CHORUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(flags.file, kMaxFileBytes));
  const absl::StatusOr<plan::BlockTable> table = plan::ParseBlockTable(text);
  CHORUS_RETURN_IF_ERROR(WithContext(table.status(), flags.file));

  const int threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), kMaxThreads));
  const plan::Packing packing =
      plan::Pack(table->blocks, {.seconds = flags.seconds, .threads = threads});
  const std::string packed = plan::FormatBlockTable(*table, packing.offsets);
  if (!flags.output.empty()) {
    CHORUS_RETURN_IF_ERROR(WriteFile(flags.output, {packed}));
  } else if (std::fwrite(packed.data(), 1, packed.size(), stdout) != packed.size() ||
             std::fflush(stdout) != 0) {
    return DataLoss("cannot write to standard output");
  }

  for (const std::string& name : table->unused_columns) {
    std::fprintf(stderr, "chorus: the column '%s' is not used, so %s\n",
                 absl::Utf8SafeCEscape(name).c_str(), WithoutColumn(name));
  }
  std::FILE* summary = flags.output.empty() ? stderr : stdout;
  std::fprintf(summary, "%zu buffers in %" PRId64 " bytes, ", table->blocks.size(), packing.height);
  if (packing.height == packing.lower_bound) {
    std::fputs("which is the lower bound\n", summary);
  } else {
    const double ratio =
        static_cast<double>(packing.height) / static_cast<double>(packing.lower_bound);
    std::fprintf(summary, "%.3g%% above the lower bound of %" PRId64 "\n", 100 * (ratio - 1),
                 packing.lower_bound);
  }
  return absl::OkStatus();
}

}  // namespace chorus::cli
