#pragma once

// The copies that a feed asks its device for, since it has no stream of its own.

#include <memory>
#include <variant>

#include "chorus/actors/support/message.h"
#include "chorus/runtime/transfer/feed_channel.h"

namespace chorus {

/// Gives `item` its buffers, and fills them with `value` as the leaves of `form`.
struct UploadItem {
  std::shared_ptr<StagedItem> item;
  Literal value;
  Shape form;
};

/// Between two compatible literals.
struct CopyItem {
  Literal from;
  Literal to;
};

/// Those of one feed run in order.
struct FeedTransfer : InternalMessage {
  std::variant<UploadItem, CopyItem> work;
  EventRef done;
};

}  // namespace chorus
