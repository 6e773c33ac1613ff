#include "chorus/runtime/compile/host/undilate.h"

#include <algorithm>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::WindowDim;
using enum hlo::Opcode;

int64_t FloorDivide(int64_t x, int64_t divisor) { return x / divisor - (x % divisor < 0 ? 1 : 0); }

bool Suits(const hlo::Instruction& convolution) {
  const hlo::Attributes& attributes = convolution.attributes();
  return convolution.opcode() == kConvolution && IsFloat(convolution.shape().type()) &&
         convolution.shape().type() <= ElementType::kF64 && convolution.shape().rank() <= 8 &&
         attributes.convolution.feature_group_count * attributes.convolution.batch_group_count ==
             1 &&
         std::ranges::any_of(attributes.window,
                             [](const WindowDim& w) { return w.base_dilation > 1; }) &&
         std::ranges::all_of(attributes.window, [](const WindowDim& w) {
           return w.stride == 1 && w.window_dilation == 1 && !w.reversed && w.base_dilation <= 16;
         });
}

Op Undilate(Op convolution) {
  hlo::Computation& computation = *convolution->parent();
  hlo::Attributes attributes = convolution->attributes();
  const hlo::ConvolutionDims old = attributes.convolution;
  const Shape &shape = convolution->shape(), &weights = convolution->operand(1)->shape();
  const int64_t rank = std::ssize(attributes.window), features = shape.dim(old.output_feature);

  // The kernel goes from [spatial..., in, out] to [taps..., in, phases..., out], and the result
  // from [batch, steps..., phases..., out] to [batch, (steps, phases)..., out].
  Dims kernel_order = old.kernel_spatial, padded, split, taps, steps, phases, starts, phase_dims,
       regroup, interleave = {0};
  kernel_order.insert(kernel_order.end(), {old.kernel_input_feature, old.kernel_output_feature});
  std::vector<hlo::PaddingDim> padding(rank + 2);
  for (int64_t d = 0; d < rank; ++d) {
    WindowDim& window = attributes.window[d];
    const int64_t step = window.base_dilation, count = (window.size + step - 1) / step;
    const int64_t shift = window.size - 1 - window.padding_low, first = FloorDivide(shift, step);
    const int64_t last = FloorDivide(shift + shape.dim(old.output_spatial[d]) - 1, step);
    padding[d].low = count * step - window.size;
    window = {
        .size = count,
        .padding_low = count - 1 - first,
        .padding_high = last + 1 - convolution->operand(0)->shape().dim(old.input_spatial[d])};
    padded.push_back(count * step);
    split.insert(split.end(), {count, step});
    taps.push_back(count), steps.push_back(last - first + 1), phases.push_back(step);
    starts.push_back(shift - first * step);
    regroup.push_back(2 * d), phase_dims.push_back(2 * d + 1);
    interleave.insert(interleave.end(), {1 + d, 1 + rank + d});
  }
  const auto join = [](std::initializer_list<Dims> parts) {
    Dims all;
    for (const Dims& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  };
  const Dims inputs = {weights.dim(old.kernel_input_feature)}, outputs = {features};
  const Dims batch = {shape.dim(old.output_batch)}, wide = {Product(phases) * features};
  Op kernel = computation.Add(
      kPad, Shape(weights.type(), join({padded, inputs, outputs})),
      {Transpose(convolution->operand(1), kernel_order), Scalar(computation, weights.type(), 0)},
      {.padding = padding});
  kernel = Reshape(kernel, join({split, inputs, outputs}));
  kernel = computation.Add(kReverse, kernel->shape(), {kernel}, {.dimensions = phase_dims});
  kernel = Transpose(kernel, join({regroup, {2 * rank}, phase_dims, {2 * rank + 1}}));
  attributes.convolution = {old.input_batch, old.input_feature, rank,           rank + 1,         0,
                            rank + 1,        old.input_spatial, Sequence(rank), Sequence(rank, 1)};
  Op result = computation.Add(
      kConvolution, Shape(shape.type(), join({batch, steps, wide})),
      {convolution->operand(0), Reshape(kernel, join({taps, inputs, wide}))}, attributes);
  result->set_name(convolution->name());

  result = Transpose(Reshape(result, join({batch, steps, phases, outputs})),
                     join({interleave, {2 * rank + 1}}));
  for (int64_t d = 0; d < rank; ++d) steps[d] *= phases[d];
  result = Reshape(result, join({batch, steps, outputs}));
  Dims order(rank + 2);
  order[old.output_feature] = rank + 1;
  for (int64_t d = 0; d < rank; ++d) {
    result = Slice(result, 1 + d, starts[d], starts[d] + shape.dim(old.output_spatial[d]));
    order[old.output_spatial[d]] = 1 + d;
  }
  return Transpose(result, order);
}

}  // namespace

void UndilateConvolutions(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->instructions()) {
      if (Suits(*instruction) && instruction->operand(0)->shape().element_count() > 0) {
        Replace(instruction, Undilate(instruction));
      }
    }
  }
}

}  // namespace chorus::compile
