#include <caf/atom.hpp>
#include <caf/make_message.hpp>
#include <caf/message.hpp>
#include <caf/sec.hpp>

#include "chorus/messages/caf_compat.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr caf::atom_value kCategory = caf::atom("chorus");

}  // namespace

caf::error ToError(const absl::Status& status) {
  if (status.ok()) return {};
  return {static_cast<uint8_t>(status.code()), kCategory,
          caf::make_message(std::string(status.message()))};
}

absl::Status ToStatus(const caf::error& error) {
  if (!error) return absl::OkStatus();
  if (error.category() == kCategory && error.context().match_elements<std::string>()) {
    return {static_cast<absl::StatusCode>(error.code()), error.context().get_as<std::string>(0)};
  }
  if (error == caf::sec::request_receiver_down) return Unavailable("the runtime has shut down");
  if (error == caf::sec::request_timeout)
    return DeadlineExceeded("CAF's timeout for the request has passed");
  return absl::UnknownError(to_string(error));
}

}  // namespace chorus
