// cuDNN: convolutions and their two gradients.

#include <cudnn.h>

#include <algorithm>
#include <array>

#include "tests/cuda_stand_in/elements.h"
#include "tests/cuda_stand_in/floats.h"

namespace chorus::stand_in {
namespace {

struct Handle : Resource {
  static constexpr const char* kKind = "cuDNN handle";
  CUstream stream = nullptr;
};

/// Dimensions are (outer, feature, three spatial ones); a missing spatial one has size 1.
struct Array {
  size_t Extent() const {
    size_t last = 0;
    for (int d = 0; d < 5; ++d) last += (sizes[d] - 1) * strides[d];
    return last + 1;
  }

  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int rank = 0;
  std::array<int64_t, 5> sizes = {1, 1, 1, 1, 1};
  std::array<int64_t, 5> strides = {};
};

struct Tensor : Resource, Array {
  static constexpr const char* kKind = "cuDNN tensor descriptor";
};
struct Filter : Resource, Array {
  static constexpr const char* kKind = "cuDNN filter descriptor";
};

struct Window {
  int rank = 0;
  std::array<int64_t, 3> padding = {}, stride = {1, 1, 1}, dilation = {1, 1, 1};
  int groups = 1;
  cudnnDataType_t compute_type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};
struct Operation : Resource, Window {
  static constexpr const char* kKind = "cuDNN convolution descriptor";
};

enum Role { kX, kW, kY };

struct Problem {
  Problem(const void* x_handle, const void* w_handle, const void* y_handle, const void* operation)
      : arrays{Get<Tensor>(x_handle), Get<Filter>(w_handle), Get<Tensor>(y_handle)},
        window(Get<Operation>(operation)) {
    const auto& [x, w, y] = arrays;
    Require(x.rank == window.rank + 2 && w.rank == x.rank && y.rank == x.rank, "the ranks differ");
    Require(x.type == w.type && x.type == y.type &&
                window.compute_type == (x.type == CUDNN_DATA_DOUBLE ? x.type : CUDNN_DATA_FLOAT),
            "cuDNN lacks this combination of types");
    Require(x.sizes[0] == y.sizes[0] && x.sizes[1] == w.sizes[1] * window.groups &&
                y.sizes[1] == w.sizes[0] && w.sizes[0] % window.groups == 0,
            "the batches or features do not match");
    for (int d = 0; d < 3; ++d) {
      const int64_t room =
          x.sizes[2 + d] + 2 * window.padding[d] - (w.sizes[2 + d] - 1) * window.dilation[d] - 1;
      Require(room >= 0 && y.sizes[2 + d] == room / window.stride[d] + 1,
              "the output's size is wrong");
    }
  }

  /// Calls `visit` with the offsets in x, w and y of each term of the forward convolution.
  template <class Visit>
  void ForEachTerm(Visit visit) const {
    const auto& [x, w, y] = arrays;
    const int64_t positions = y.sizes[2] * y.sizes[3] * y.sizes[4];
    const int64_t taps = w.sizes[2] * w.sizes[3] * w.sizes[4];
    for (int64_t pair = 0; pair < positions * taps; ++pair) {
      std::array<int64_t, 3> start = {};
      bool inside = true;
      for (int64_t d = 2, position = pair / taps, tap = pair % taps; d < 5; ++d) {
        const int64_t p = position % y.sizes[d], r = tap % w.sizes[d];
        position /= y.sizes[d];
        tap /= w.sizes[d];
        const int64_t h =
            p * window.stride[d - 2] + r * window.dilation[d - 2] - window.padding[d - 2];
        inside &= h >= 0 && h < x.sizes[d];
        start = {start[kX] + h * x.strides[d], start[kW] + r * w.strides[d],
                 start[kY] + p * y.strides[d]};
      }
      for (int64_t n = 0; inside && n < y.sizes[0]; ++n) {
        for (int64_t k = 0; k < w.sizes[0]; ++k) {
          const int64_t group = k / (w.sizes[0] / window.groups) * w.sizes[1];
          for (int64_t c = 0; c < w.sizes[1]; ++c) {
            visit(std::array{start[kX] + n * x.strides[0] + (group + c) * x.strides[1],
                             start[kW] + k * w.strides[0] + c * w.strides[1],
                             start[kY] + n * y.strides[0] + k * y.strides[1]});
          }
        }
      }
    }
  }

