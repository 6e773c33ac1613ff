// cuBLAS: the one matrix product that Chorus calls.

#include <cublas_v2.h>

#include "tests/cuda_stand_in/elements.h"

namespace chorus::stand_in {
namespace {

struct Handle : Resource {
  static constexpr const char* kKind = "cuBLAS handle";
  CUstream stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

cublasStatus_t BlasCall(const char* name, unsigned traits, absl::FunctionRef<void()> body) {
  return Call(name, kContext | traits, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS
                                                             : CUBLAS_STATUS_EXECUTION_FAILED;
}

ptx::Type TypeOf(cudaDataType type) {
  const char* name = type == CUDA_R_16F    ? "f16"
                     : type == CUDA_R_16BF ? "bf16"
                     : type == CUDA_R_32F  ? "f32"
                     : type == CUDA_R_64F  ? "f64"
                                           : nullptr;
  Require(name != nullptr, "unexpected type");
  return ptx::ParseType(name);
}

/// A batch of column-major matrices, each of `rows` by `columns` once `transposed` is undone.
struct Matrices {
  void Check() const {
    Require(leading >= (transposed ? columns : rows), "a leading dimension is too small");
  }
  size_t Offset(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * stride + (transposed ? row * leading + column : column * leading + row);
  }
  Elements On(int device, int64_t count) const {
    return {device, address, Offset(count - 1, rows - 1, columns - 1) + 1, type};
  }
  /// One matrix, a row at a time.
  std::vector<double> Rows(const Elements& elements, int64_t matrix) const {
    std::vector<double> values;
    values.reserve(rows * columns);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        values.push_back(elements.Get(Offset(matrix, row, column)));
      }
    }
    return values;
  }

  const void* address;
  ptx::Type type;
  int64_t rows, columns, leading, stride;
  bool transposed = false;
};

void Multiply(int device, const Matrices& a, const Matrices& b, const Matrices& c, int64_t count) {
  const Elements left = a.On(device, count), right = b.On(device, count);
  Elements product = c.On(device, count);
  product.RequireApartFrom(left);
  product.RequireApartFrom(right);
  for (int64_t matrix = 0; matrix < count; ++matrix) {
    const std::vector<double> x = a.Rows(left, matrix), y = b.Rows(right, matrix);
    for (int64_t i = 0; i < c.rows; ++i) {
      std::vector<double> sums(c.columns);
      for (int64_t k = 0; k < a.columns; ++k) {
        const double factor = x[i * a.columns + k];
        const double* row = &y[k * c.columns];
#pragma omp simd
        for (int64_t j = 0; j < c.columns; ++j) sums[j] += factor * row[j];
      }
      for (int64_t j = 0; j < c.columns; ++j) product.Set(c.Offset(matrix, i, j), sums[j]);
    }
  }
}

}  // namespace

extern "C" {

const char* cublasGetStatusName(cublasStatus_t) { return "CUBLAS_STATUS_EXECUTION_FAILED"; }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  return BlasCall("cublasCreate", kBlocks, [&] { Create<Handle>(handle); });
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return BlasCall("cublasDestroy", kBlocks | kReleases, [&] {
    Destroy<Handle>(handle);
    Drain(CurrentDevice());
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return BlasCall("cublasSetMathMode", 0, [&] {
    Get<Handle>(handle);
    Require(mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, "precision may be lost");
  });
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return BlasCall("cublasSetStream", 0, [&] {
    Get<Stream>(stream);
    Get<Handle>(handle).stream = stream;
    Get<Handle>(handle).workspace = nullptr;
  });
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  return BlasCall("cublasSetWorkspace", 0, [&] {
    Require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace is misaligned");
    Get<Handle>(handle).workspace = workspace;
    Get<Handle>(handle).workspace_bytes = bytes;
  });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t a_operation, cublasOperation_t b_operation, int64_t m,
    int64_t n, int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t a_leading,
    long long a_stride, const void* b, cudaDataType b_type, int64_t b_leading, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int64_t c_leading, long long c_stride,
    int64_t count, cublasComputeType_t compute, cublasGemmAlgo_t) {
  return BlasCall("cublasGemmStridedBatchedEx", 0, [&] {
    const Handle& state = Get<Handle>(handle);
    Require(state.workspace != nullptr, "there is no workspace, or setting the stream dropped it");
    Require(m > 0 && n > 0 && k > 0 && count > 0, "an empty product");
    const bool doubles = a_type == CUDA_R_64F;
    Require(a_type == b_type && (c_type == a_type || (c_type == CUDA_R_32F && !doubles)) &&
                compute == (doubles ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F),
            "cuBLAS lacks this combination of types");
    RequireOneAndZero(alpha, beta, doubles);
    const Matrices left = {
        a, TypeOf(a_type), m, k, a_leading, a_stride, a_operation != CUBLAS_OP_N};
    const Matrices right = {
        b, TypeOf(b_type), k, n, b_leading, b_stride, b_operation != CUBLAS_OP_N};
    const Matrices product = {c, TypeOf(c_type), m, n, c_leading, c_stride};
    for (const Matrices& matrices : {left, right, product}) matrices.Check();
    Enqueue(Get<Stream>(state.stream),
            {"cuBLAS", [=, device = state.device->ordinal, workspace = state.workspace,
                        bytes = state.workspace_bytes] {
               Scribble(device, workspace, bytes);
               Multiply(device, left, right, product, count);
             }});
  });
}

}  // extern "C"
}  // namespace chorus::stand_in
