#include "chorus/actors/dlpack.h"

#include <cstdlib>

#include "chorus/actors/support/deleter_thread.h"
#include "chorus/actors/support/dlpack_abi.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/strided_copy.h"

namespace chorus {
namespace {

constexpr uint8_t kBoolCode = 6;  // kDLBool, from DLPack 0.8.
constexpr DLPackVersion kVersion = {1, 0};

std::optional<uint8_t> CodeOf(ElementType type) {
  if (type == ElementType::kPred) return kBoolCode;
  if (type == ElementType::kBF16) return kDLBfloat;
  if (IsComplex(type)) return kDLComplex;
  if (IsFloat(type) && BitWidth(type) >= 16) return kDLFloat;
  if (IsInteger(type) && !IsSubByte(type)) return IsSigned(type) ? kDLInt : kDLUInt;
  return std::nullopt;
}

absl::StatusOr<ElementType> TypeOf(const DLDataType& dtype) {
  for (auto i = static_cast<int>(ElementType::kPred); i <= static_cast<int>(ElementType::kC128);
       ++i) {
    const auto type = static_cast<ElementType>(i);
    if (CodeOf(type) == dtype.code && BitWidth(type) == dtype.bits && dtype.lanes == 1) return type;
  }
  return Unimplemented("there is no type for DLPack's code ", int{dtype.code}, " with ",
                       int{dtype.bits}, " bits and ", dtype.lanes, " lanes");
}

// Pinned and managed memory belong to no one device.
absl::Status Place(const DLDevice& device, ShapedBuffer& buffer) {
  if (device.device_type == kDLCPU) {
    buffer.device = "host:0";
  } else if (device.device_type == kDLCUDA) {
    buffer.device = Cat("cuda:", device.device_id);
  } else if (device.device_type == kDLCUDAHost) {
    buffer.memory = MemoryKind::kPinnedHost;
  } else if (device.device_type == kDLCUDAManaged) {
    buffer.memory = MemoryKind::kUnified;
  } else {
    return Unimplemented("DLPack's device type ", static_cast<int>(device.device_type),
                         " is neither the host nor CUDA");
  }
  return absl::OkStatus();
}

DLDevice DeviceOf(const ShapedBuffer& buffer) {
  constexpr std::string_view kCuda = "cuda:";
  if (!buffer.device.starts_with(kCuda)) return {kDLCPU, 0};
  if (buffer.memory == MemoryKind::kPinnedHost) return {kDLCUDAHost, 0};
  if (buffer.memory == MemoryKind::kUnified) return {kDLCUDAManaged, 0};
  return {kDLCUDA, std::atoi(buffer.device.c_str() + kCuda.size())};
}

absl::StatusOr<ShapedBuffer> Describe(const DLTensor& tensor, int replica) {
  if (tensor.ndim < 0 || tensor.ndim > Shape::kMaxRank)
    return InvalidArgument("the DLPack tensor has rank ", tensor.ndim);
  if (tensor.ndim > 0 && tensor.shape == nullptr)
    return InvalidArgument("the DLPack tensor's shape is null");
  CHORUS_ASSIGN_OR_RETURN(const ElementType type, TypeOf(tensor.dtype));
  ShapedBuffer buffer = {.shape = Shape(type, {tensor.shape, tensor.shape + tensor.ndim}),
                         .replica = replica};
  const Shape& shape = buffer.shape;
  CHORUS_RETURN_IF_ERROR(shape.Validate());
  if (shape.element_count() > 0 && tensor.data == nullptr)
    return InvalidArgument("the data of the DLPack tensor ", shape.ToString(), " is null");
  const std::vector<int64_t> dense = Strides(shape);
  for (int i = 0; tensor.strides != nullptr && shape.element_count() > 0 && i < shape.rank(); ++i) {
    if (shape.dim(i) > 1 && tensor.strides[i] != dense[i]) {
      return InvalidArgument("the DLPack tensor ", shape.ToString(),
                             " is not dense and row-major; make it contiguous first");
    }
  }
  CHORUS_RETURN_IF_ERROR(Place(tensor.device, buffer));
  buffer.leaves = {DeviceMemory{tensor.data}.Slice(static_cast<int64_t>(tensor.byte_offset),
                                                   shape.device_bytes())};
  return buffer;
}

template <class Managed>
absl::StatusOr<ShapedBuffer> Import(Managed* managed, int replica) {
  CHORUS_ASSIGN_OR_RETURN(ShapedBuffer buffer, Describe(managed->dl_tensor, replica));
  CHORUS_ASSIGN_OR_RETURN(DeleterThread* const thread, DeleterThread::Get());
  buffer.owner = std::shared_ptr<Managed>(managed, [thread](Managed* owned) {
    if (owned->deleter != nullptr) thread->Submit([owned] { owned->deleter(owned); });
  });
  return buffer;
}

template <class Managed>
struct Exported {
  std::shared_ptr<void> owner;
  std::vector<int64_t> dims;
  std::vector<int64_t> strides;
  Managed managed = {};
};

template <class Managed>
absl::StatusOr<Managed*> Export(const ShapedBuffer& buffer) {
  const Shape& shape = buffer.shape;
  if (!shape.is_array() || shape.is_dynamic() || buffer.leaves.size() != 1) {
    return InvalidArgument("DLPack holds one array of static shape, not ", shape.ToString());
  }
  const std::optional<uint8_t> code = CodeOf(shape.type());
  if (!code) return Unimplemented("DLPack has no type for ", Name(shape.type()));
  auto* exported = new Exported<Managed>{buffer.owner, shape.dims(), Strides(shape)};
  DLTensor& tensor = exported->managed.dl_tensor;
  tensor.data = buffer.leaves[0].address;
  tensor.device = DeviceOf(buffer);
  tensor.ndim = shape.rank();
  tensor.dtype = {*code, static_cast<uint8_t>(BitWidth(shape.type())), 1};
  tensor.shape = exported->dims.data();
  tensor.strides = exported->strides.data();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](Managed* self) {
    delete static_cast<Exported<Managed>*>(self->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace

absl::StatusOr<ShapedBuffer> FromDlpack(DLManagedTensorVersioned* tensor, int replica) {
  if (tensor == nullptr) return InvalidArgument("the DLPack tensor is null");
  if (tensor->version.major != kVersion.major) {
    return Unimplemented("the tensor is of DLPack ", tensor->version.major, ".",
                         tensor->version.minor, ", but Chorus reads version ", kVersion.major);
  }
  CHORUS_ASSIGN_OR_RETURN(ShapedBuffer buffer, Import(tensor, replica));
  buffer.read_only = (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return buffer;
}

absl::StatusOr<ShapedBuffer> FromDlpack(DLManagedTensor* tensor, int replica) {
  if (tensor == nullptr) return InvalidArgument("the DLPack tensor is null");
  return Import(tensor, replica);
}

bool WaitForDlpackDeleters(absl::Duration timeout) { return DeleterThread::Flush(timeout); }

absl::StatusOr<DLManagedTensorVersioned*> ToDlpackVersioned(const ShapedBuffer& buffer) {
  CHORUS_ASSIGN_OR_RETURN(auto* const tensor, Export<DLManagedTensorVersioned>(buffer));
  tensor->version = kVersion;
  if (buffer.read_only) tensor->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return tensor;
}

absl::StatusOr<DLManagedTensor*> ToDlpack(const ShapedBuffer& buffer) {
  if (buffer.read_only) {
    return FailedPrecondition(
        "the buffer is read-only, which only a versioned tensor can say; use ToDlpackVersioned");
  }
  return Export<DLManagedTensor>(buffer);
}

}  // namespace chorus