  void Run(int device, std::array<const void*, 3> addresses, Role result) const {
    const cudnnDataType_t data = arrays[0].type;
    const ptx::Type type = ptx::ParseType(data == CUDNN_DATA_HALF       ? "f16"
                                          : data == CUDNN_DATA_BFLOAT16 ? "bf16"
                                          : data == CUDNN_DATA_FLOAT    ? "f32"
                                                                        : "f64");
    const bool tf32 = data == CUDNN_DATA_FLOAT && window.math != CUDNN_FMA_MATH;
    Elements output(device, addresses[result], arrays[result].Extent(), type);
    std::array<std::vector<double>, 3> values;
    const int a = (result + 1) % 3, b = (result + 2) % 3;
    for (const int role : {a, b}) {
      const size_t extent = arrays[role].Extent();
      const Elements input(device, addresses[role], extent, type);
      output.RequireApartFrom(input);
      for (size_t i = 0; i < extent; ++i)
        values[role].push_back(tf32 ? RoundedToTf32(input.Get(i)) : input.Get(i));
    }
    values[result].resize(arrays[result].Extent());
    ForEachTerm([&](const std::array<int64_t, 3>& at) {
      values[result][at[result]] += values[a][at[a]] * values[b][at[b]];
    });
    for (size_t i = 0; i < values[result].size(); ++i) output.Set(i, values[result][i]);
  }

