#include "chorus/runtime/collective/wait_report.h"

#include <absl/strings/str_join.h>

#include "chorus/runtime/core/status.h"

namespace chorus {

std::string WaitReport::ToString() const {
  std::string text;
  for (const auto& [collective, replicas] : awaited_) {
    text += Cat(text.empty() ? "" : "; ", collective, " is waiting for replica",
                replicas.size() > 1 ? "s " : " ", absl::StrJoin(replicas, ", "));
  }
  return text;
}

}  // namespace chorus
