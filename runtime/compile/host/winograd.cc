#include "chorus/runtime/compile/host/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "chorus/runtime/compile/host/gemm_tiles.h"
#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/compile/host/vector_widths.h"
#include "chorus/runtime/core/strided_copy.h"

namespace chorus::compile {
namespace {

constexpr int64_t kTaps = 9, kValues = 16;
constexpr int64_t kMinFeatures = 32, kMaxInputs = 1024, kMinTiles = 32;
constexpr int64_t kMinBlockTiles = 18, kMaxBlockTiles = 54;
// The kernel is transformed this many input features at a time.
constexpr int64_t kChunk = 16;
// Arrays of a round size would compete for the same sets of the cache.
constexpr int64_t kSkew = 16;

constexpr auto kSteps = [] {
  std::array<int64_t, kMaxInputs> steps{};
  std::iota(steps.begin(), steps.end(), 0);
  return steps;
}();
// The features of a pixel in the padding.
constexpr std::array<float, kMaxInputs> kZeros{};

}  // namespace

template <class V>
class Winograd::Worker {
 public:
  using Vector = typename V::Vector;

  Worker(const Winograd& plan, const ContractionOperands& operands, int thread)
      : plan_(plan),
        operands_(operands),
        tiles_(GemmTiles<float>::For(plan.vector_bytes_)),
        input_(static_cast<const float*>(operands.a)),
        kernel_(static_cast<const float*>(operands.b)),
        weights_(reinterpret_cast<float*>(operands.scratch)),
        sums_(weights_ + plan.panels_ * kValues * plan.weights_stride_ +
              thread * plan.thread_elements_),
        inputs_(sums_ + kValues * plan.sums_stride_) {}

  // Fills the weights of some input features, as [panel, value, input feature, column].
  void TransformKernel(int64_t first_input) {
    const int64_t width = plan_.panel_columns_;
    // The taps are gathered in the order in which they are stored.
    const bool taps_inside = plan_.input_stride_ > plan_.height_.kernel_stride;
    const int64_t tap_rows = taps_inside ? 1 : kChunk, input_rows = taps_inside ? kTaps : 1;
    int64_t rows[kChunk * kTaps], columns[GemmTiles<float>::kMaxVectors * V::kLanes];
    for (int64_t i = 0; i < kChunk * kTaps; ++i) {
      rows[i / kTaps * input_rows + i % kTaps * tap_rows] =
          TapOffset(i % kTaps) + (first_input + i / kTaps) * plan_.input_stride_;
    }
    ahead_.Add(plan_.StripesOf(first_input + kChunk).From(kernel_));
    for (int64_t panel = 0; panel < plan_.panels_; ++panel) {
      const int64_t count = Columns(panel);
      for (int64_t j = 0; j < count; ++j) columns[j] = (panel * width + j) * plan_.output_stride_;
      tiles_.pack(kernel_, rows, kChunk * kTaps, columns, count, sums_, width);
      for (int64_t i = 0; i < kChunk; ++i) {
        for (const uintptr_t piece : ahead_.Take((plan_.panels_ - panel) * kChunk - i))
          PrefetchQueue::PrefetchPiece(piece);
        for (int64_t j = 0; j < count; j += V::kLanes) {
          Vector g[3][3], half[4][3];
          CHORUS_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
            g[tap / 3][tap % 3] = V::At(sums_ + (i * input_rows + tap * tap_rows) * width + j);
          }
          CHORUS_UNROLLED for (int x = 0; x < 3; ++x) {
            Spread(g[0][x], g[1][x], g[2][x], half[0][x], half[1][x], half[2][x], half[3][x]);
          }
          CHORUS_UNROLLED for (int64_t y = 0; y < 4; ++y) {
            const auto u = [&](int x) -> Vector& {
              return V::At(Weights(panel, y * 4 + x) + (first_input + i) * width + j);
            };
            Spread(half[y][0], half[y][1], half[y][2], u(0), u(1), u(2), u(3));
          }
        }
      }
    }
  }

  void Run(int64_t first_tile, int64_t tiles, int64_t first_panel, int64_t end_panel) {
    for (int64_t t = 0; t < tiles; ++t) TransformInput(TileAt(first_tile + t), t);
    for (int64_t panel = first_panel; panel < end_panel; ++panel) {
      for (int64_t value = 0; value < kValues; ++value) Multiply(panel, value, tiles);
      for (int64_t t = 0; t < tiles; ++t) TransformSums(TileAt(first_tile + t), t, panel);
    }
  }

