#include <cublas_v2.h>

#include <algorithm>
#include <optional>

#include "chorus/runtime/compile/cuda/library.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/strided_copy.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/shared_library.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum ElementType;

// Below this many multiplications, a kernel that also computes the operands is the quicker.
constexpr double kSmallestProduct = 4096;
// A longer sum is taken in parts. Each has at least this many terms, and this many for each row or
// column, so that the parts' results are small beside the operands.
constexpr int64_t kLongestWholeSum = 8192, kLeastPartDepth = 512, kPartDepthPerRow = 16;

struct Api {
  static absl::StatusOr<Api> Open() {
    // These calls are the same in versions 12 and 13, so a machine may have either.
    auto opened = cuda::SharedLibrary::Open(Cat("libcublas.so.", CUBLAS_VER_MAJOR));
    for (const char* other : {"libcublas.so.13", "libcublas.so.12"}) {
      if (!opened.ok()) opened = cuda::SharedLibrary::Open(other);
    }
    CHORUS_ASSIGN_OR_RETURN(cuda::SharedLibrary library, std::move(opened));
    Api api;
    library.Bind("cublasCreate_v2", api.create);
    library.Bind("cublasDestroy_v2", api.destroy);
    library.Bind("cublasSetMathMode", api.set_math_mode);
    library.Bind("cublasSetStream_v2", api.set_stream);
    library.Bind("cublasSetWorkspace_v2", api.set_workspace);
    library.Bind("cublasGemmStridedBatchedEx_64", api.gemm);
    library.Bind("cublasGetStatusName", api.status_name);
    CHORUS_RETURN_IF_ERROR(library.status());
    return api;
  }

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return Internal("cuBLAS failed with ", status_name(status));
  }

  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetMathMode) set_math_mode = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(&cublasGemmStridedBatchedEx_64) gemm = nullptr;
  decltype(&cublasGetStatusName) status_name = nullptr;
};

cudaDataType DataType(ElementType type) {
  return type == kF16    ? CUDA_R_16F
         : type == kBF16 ? CUDA_R_16BF
         : type == kF32  ? CUDA_R_32F
                         : CUDA_R_64F;
}

/// The dimensions of one operand of a dot, by role.
struct Roles {
  Roles(const Instruction& dot, int operand) : shape(dot.operand(operand)->shape()) {
    const hlo::DotDims& dims = dot.attributes().dot;
    batch = operand == 0 ? dims.lhs_batch : dims.rhs_batch;
    contracting = operand == 0 ? dims.lhs_contracting : dims.rhs_contracting;
    for (int d = 0; d < shape.rank(); ++d) {
      if (std::ranges::count(batch, d) + std::ranges::count(contracting, d) == 0) free.push_back(d);
    }
  }

  int64_t Size(const Dims& group) const {
    int64_t size = 1;
    for (const int64_t d : group) size *= shape.dim(d);
    return size;
  }

  /// The stride of `group` taken as one dimension, if it can be; zero if it has one element.
  std::optional<int64_t> Stride(const Dims& group) const {
    const Dims strides = Strides(shape);
    int64_t stride = 0;
    for (const int64_t d : group) {
      if (shape.dim(d) == 1) continue;
      if (stride != 0 && stride != strides[d] * shape.dim(d)) return std::nullopt;
      stride = strides[d];
    }
    return stride;
  }

  Shape shape;
  Dims batch, free, contracting;
};

/// An operand as a batch of matrices.
struct Matrices {
  static std::optional<Matrices> Of(const Roles& roles) {
    const auto batch = roles.Stride(roles.batch);
    const auto free = roles.Stride(roles.free);
    const auto contracting = roles.Stride(roles.contracting);
    if (!batch || !free || !contracting || (*free != 1 && *contracting != 1)) return std::nullopt;
    return Matrices{*contracting == 1, std::max(*free, *contracting), *batch};
  }

  bool contracts_neighbours;
  int64_t leading_stride;
  int64_t batch_stride;
};

