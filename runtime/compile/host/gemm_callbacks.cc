#include "chorus/runtime/compile/host/gemm_callbacks.h"

#include "chorus/runtime/compile/host/kernel_emitter.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"

namespace chorus::compile {

void DefineProducer(Builder& builder, const std::string& name, const hlo::Instruction& fusion,
                    const Processor& processor) {
  const Type parameters[] = {kPointer, kInt64, kInt64, kInt64, kInt64, kInt64, kPointer};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    Emitter emitter(builder, LoadPointers(arguments[0], fusion.operand_count()));
    Addressing& addressing = emitter.addressing();
    const OutlinedContraction outlined(addressing.atoms(), fusion);
    const Contraction& shape = outlined.shape;
    const int64_t columns = Size(shape.columns), depth = Size(shape.depth);
    const int lanes = processor.vector_bytes / shape.element_bytes;
    const Affine batch = addressing.Bind(arguments[1], 0, Size(shape.batch) - 1);

    const auto evaluate = [&](const Affine& column, const Affine& step, Value mask, int count) {
      const int b = outlined.loops.column_operand();
      const Place place = {outlined.loops.IndexAt(b, {batch, 0, column, step}), mask};
      const Value value =
          builder.Splat(emitter.Evaluate(*outlined.product.operand(b), place), count);
      return mask ? Select(mask, value, 0) : value;
    };
    const auto vector_of = [&](Value line, Value vector) {
      const int per_step = shape.pairs ? 2 : 1;
      if (shape.b_along_depth) {
        const Place steps = addressing.BindLanes(addressing.Bind(vector, 0, (depth - 1) / lanes),
                                                 lanes * per_step, depth * per_step);
        const Value value = evaluate(addressing.Bind(line, 0, columns - 1), steps.index[0],
                                     steps.mask, lanes * per_step);
        return shape.pairs ? ToBits(value, ElementType::kBF16) : value;
      }
      const Place place =
          addressing.BindLanes(addressing.Bind(vector, 0, (columns - 1) / lanes), lanes, columns);
      const Affine step = addressing.Bind(line, 0, depth - 1) * per_step;
      const Value first = evaluate(place.index[0], step, place.mask, lanes);
      if (!shape.pairs) return first;
      return UnsignedShiftRight(Bitcast(first, kInt32), 16) |
             Bitcast(evaluate(place.index[0], step + 1, place.mask, lanes), kInt32);
    };
    const Value zero = builder.Int(kInt64, 0), vectors = arguments[5];
    builder.For(zero, arguments[3], [&](Value line) {
      builder.For(zero, vectors, [&](Value v) {
        Store(Advance(arguments[6], kInt8, (line * vectors + v) * processor.vector_bytes),
              vector_of(arguments[2] + line, arguments[4] + v));
      });
    });
    return Value();
  });
}

void DefineEpilogue(Builder& builder, const std::string& name, const hlo::Computation& fused,
                    int64_t columns, const Processor& processor) {
  const Type parameters[] = {kPointer, kInt64, kInt64, kInt64, kInt64};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    const Values arrays = LoadPointers(arguments[0], fused.parameter_count() + 1);
    Emitter emitter(builder, arrays);
    Addressing& addressing = emitter.addressing();
    const Shape& shape = fused.root()->shape();
    const int lanes = processor.vector_bytes / HostByteWidth(shape.type());
    builder.For(arguments[1], arguments[1] + arguments[2], [&](Value row) {
      builder.For(arguments[3], arguments[3] + arguments[4], [&](Value vector) {
        Place place =
            addressing.BindLanes(addressing.Bind(vector, 0, (columns - 1) / lanes), lanes, columns);
        const Affine start = addressing.Bind(row, 0, shape.element_count() / columns - 1) * columns;
        place.index = addressing.atoms().Delinearize(start + place.index[0], shape.dims());
        addressing.StoreElement(arrays.back(), shape, place,
                                emitter.Evaluate(*fused.root(), place));
      });
    });
    return Value();
  });
}

}  // namespace chorus::compile