 private:
  // By its first result.
  struct Tile {
    int64_t image, y, x;
  };

  Tile TileAt(int64_t number) const {
    const int64_t across = plan_.width_.tiles, down = plan_.height_.tiles;
    return {number / across / down, number / across % down * 2, number % across * 2};
  }
  int64_t TapOffset(int64_t tap) const {
    return tap / 3 * plan_.height_.kernel_stride + tap % 3 * plan_.width_.kernel_stride;
  }
  int64_t Columns(int64_t panel) const {
    return std::min(plan_.panel_columns_, plan_.outputs_ - panel * plan_.panel_columns_);
  }
  float* Weights(int64_t panel, int64_t value) const {
    return weights_ + (panel * kValues + value) * plan_.weights_stride_;
  }
  // The input features at a position of the padded image, or null in the padding.
  const float* Pixel(int64_t image, int64_t y, int64_t x) const {
    y -= plan_.height_.padding, x -= plan_.width_.padding;
    if (y < 0 || y >= plan_.height_.input || x < 0 || x >= plan_.width_.input) return nullptr;
    return input_ + ((image * plan_.height_.input + y) * plan_.width_.input + x) * plan_.inputs_;
  }

  static void Spread(const Vector& a, const Vector& b, const Vector& c, Vector& first, Vector& plus,
                     Vector& minus, Vector& last) {
    const Vector ends = a + c;
    first = a, plus = (ends + b) * 0.5F, minus = (ends - b) * 0.5F, last = c;
  }

  void TransformInput(const Tile& tile, int64_t row) {
    const float* pixels[kValues];
    for (int i = 0; i < kValues; ++i) {
      const float* pixel = Pixel(tile.image, tile.y + i / 4, tile.x + i % 4);
      pixels[i] = pixel != nullptr ? pixel : kZeros.data();
    }
    const int64_t inputs = plan_.inputs_, stride = plan_.inputs_stride_;
    float* const to = inputs_ + row * inputs;
    for (int64_t i = 0; i < inputs; i += V::kLanes) {
      Vector d[4][4];
      CHORUS_UNROLLED for (int x = 0; x < 4; ++x) {
        const Vector b = V::At(pixels[4 + x] + i), c = V::At(pixels[8 + x] + i);
        d[0][x] = V::At(pixels[x] + i) - c;
        d[1][x] = b + c;
        d[2][x] = c - b;
        d[3][x] = b - V::At(pixels[12 + x] + i);
      }
      CHORUS_UNROLLED for (int64_t y = 0; y < 4; ++y) {
        float* const line = to + y * 4 * stride + i;
        V::At(line) = d[y][0] - d[y][2];
        V::At(line + stride) = d[y][1] + d[y][2];
        V::At(line + 2 * stride) = d[y][2] - d[y][1];
        V::At(line + 3 * stride) = d[y][1] - d[y][3];
      }
    }
  }

  void Multiply(int64_t panel, int64_t value, int64_t rows) {
    const int64_t width = plan_.panel_columns_, vectors = Columns(panel) / V::kLanes;
    GemmTiles<float>::Arguments x = {.a_offsets = kSteps.data(),
                                     .depth = plan_.inputs_,
                                     .b = Weights(panel, value),
                                     .b_stride = width};
    ahead_.Clear();
    ahead_.Add(Stripes{.bytes = plan_.inputs_ * width * 4}.From(x.b + plan_.weights_stride_));
    int64_t left = CeilDivide(rows, tiles_.rows[vectors]);
    for (int64_t row = 0, height = 0; row < rows; row += height, --left) {
      height = CeilDivide(rows - row, left);
      for (int64_t r = 0; r < height; ++r) {
        x.a[r] = inputs_ + value * plan_.inputs_stride_ + (row + r) * plan_.inputs_;
        x.c[r] = sums_ + value * plan_.sums_stride_ + (row + r) * width;
      }
      x.ahead = ahead_.Take(left);
      tiles_.tiles[height][vectors](x);
    }
  }