// Products with a vector are limited by memory, and gain more from fusion.
bool Suits(const Instruction& dot) {
  if (dot.opcode() != hlo::Opcode::kDot) return false;
  const ElementType from = dot.operand(0)->shape().type();
  const ElementType to = dot.shape().type();
  if (from < kF16 || from > kF64 || dot.operand(1)->shape().type() != from ||
      (to != from && (to != kF32 || from == kF64))) {
    return false;
  }
  const Roles lhs(dot, 0), rhs(dot, 1);
  const int64_t depth = lhs.Size(lhs.contracting);
  return std::min({lhs.Size(lhs.free), rhs.Size(rhs.free), depth}) > 1 &&
         static_cast<double>(dot.shape().element_count()) * depth >= kSmallestProduct;
}

// cuBLAS may add all the terms of a sum one by one, with an error in proportion to their number.
int64_t PartsOf(const Instruction& dot) {
  const Roles lhs(dot, 0), rhs(dot, 1);
  const int64_t depth = lhs.Size(lhs.contracting);
  if (depth <= kLongestWholeSum) return 1;
  const int64_t rows = std::min(lhs.Size(lhs.free), rhs.Size(rhs.free));
  const int64_t most = depth / std::max(kLeastPartDepth, kPartDepthPerRow * rows);
  for (int64_t parts = most; 2 * parts > most; --parts) {
    if (depth % parts == 0) return parts;
  }
  return most;
}

// A dot whose result has the sums of the parts along its second dimension.
Op InParts(const Instruction& dot, int64_t parts) {
  const Roles lhs(dot, 0), rhs(dot, 1);
  const int64_t depth = lhs.Size(lhs.contracting), part_depth = CeilDivide(depth, parts);
  Ops operands;
  int64_t part_dims[2];
  for (const Roles& roles : {lhs, rhs}) {
    // The depth stays where it is in memory, so that no element has to move.
    const int64_t dim = part_dims[operands.size()] = roles.Stride(roles.contracting) == 1 ? 2 : 1;
    Dims order = roles.batch, dims = {roles.Size(roles.batch)};
    for (const int64_t d : {1, 2}) {
      const Dims& group = d == dim ? roles.contracting : roles.free;
      order.insert(order.end(), group.begin(), group.end());
      dims.push_back(roles.Size(group));
    }
    std::vector<hlo::PaddingDim> padding(dims.size());
    padding[dim].high = parts * part_depth - depth;
    const Op padded = Pad(Reshape(Transpose(dot.operand(operands.size()), order), dims), padding);
    dims[dim] = part_depth;
    dims.insert(dims.begin() + dim, parts);
    operands.push_back(Reshape(padded, dims));
  }
  const Shape shape(dot.shape().type() == kF64 ? kF64 : kF32,
                    {lhs.Size(lhs.batch), parts, lhs.Size(lhs.free), rhs.Size(rhs.free)});
  const Op result = dot.parent()->Add(
      hlo::Opcode::kDot, shape, operands,
      {.dot = {{0, part_dims[0]}, {part_dims[0] + 1}, {0, part_dims[1]}, {part_dims[1] + 1}}});
  result->set_name(dot.name());
  return result;
}

class GemmStep final : public Step {
 public:
  GemmStep(const Instruction& dot, const plan::Plan& plan, const Api& api,
           const std::vector<cublasHandle_t>& handles)
      : Step("library", dot.name()),
        api_(api),
        handles_(handles),
        from_(dot.operand(0)->shape().type()),
        to_(dot.shape().type()),
        operands_(OperandSlices(dot, plan)),
        result_(plan.slice(dot)),
        scratch_(plan.scratch(dot)) {
    const Roles lhs(dot, 0), rhs(dot, 1);
    lhs_ = *Matrices::Of(lhs);
    rhs_ = *Matrices::Of(rhs);
    batch_ = lhs.Size(lhs.batch);
    rows_ = lhs.Size(lhs.free);
    columns_ = rhs.Size(rhs.free);
    depth_ = lhs.Size(lhs.contracting);
  }

