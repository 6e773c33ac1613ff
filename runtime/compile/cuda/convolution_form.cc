#include "chorus/runtime/compile/cuda/convolution_form.h"

#include <algorithm>
#include <limits>

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::WindowDim;
using Padding = std::vector<hlo::PaddingDim>;

/// One of the convolution's arrays, and how it becomes one of the plain form's.
struct Rearrangement {
  Rearrangement(const Shape& shape, int64_t first, const Dims& spatial, int64_t last)
      : order({first}), padding(shape.rank()) {
    order.insert(order.end(), spatial.begin(), spatial.end());
    order.push_back(last);
    for (const int64_t d : order) dims.push_back(shape.dim(d));
  }

  /// For an operand, padding is added. For the result, it is what the plain result needs.
  void PadSpatial(size_t d, hlo::PaddingDim pad, bool is_result = false) {
    padding[d + 1] = pad;
    int64_t& size = dims[d + 1];
    size += is_result ? -(pad.low + pad.high) : pad.low + pad.high + (size - 1) * pad.interior;
  }

  Dims order;
  Padding padding;
  Dims dims;
};

struct Restatement {
  PlainConvolution plain;
  Rearrangement lhs, rhs, result;
  /// Dimensions of the kernel, as it is given, to reverse.
  Dims reversed;
};

// cuDNN multiplies by the padding, and may transform whole tiles. Either spreads a value that is
// not finite, so a kernel then computes again, term by term, each result that is not finite.
Op Repaired(Op result, const hlo::Instruction& convolution) {
  const auto is_pointwise = [](const WindowDim& w) { return w == WindowDim{.stride = w.stride}; };
  if (std::ranges::all_of(convolution.attributes().window, is_pointwise)) return result;
  hlo::Computation& direct = *result->parent()->parent()->AddComputation("direct");
  const Ops operands = {result, convolution.operand(0), convolution.operand(1)};
  for (const Op operand : operands) direct.AddParameter(operand->shape());
  direct.set_root(direct.AddClone(convolution, {direct.parameter(1), direct.parameter(2)}));
  const Op repair =
      result->parent()->Add(hlo::Opcode::kFusion, convolution.shape(), operands,
                            {.fusion_kind = hlo::FusionKind::kCustom, .aliasing = {{}}}, {&direct});
  repair->set_name(convolution.name() + ".repair");
  return repair;
}

PlainConvolution::Direction DirectionOf(const hlo::Instruction& convolution) {
  const hlo::ConvolutionDims& dims = convolution.attributes().convolution;
  if (dims.feature_group_count > 1) return PlainConvolution::kForward;
  bool dilated = false, strided = false;
  int64_t window_size = 1, result_size = 1;
  for (size_t d = 0; d < dims.output_spatial.size(); ++d) {
    const WindowDim& window = convolution.attributes().window[d];
    dilated |= window.base_dilation > 1;
    strided |= window.stride > 1;
    window_size *= window.size;
    result_size *= convolution.shape().dim(dims.output_spatial[d]);
  }
  if (dilated && !strided) return PlainConvolution::kInputGradient;
  return window_size > result_size && result_size > 1 ? PlainConvolution::kFilterGradient
                                                      : PlainConvolution::kForward;
}

