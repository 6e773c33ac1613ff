#include "chorus/actors/sharding.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/strided_copy.h"

namespace chorus {
namespace {

// The address within `global` of the block that starts at `origin`.
absl::StatusOr<std::byte*> Locate(const Literal& global, const std::vector<int64_t>& origin,
                                  const Shape& block) {
  const Shape& shape = global.shape();
  const std::vector<int64_t> strides = Strides(shape);
  bool inside = block.type() == shape.type() && block.rank() == shape.rank() &&
                std::ssize(origin) == shape.rank();
  int64_t offset = 0;
  for (int i = 0; inside && i < shape.rank(); ++i) {
    inside = origin[i] >= 0 && origin[i] <= shape.dim(i) - block.dim(i);
    if (inside) offset += origin[i] * strides[i];
  }
  if (!inside) return InvalidArgument(block.ToString(), " is not a block of ", shape.ToString());
  return global.buffer().Slice(offset * HostByteWidth(shape.type()), 0).data();
}

}  // namespace

absl::StatusOr<std::vector<Literal>> Split(const Literal& global, const Sharding& sharding,
                                           const Shape& block) {
  CHORUS_RETURN_IF_ERROR(global.Validate());
  if (!global.shape().Compatible(sharding.global)) {
    return InvalidArgument("expected ", sharding.global.ToString(), ", but got ",
                           global.shape().ToString());
  }
  if (block.Compatible(sharding.global)) return std::vector(sharding.origins.size(), global);
  std::vector<Literal> blocks;
  for (const std::vector<int64_t>& origin : sharding.origins) {
    CHORUS_ASSIGN_OR_RETURN(const std::byte* from, Locate(global, origin, block));
    CHORUS_ASSIGN_OR_RETURN(Literal part, Literal::Uninitialized(block));
    StridedCopy(block.dims(), HostByteWidth(block.type()), from, Strides(global.shape()),
                part.buffer().data(), Strides(block));
    blocks.push_back(std::move(part));
  }
  return blocks;
}

absl::StatusOr<Literal> Join(const std::vector<Literal>& blocks, const Sharding& sharding) {
  if (blocks.empty() || blocks.size() != sharding.origins.size()) {
    return InvalidArgument("expected ", sharding.origins.size(), " blocks, but got ",
                           blocks.size());
  }
  if (blocks[0].shape().Compatible(sharding.global)) return blocks[0];
  CHORUS_ASSIGN_OR_RETURN(Literal global, Literal::Zeros(sharding.global));
  for (size_t replica = blocks.size(); replica-- > 0;) {
    const Shape& block = blocks[replica].shape();
    CHORUS_RETURN_IF_ERROR(blocks[replica].Validate());
    CHORUS_ASSIGN_OR_RETURN(std::byte * to, Locate(global, sharding.origins[replica], block));
    StridedCopy(block.dims(), HostByteWidth(block.type()), blocks[replica].buffer().data(),
                Strides(block), to, Strides(global.shape()));
  }
  return global;
}

}  // namespace chorus