  absl::Status Run(const Frame& frame) const override {
    const cublasHandle_t handle = handles_[frame.device];
    const DeviceMemory workspace = Workspace(frame, scratch_);
    // Setting the stream discards the workspace, so it comes first.
    CHORUS_RETURN_IF_ERROR(
        api_.Check(api_.set_stream(handle, cuda::StreamOf(*frame.context.queue))));
    CHORUS_RETURN_IF_ERROR(
        api_.Check(api_.set_workspace(handle, workspace.address, workspace.size)));
    const auto [one, zero] = OneAndZero(from_);
    // cuBLAS is column-major, so it computes the transposed result, with the operands swapped.
    return api_.Check(api_.gemm(
        handle, rhs_.contracts_neighbours ? CUBLAS_OP_T : CUBLAS_OP_N,
        lhs_.contracts_neighbours ? CUBLAS_OP_N : CUBLAS_OP_T, columns_, rows_, depth_, one,
        frame.Address(operands_[1]), DataType(from_), rhs_.leading_stride, rhs_.batch_stride,
        frame.Address(operands_[0]), DataType(from_), lhs_.leading_stride, lhs_.batch_stride, zero,
        frame.Address(result_), DataType(to_), columns_, rows_ * columns_, batch_,
        from_ == kF64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }
  bool capturable() const override { return true; }

 private:
  const Api& api_;
  const std::vector<cublasHandle_t>& handles_;
  const ElementType from_, to_;
  const Slices operands_;
  const plan::Slice result_, scratch_;
  Matrices lhs_, rhs_;
  int64_t batch_, rows_, columns_, depth_;
};

class Cublas final : public Library {
 public:
  explicit Cublas(Gpus gpus) : gpus_(std::move(gpus)) {}

  ~Cublas() override {
    for (size_t i = 0; i < handles_.size(); ++i) {
      gpus_[i]->Dispose(
          [destroy = api_.destroy, handle = handles_[i]](const auto&) { destroy(handle); });
    }
  }

  void Lower(Instruction& dot) override {
    if (!Suits(dot)) return;
    if (!usable_.has_value()) usable_ = Start().ok();
    if (!*usable_) return;
    if (const int64_t parts = PartsOf(dot); parts > 1) {
      const Op partial = InParts(dot, parts);
      const Op zero = Scalar(*dot.parent(), partial->shape().type(), 0);
      const Op total = ConvertTo(Reduce(hlo::Opcode::kAdd, partial, zero, {1}), dot.shape().type());
      Replace(&dot, Reshape(total, dot.shape().dims()));
      return Lower(*partial);
    }
    for (int operand = 0; operand < 2; ++operand) {
      const Roles roles(dot, operand);
      if (Matrices::Of(roles)) continue;
      Dims order = roles.batch;
      order.insert(order.end(), roles.free.begin(), roles.free.end());
      order.insert(order.end(), roles.contracting.begin(), roles.contracting.end());
      dot.SetOperand(operand, Transpose(dot.operand(operand), order));
      hlo::DotDims& dims = dot.mutable_attributes().dot;
      (operand == 0 ? dims.lhs_batch : dims.rhs_batch) = Sequence(roles.batch.size());
      (operand == 0 ? dims.lhs_contracting : dims.rhs_contracting) =
          Sequence(roles.contracting.size(), roles.batch.size() + roles.free.size());
    }
  }

  bool Claims(const Instruction& dot) const override { return usable_ == true && Suits(dot); }

  // Room to split the sum several ways, up to the 32 MiB that NVIDIA advises.
  int64_t ScratchBytes(const Instruction& dot) const override {
    return kWorkspaceAlignment +
           std::clamp<int64_t>(dot.shape().device_bytes(), 8 << 10, 2 << 20) * 16;
  }

  StepPtr MakeStep(const Instruction& dot, const plan::Plan& plan) const override {
    return std::make_unique<GemmStep>(dot, plan, api_, handles_);
  }

 private:
  absl::Status Start() {
    CHORUS_ASSIGN_OR_RETURN(api_, Api::Open());
    for (const auto& gpu : gpus_) {
      CHORUS_RETURN_IF_ERROR(gpu->context()->Run([&] {
        cublasHandle_t handle = nullptr;
        CHORUS_RETURN_IF_ERROR(api_.Check(api_.create(&handle)));
        handles_.push_back(handle);
        // f32 stays f32, without TF32, and 16-bit products are summed in f32 throughout.
        return api_.Check(
            api_.set_math_mode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
      }));
    }
    return absl::OkStatus();
  }

  const Gpus gpus_;
  Api api_;
  std::optional<bool> usable_;
  std::vector<cublasHandle_t> handles_;  // By device.
};

}  // namespace

std::unique_ptr<Library> MakeCublas(Gpus gpus) { return std::make_unique<Cublas>(std::move(gpus)); }

}  // namespace chorus::compile