  std::array<Array, 3> arrays;
  Window window;
};

cudnnStatus_t DnnCall(const char* name, unsigned traits, absl::FunctionRef<void()> body) {
  const CUresult result = Call(name, traits, body);
  return result == CUDA_SUCCESS               ? CUDNN_STATUS_SUCCESS
         : result == CUDA_ERROR_NOT_SUPPORTED ? CUDNN_STATUS_NOT_SUPPORTED
                                              : CUDNN_STATUS_EXECUTION_FAILED;
}

void Describe(Array& array, cudnnDataType_t type, int rank, const int* sizes) {
  Require((rank == 4 || rank == 5) && *std::min_element(sizes, sizes + rank) > 0, "bad dimensions");
  array = {type, rank};
  std::copy_n(sizes, rank, array.sizes.begin());
}

// The first candidate is unsupported and the second is not deterministic. Only these two run.
constexpr int kFirstChoice = 1, kSecondChoice = 3;

size_t WorkspaceBytes(int algorithm) {
  return algorithm == kFirstChoice ? 1000 : algorithm == kSecondChoice ? 3000 : 0;
}

template <class Candidate>
cudnnStatus_t List(cudnnHandle_t handle, std::array<const void*, 4> problem, int room, int* count,
                   Candidate* candidates) {
  return DnnCall("cudnnGetConvolutionAlgorithm", kContext | kBlocks, [&] {
    Get<Handle>(handle);
    const Problem checked(problem[0], problem[1], problem[2], problem[3]);
    using Algorithm = decltype(Candidate::algo);
    const Candidate all[] = {
        {Algorithm(2), CUDNN_STATUS_NOT_SUPPORTED, 0, 0, CUDNN_DETERMINISTIC},
        {Algorithm(0), CUDNN_STATUS_SUCCESS, 0, 0, CUDNN_NON_DETERMINISTIC},
        {Algorithm(kFirstChoice), CUDNN_STATUS_SUCCESS, 0, 0, CUDNN_DETERMINISTIC},
        {Algorithm(kSecondChoice), CUDNN_STATUS_SUCCESS, 0, 0, CUDNN_DETERMINISTIC}};
    *count = std::min(room, 4);
    std::copy_n(all, *count, candidates);
  });
}

cudnnStatus_t Measure(cudnnHandle_t handle, int algorithm, size_t* bytes) {
  return DnnCall("cudnnGetConvolutionWorkspaceSize", kContext, [&] {
    Get<Handle>(handle);
    *bytes = WorkspaceBytes(algorithm);
  });
}

cudnnStatus_t Convolve(const char* name, cudnnHandle_t handle, std::array<const void*, 4> described,
                       std::array<const void*, 3> addresses, Role result, int algorithm,
                       void* workspace, size_t bytes, const void* alpha, const void* beta) {
  return DnnCall(name, kContext, [&] {
    const Problem problem(described[0], described[1], described[2], described[3]);
    Require(algorithm == kFirstChoice || algorithm == kSecondChoice,
            "the algorithm is unsupported or not deterministic");
    Require(bytes >= WorkspaceBytes(algorithm) && reinterpret_cast<uintptr_t>(workspace) % 16 == 0,
            "the workspace is too small, or misaligned");
    RequireOneAndZero(alpha, beta, problem.arrays[0].type == CUDNN_DATA_DOUBLE);
    if (TheMachine().refused_cudnn_algorithms > (algorithm == kFirstChoice ? 0 : 1))
      throw Failure{CUDA_ERROR_NOT_SUPPORTED};
    ++TheMachine().work.cudnn_calls;
    Enqueue(Get<Stream>(Get<Handle>(handle).stream), {name, [=, device = CurrentDevice().ordinal] {
                                                        Scribble(device, workspace, bytes);
                                                        problem.Run(device, addresses, result);
                                                      }});
  });
}

}  // namespace

extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                              : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return DnnCall("cudnnCreate", kContext | kBlocks, [&] { Create<Handle>(handle); });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return DnnCall("cudnnDestroy", kContext | kBlocks | kReleases, [&] {
    Destroy<Handle>(handle);
    SynchronizeContext(CurrentDevice());
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return DnnCall("cudnnSetStream", kContext, [&] {
    Get<Stream>(stream);
    Get<Handle>(handle).stream = stream;
  });
}

#define DESCRIPTOR(Name, Type)                                                               \
  cudnnStatus_t cudnnCreate##Name(cudnn##Name##_t* handle) {                                 \
    return DnnCall("cudnnCreate" #Name, kNoContext, [&] { Create<Type>(handle, nullptr); }); \
  }                                                                                          \
  cudnnStatus_t cudnnDestroy##Name(cudnn##Name##_t handle) {                                 \
    return DnnCall("cudnnDestroy" #Name, kReleases, [&] { Destroy<Type>(handle); });         \
  }
DESCRIPTOR(TensorDescriptor, Tensor)
DESCRIPTOR(FilterDescriptor, Filter)
DESCRIPTOR(ConvolutionDescriptor, Operation)
#undef DESCRIPTOR

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t handle, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
  return DnnCall("cudnnSetTensorNdDescriptor", kNoContext, [&] {
    Describe(Get<Tensor>(handle), type, rank, sizes);
    std::copy_n(strides, rank, Get<Tensor>(handle).strides.begin());
  });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t handle, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
  return DnnCall("cudnnSetFilterNdDescriptor", kNoContext, [&] {
    Require(format == CUDNN_TENSOR_NHWC, "unexpected format");
    Filter& filter = Get<Filter>(handle);
    Describe(filter, type, rank, sizes);
    int64_t stride = 1;
    for (const int d : {1, 4, 3, 2, 0}) {
      filter.strides[d] = stride;
      stride *= filter.sizes[d];
    }
  });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t handle, int rank,
                                              const int padding[], const int stride[],
                                              const int dilation[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute_type) {
  return DnnCall("cudnnSetConvolutionNdDescriptor", kNoContext, [&] {
    Require((rank == 2 || rank == 3) && mode == CUDNN_CROSS_CORRELATION, "unexpected rank or mode");
    Window& window = Get<Operation>(handle);
    window.rank = rank;
    window.compute_type = compute_type;
    for (int d = 0; d < rank; ++d) {
      Require(padding[d] >= 0 && stride[d] > 0 && dilation[d] > 0, "a bad window");
      window.padding[d] = padding[d];
      window.stride[d] = stride[d];
      window.dilation[d] = dilation[d];
    }
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t handle, int groups) {
  return DnnCall("cudnnSetConvolutionGroupCount", kNoContext,
                 [&] { Get<Operation>(handle).groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t handle,
                                          cudnnMathType_t math) {
  return DnnCall("cudnnSetConvolutionMathType", kNoContext,
                 [&] { Get<Operation>(handle).math = math; });
}

// Each direction takes its two inputs, the operation and its result, in that order.
#define DIRECTION(Name, Short, A, a, B, b, Result, result, role)                                  \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                          \
      cudnnHandle_t handle, A a, B b, cudnnConvolutionDescriptor_t operation, Result result,      \
      int room, int* count, cudnnConvolution##Short##AlgoPerf_t* candidates) {                    \
    return List(handle, {x, w, y, operation}, room, count, candidates);                           \
  }                                                                                               \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                         \
      cudnnHandle_t handle, A, B, cudnnConvolutionDescriptor_t, Result,                           \
      cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                                 \
    return Measure(handle, algorithm, bytes);                                                     \
  }                                                                                               \
  cudnnStatus_t cudnnConvolution##Name(                                                           \
      cudnnHandle_t handle, const void* alpha, A a, const void* a##_data, B b,                    \
      const void* b##_data, cudnnConvolutionDescriptor_t operation,                               \
      cudnnConvolution##Short##Algo_t algorithm, void* workspace, size_t bytes, const void* beta, \
      Result result, void* result##_data) {                                                       \
    return Convolve("cudnnConvolution" #Name, handle, {x, w, y, operation},                       \
                    {x_data, w_data, y_data}, role, algorithm, workspace, bytes, alpha, beta);    \
  }
DIRECTION(Forward, Fwd, cudnnTensorDescriptor_t, x, cudnnFilterDescriptor_t, w,
          cudnnTensorDescriptor_t, y, kY)
DIRECTION(BackwardData, BwdData, cudnnFilterDescriptor_t, w, cudnnTensorDescriptor_t, y,
          cudnnTensorDescriptor_t, x, kX)
DIRECTION(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, x, cudnnTensorDescriptor_t, y,
          cudnnFilterDescriptor_t, w, kW)
#undef DIRECTION

}  // extern "C"
}  // namespace chorus::stand_in