  void TransformSums(const Tile& tile, int64_t row, int64_t panel) {
    const int64_t first = panel * plan_.panel_columns_, columns = Columns(panel);
    const int64_t outputs = plan_.outputs_, stride = plan_.sums_stride_, line = plan_.width_.output;
    const int64_t down = std::min<int64_t>(2, plan_.height_.output - tile.y),
                  across = std::min<int64_t>(2, line - tile.x);
    const int64_t pixel = (tile.image * plan_.height_.output + tile.y) * line + tile.x;
    const float* const from = sums_ + row * plan_.panel_columns_;
    float* const to = static_cast<float*>(operands_.c) + pixel * outputs + first;
    // Zero times a number is zero, unless that number is not finite.
    Vector spoiled = {};
    for (int64_t j = 0; j < columns; j += V::kLanes) {
      Vector m[2][4];
      CHORUS_UNROLLED for (int64_t x = 0; x < 4; ++x) {
        const Vector b = V::At(from + (4 + x) * stride + j), c = V::At(from + (8 + x) * stride + j);
        m[0][x] = V::At(from + x * stride + j) + b + c;
        m[1][x] = b - c - V::At(from + (12 + x) * stride + j);
      }
      CHORUS_UNROLLED for (int64_t y = 0; y < 2; ++y) {
        if (y >= down) break;
        const Vector left = m[y][0] + m[y][1] + m[y][2], right = m[y][1] - m[y][2] - m[y][3];
        spoiled += left * 0 + right * 0;
        V::At(to + y * line * outputs + j) = left;
        if (across == 2) V::At(to + (y * line + 1) * outputs + j) = right;
      }
    }
    for (int64_t i = 0; V::Sum(spoiled) != 0 && i < down * across * columns; ++i) {
      const int64_t y = i / columns / across, x = i / columns % across, j = i % columns;
      float& result = to[(y * line + x) * outputs + j];
      if (!std::isfinite(result))
        result = DirectSum({tile.image, tile.y + y, tile.x + x}, first + j);
    }
    for (int64_t y = 0; operands_.epilogue != nullptr && y < down; ++y) {
      operands_.epilogue(operands_.epilogue_arrays, pixel + y * line, across, first / V::kLanes,
                         columns / V::kLanes);
    }
  }

  float DirectSum(const Tile& at, int64_t output) const {
    double sum = 0;
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      const float* pixel = Pixel(at.image, at.y + tap / 3, at.x + tap % 3);
      const float* weights = kernel_ + TapOffset(tap) + output * plan_.output_stride_;
      for (int64_t i = 0; pixel != nullptr && i < plan_.inputs_ && !std::isnan(sum); ++i)
        sum += static_cast<double>(pixel[i]) * weights[i * plan_.input_stride_];
    }
    return static_cast<float>(sum);
  }

  const Winograd& plan_;
  const ContractionOperands& operands_;
  const GemmTiles<float>& tiles_;
  const float *const input_, *const kernel_;
  float *const weights_, *const sums_, *const inputs_;
  PrefetchQueue ahead_;
};

bool Winograd::Suits(const hlo::Instruction& convolution, const Processor& processor) {
  const hlo::Attributes& attributes = convolution.attributes();
  const hlo::ConvolutionDims& dims = attributes.convolution;
  const hlo::Dims spatial = {1, 2};
  const auto is_plain = [](const hlo::WindowDim& w) {
    return w.size == 3 && w.stride == 1 && w.base_dilation == 1 && w.window_dilation == 1 &&
           !w.reversed;
  };
  if (convolution.opcode() != hlo::Opcode::kConvolution ||
      attributes.precision == hlo::Precision::kHighest || dims.input_spatial != spatial ||
      dims.output_spatial != spatial || dims.input_batch != 0 || dims.output_batch != 0 ||
      dims.feature_group_count * dims.batch_group_count != 1 ||
      !std::ranges::all_of(attributes.window, is_plain)) {
    return false;
  }
  const Shape& result = convolution.shape();
  const int64_t inputs = convolution.operand(0)->shape().dim(3), outputs = result.dim(3);
  const int64_t tiles = result.dim(0) * CeilDivide(result.dim(1), 2) * CeilDivide(result.dim(2), 2);
  return std::min(inputs, outputs) >= kMinFeatures && inputs <= kMaxInputs &&
         inputs % kChunk == 0 && outputs % (processor.vector_bytes / 4) == 0 &&
         tiles >= kMinTiles && 3 * tiles * outputs <= result.element_count();
}