Restatement Restate(const hlo::Instruction& convolution) {
  const hlo::ConvolutionDims& dims = convolution.attributes().convolution;
  const Shape& lhs = convolution.operand(0)->shape();
  const Shape& rhs = convolution.operand(1)->shape();
  const Shape& result = convolution.shape();
  const auto direction = DirectionOf(convolution);
  // A filter gradient sums over what HLO calls features, and cuDNN the batch.
  const bool of_filter = direction == PlainConvolution::kFilterGradient;
  const bool of_input = direction == PlainConvolution::kInputGradient;
  const auto arranged = [](const Shape& shape, int64_t a, const Dims& spatial, int64_t b,
                           bool swap) {
    return Rearrangement(shape, swap ? b : a, spatial, swap ? a : b);
  };
  Restatement r = {
      {.direction = direction, .type = result.type(), .groups = dims.feature_group_count},
      arranged(lhs, dims.input_batch, dims.input_spatial, dims.input_feature, of_filter),
      arranged(rhs, dims.kernel_output_feature, dims.kernel_spatial, dims.kernel_input_feature,
               of_filter || of_input),
      arranged(result, dims.output_batch, dims.output_spatial, dims.output_feature, of_filter)};

  for (size_t d = 0; d < dims.input_spatial.size(); ++d) {
    const WindowDim& window = convolution.attributes().window[d];
    const int64_t span = (window.size - 1) * window.window_dilation;
    const int64_t dilated = (lhs.dim(dims.input_spatial[d]) - 1) * window.base_dilation + 1;
    if (window.reversed != of_input) r.reversed.push_back(dims.kernel_spatial[d]);
    r.plain.stride.push_back(of_input    ? window.base_dilation
                             : of_filter ? window.window_dilation
                                         : window.stride);
    r.plain.dilation.push_back(of_filter ? window.stride : window.window_dilation);
    if (of_input) {
      // cuDNN computes every element that has a term, and the result is cut from those.
      r.result.PadSpatial(d, {window.padding_low - span, window.padding_high - span}, true);
      r.plain.padding.push_back(0);
      continue;
    }
    // cuDNN pads both sides alike. Any other padding is written out, or what is unused is cut.
    const int64_t used = (result.dim(dims.output_spatial[d]) - 1) * window.stride + span + 1;
    const int64_t high = used - dilated - window.padding_low;
    const int64_t surplus = window.padding_low - high;
    const bool alike = window.padding_low >= 0 && surplus >= 0 && surplus < r.plain.stride[d];
    const int64_t both =
        alike ? window.padding_low : std::max<int64_t>(std::min(window.padding_low, high), 0);
    r.lhs.PadSpatial(
        d, {window.padding_low - both, alike ? 0 : high - both, window.base_dilation - 1});
    r.plain.padding.push_back(both);
  }

  r.plain.x = (of_input ? r.result : r.lhs).dims;
  r.plain.w = (of_filter ? r.result : r.rhs).dims;
  r.plain.y = (of_input ? r.lhs : of_filter ? r.rhs : r.result).dims;
  if (dims.input_spatial.size() == 1) {
    for (Dims* array : {&r.plain.x, &r.plain.w, &r.plain.y}) array->insert(array->begin() + 1, 1);
    r.plain.stride.insert(r.plain.stride.begin(), 1);
    r.plain.dilation.insert(r.plain.dilation.begin(), 1);
    r.plain.padding.insert(r.plain.padding.begin(), 0);
  }
  return r;
}

// cuDNN counts in int.
bool IsInRange(const PlainConvolution& plain) {
  constexpr double kLimit = std::numeric_limits<int32_t>::max();
  for (const Dims* array : {&plain.x, &plain.w, &plain.y, &plain.stride, &plain.dilation}) {
    double count = 1;
    for (const int64_t size : *array) count *= static_cast<double>(std::max<int64_t>(size, 0));
    if (count < 1 || count > kLimit) return false;
  }
  return std::ranges::max(plain.padding) <= kLimit;
}

}  // namespace

void RestateConvolution(Op convolution, bool allows_tf32,
                        absl::FunctionRef<bool(const PlainConvolution&)> accept,
                        absl::FunctionRef<Op(const PlainConvolution&, Op, Op)> make_call) {
  const hlo::ConvolutionDims& dims = convolution->attributes().convolution;
  const ElementType type = convolution->shape().type();
  if (dims.input_spatial.empty() || dims.input_spatial.size() > 3 || dims.batch_group_count > 1 ||
      convolution->shape().element_count() == 0 ||
      std::ranges::any_of(convolution->operands(), [&](Op operand) {
        return operand->shape().type() != type || operand->shape().element_count() == 0;
      })) {
    return;
  }
  Restatement r = Restate(*convolution);
  r.plain.allows_tf32 = allows_tf32;
  const PlainConvolution& plain = r.plain;
  if (!IsInRange(plain) || !accept(plain)) return;

  Op rhs = convolution->operand(1);
  if (!r.reversed.empty()) {
    rhs =
        rhs->parent()->Add(hlo::Opcode::kReverse, rhs->shape(), {rhs}, {.dimensions = r.reversed});
  }
  rhs = Transpose(rhs, r.rhs.order);
  const Op lhs = Pad(Transpose(convolution->operand(0), r.lhs.order), r.lhs.padding);
  const Op call =
      plain.direction == PlainConvolution::kInputGradient
          ? make_call(plain, Reshape(rhs, plain.w), Reshape(lhs, plain.y))
          : make_call(
                plain, Reshape(lhs, plain.x),
                Reshape(rhs, plain.direction == PlainConvolution::kForward ? plain.w : plain.y));
  call->set_name(convolution->name());
  const Op result = Transpose(Pad(Reshape(call, r.result.dims), r.result.padding),
                              InversePermutation(r.result.order));
  Replace(convolution, Repaired(result, *convolution));
}

}  // namespace chorus::compile
