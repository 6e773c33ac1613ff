#include "chorus/runtime/transfer/feed_channel.h"

namespace chorus {

std::shared_ptr<StagedItem> StagedItem::Reserve(const std::shared_ptr<FeedChannels>& channels,
                                                bool infeed, int64_t bytes) {
  if (!infeed) ++channels->outfeed_claims;
  if (channels->budget->Reserve(bytes))
    return std::make_shared<StagedItem>(channels, infeed, bytes);
  if (!infeed) {
    ++channels->outfeed_returns;
    channels->infeed.ring_bell.Ring();
  }
  return nullptr;
}

StagedItem::StagedItem(std::shared_ptr<FeedChannels> channels, bool infeed, int64_t bytes)
    : channels_(std::move(channels)), infeed_(infeed), bytes_(bytes) {
  if (!infeed_) return;
  channels_->staged_bytes += bytes_;
  ++channels_->staged_items;
}

StagedItem::~StagedItem() {
  // The infeed may be waiting for this memory, so it is free before the bell rings.
  leaves.clear();
  channels_->budget->Release(bytes_);
  if (infeed_) {
    channels_->staged_bytes -= bytes_;
    --channels_->staged_items;
  } else {
    ++channels_->outfeed_returns;
  }
  channels_->infeed.ring_bell.Ring();
}

}  // namespace chorus