Winograd::Winograd(const hlo::Instruction& convolution, const Processor& processor, int max_threads)
    : inputs_(convolution.operand(0)->shape().dim(3)),
      outputs_(convolution.shape().dim(3)),
      vector_bytes_(processor.vector_bytes) {
  const hlo::Attributes& attributes = convolution.attributes();
  const std::vector<int64_t> strides = Strides(convolution.operand(1)->shape());
  const auto side = [&](int d) {
    const int64_t output = convolution.shape().dim(1 + d);
    return Side{convolution.operand(0)->shape().dim(1 + d), output,
                attributes.window[d].padding_low, CeilDivide(output, 2),
                strides[attributes.convolution.kernel_spatial[d]]};
  };
  height_ = side(0), width_ = side(1);
  input_stride_ = strides[attributes.convolution.kernel_input_feature];
  output_stride_ = strides[attributes.convolution.kernel_output_feature];
  tiles_ = convolution.shape().dim(0) * height_.tiles * width_.tiles;
  const GemmTiles<float>& routines = GemmTiles<float>::For(vector_bytes_);
  panel_columns_ = int64_t{routines.vectors} * routines.lanes;
  panels_ = CeilDivide(outputs_, panel_columns_);

  const int64_t fit = processor.level2_bytes * 2 / 5 / (kValues * inputs_ * 4);
  const int64_t most =
      tiles_ <= kMaxBlockTiles ? tiles_ : std::clamp(fit, kMinBlockTiles, kMaxBlockTiles);
  blocks_ = CeilDivide(tiles_, most);
  threads_ = static_cast<int>(std::min<int64_t>(max_threads, blocks_ * panels_));
  // Threads that share a block each transform its input.
  panel_parts_ = blocks_ >= threads_ ? 1 : std::min(panels_, CeilDivide(threads_, blocks_));
  if (panel_parts_ == 1) blocks_ = std::min(CeilDivide(blocks_, threads_) * threads_, tiles_);

  const int64_t block_tiles = CeilDivide(tiles_, blocks_);
  weights_stride_ = inputs_ * panel_columns_ + kSkew;
  inputs_stride_ = block_tiles * inputs_ + kSkew;
  // The room for the sums first serves to gather the kernel.
  sums_stride_ = std::max(block_tiles, kChunk * kTaps / kValues) * panel_columns_ + kSkew;
  thread_elements_ = kValues * (inputs_stride_ + sums_stride_);
}

int64_t Winograd::scratch_bytes() const {
  return 4 * (panels_ * kValues * weights_stride_ + threads_ * thread_elements_);
}

double Winograd::cycles() const {
  return static_cast<double>(tiles_ * kValues) * static_cast<double>(inputs_ * outputs_) * 2 /
         vector_bytes_;
}

Stripes Winograd::StripesOf(int64_t first_input) const {
  if (first_input >= inputs_) return {};
  const uintptr_t start = 4 * first_input * input_stride_;
  const int64_t bytes = 4 * kChunk * input_stride_;
  if (output_stride_ > input_stride_) return {start, bytes, outputs_, 4 * output_stride_};
  const int64_t tap_stride = std::min(height_.kernel_stride, width_.kernel_stride);
  return {start, bytes, tap_stride > input_stride_ ? kTaps : 1, 4 * tap_stride};
}

Stripes Winograd::FirstRead(int thread) const {
  return StripesOf(inputs_ / kChunk * thread / threads_ * kChunk);
}

void Winograd::Run(const ContractionOperands& operands) const {
  RunParts(threads_, static_cast<int>(inputs_ / kChunk), [&](int chunk, int thread) {
    WithVectors<float>(vector_bytes_, [&]<class V>(V) {
      Worker<V>(*this, operands, thread).TransformKernel(chunk * kChunk);
    });
  });
  const int64_t pieces = blocks_ * panel_parts_, parts = std::min<int64_t>(pieces, kMaxParts);
  RunParts(threads_, static_cast<int>(parts), [&](int part, int thread) {
    WithVectors<float>(vector_bytes_, [&]<class V>(V) {
      Worker<V> worker(*this, operands, thread);
      for (int64_t i = pieces * part / parts; i < pieces * (part + 1) / parts; ++i) {
        const int64_t block = i / panel_parts_, share = i % panel_parts_;
        const int64_t first = tiles_ * block / blocks_;
        worker.Run(first, tiles_ * (block + 1) / blocks_ - first, panels_ * share / panel_parts_,
                   panels_ * (share + 1) / panel_parts_);
      }
    });
  });
}

}  // namespace chorus::compile
