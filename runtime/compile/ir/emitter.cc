#include "chorus/runtime/compile/ir/emitter.h"

#include <algorithm>

#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/ir/sums.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum hlo::Opcode;

// The outermost loop of a nest over `sizes`, and what is left for those inside it.
struct OuterLoop {
  OuterLoop(std::span<const int64_t> sizes, std::span<const PlannedLoop> nest)
      : plan(nest.empty() ? PlannedLoop() : nest[0]),
        inner_sizes(sizes.subspan(plan.rank)),
        inner_nest(nest.subspan(nest.empty() ? 0 : 1)) {
    for (int64_t dim : sizes.first(plan.rank)) size *= dim;
    lanes = size == 1 ? 1 : plan.lanes;
    trips = (size + lanes - 1) / lanes;
  }

  SumLoop AsSum() const {
    return {trips, inner_sizes.empty() ? 1 : OuterLoop(inner_sizes, inner_nest).AsSum().terms()};
  }

  PlannedLoop plan;
  std::span<const int64_t> inner_sizes;
  std::span<const PlannedLoop> inner_nest;
  int64_t size = 1, trips = 1;
  int lanes = 1;
};

}  // namespace

Emitter::Emitter(Builder& builder, Values parameters, LoopPlan plan)
    : builder_(builder),
      addressing_(builder),
      parameters_(std::move(parameters)),
      plan_(std::move(plan)) {}

Value Emitter::Evaluate(const Instruction& instruction, const Place& place) {
  return EvaluateAll(instruction, place)[0];
}

Values Emitter::EvaluateAll(const Instruction& instruction, const Place& given) {
  if (const auto known = substitutes_.find(&instruction); known != substitutes_.end())
    return {known->second};
  const Place place = addressing_.Simplified(given, ResultDims(instruction));
  Values& values = values_[{instruction.id(), place.mask.ref, place.index}];
  if (!values.empty()) return values;
  if (const auto staged = plan_.staged.find(&instruction); staged != plan_.staged.end()) {
    if (const Value value = Staged(instruction, place, staged->second)) return values = {value};
  }
  return values = ComputeAndObserve(instruction, place);
}

Values Emitter::ComputeAndObserve(const Instruction& instruction, const Place& place) {
  Values values = Compute(instruction, place);
  if (observer_ && instruction.shape().is_array()) observer_(instruction, place, values[0]);
  return values;
}

Value Emitter::Staged(const Instruction& instruction, const Place& place, int lanes) {
  const Dims& dims = instruction.shape().dims();
  const Place row =
      addressing_.Simplified({{place.index.begin(), place.index.end() - 1}, place.mask}, dims);
  // A row of one vector stays in a register. A loop without lanes must not compute it again, since
  // it might then take a sum in another order.
  const bool in_register = dims.back() <= lanes && addressing_.LanesOf(place.index) > 1;
  if (addressing_.LanesOf(row.index) > 1 || in_register) return {};
  const Shape shape(instruction.shape().type(), {dims.back()});
  Value& memory = rows_[{instruction.id(), row.index}];
  if (!memory) {
    memory = builder_.Stack(shape.device_bytes());
    memory.scope = addressing_.ScopeOf(row);
    ForEach(shape.dims(), {{.lanes = lanes}}, memory.scope, {},
            [&](const Place& column, const Values&) {
              Place element{row.index, column.mask};
              element.index.push_back(column.index[0]);
              addressing_.StoreElement(memory, shape, column,
                                       ComputeAndObserve(instruction, element)[0],
                                       addressing_.ScopeOf(element));
              return Values();
            });
  }
  return addressing_.LoadElement(memory, shape, {{place.index.back()}, place.mask});
}

Emitter::Contribution Emitter::Operand(const Instruction& user, int operand, const Place& place,
                                       const Index& inner) {
  const Instruction& input = *user.operand(operand);
  const auto guarded =
      addressing_.Guard(MapOperand(addressing_.atoms(), user, operand, place.index, inner),
                        ResultDims(input), place.mask);
  if (!guarded) return {};
  return {EvaluateAll(input, guarded->place), guarded->exists};
}

Value Emitter::OperandOr(const Instruction& user, int operand, const Place& place, Value otherwise,
                         const Index& inner) {
  const Contribution element = Operand(user, operand, place, inner);
  if (element.values.empty()) return otherwise;
  return element.exists && otherwise ? Select(element.exists, element.values[0], otherwise)
                                     : element.values[0];
}

Values Emitter::Compute(const Instruction& instruction, const Place& place) {
  const ElementType type = instruction.shape().type();
  if (hlo::IsElementwise(instruction.opcode())) {
    Values operands;
    for (int i = 0; i < instruction.operand_count(); ++i) {
      operands.push_back(Operand(instruction, i, place).values[0]);
    }
    return {EmitElementwise(instruction, operands)};
  }
  switch (instruction.opcode()) {
    case kParameter:
      return {addressing_.LoadElement(parameters_[instruction.parameter_number()],
                                      instruction.shape(), place)};
    case kConstant:
      return {ScalarConstant(builder_, *instruction.literal())};
    case kIota: {
      const int64_t dim = instruction.dimensions()[0];
      const Value position = addressing_.ValueOf(place.index[dim]);
      const bool is_signed = IsFloat(type);  // Either is right; these are the cheaper.
      const ElementType from = position.type == kInt32
                                   ? (is_signed ? ElementType::kS32 : ElementType::kU32)
                                   : ElementType::kS64;
      return {Convert(position, from, type)};
    }
    case kGetTupleElement:
      return {EvaluateAll(*instruction.operand(0), place)[instruction.tuple_index()]};
    case kBitcastConvert:
      return {BitcastConvert(instruction, place)};
    case kConcatenate: {
      Value value;
      for (int i = instruction.operand_count(); i-- > 0;) {
        value = OperandOr(instruction, i, place, value);
      }
      return {value ? value : builder_.Int(RegisterType(type), 0)};
    }
    case kPad:
      return {OperandOr(instruction, 0, place, Evaluate(*instruction.operand(1), {}))};
    case kDynamicSlice:
      return Operand(instruction, 0, place, Starts(instruction)).values;
    case kDynamicUpdateSlice:
      return {OperandOr(instruction, 1, place, Evaluate(*instruction.operand(0), place),
                        Starts(instruction))};
    case kGather:
      return {Gather(instruction, place)};
    case kReduce:
    case kReduceWindow:
    case kDot:
    case kConvolution:
      return ReduceOrContract(instruction, place);
    case kSelectAndScatter:
      return {SelectAndScatter(instruction, place)};
    default:  // Views and copies.
      return Operand(instruction, 0, place).values;
  }
}

Value Emitter::BitcastConvert(const Instruction& instruction, const Place& place) {
  const ElementType from = instruction.operand(0)->shape().type(), to = instruction.shape().type();
  const auto bits = [&](int part, Type type) {
    return Cast(ToBits(Operand(instruction, 0, place, {part}).values[0], from), type, false);
  };
  const Type wide = Type::Int(std::max({8, BitWidth(from), BitWidth(to)}));
  Value value = bits(0, wide);
  if (BitWidth(to) < BitWidth(from)) {
    const Value shift = addressing_.ValueOf(place.index.back() * BitWidth(to));
    value = UnsignedShiftRight(value, Cast(shift, wide));
  }
  for (int part = 1; part < BitWidth(to) / BitWidth(from); ++part) {
    value = value | (bits(part, wide) << (part * BitWidth(from)));
  }
  return FromBits(value, to);
}

Value Emitter::PackedBytes(const Instruction& instruction, const Place& place) {
  const Shape& shape = instruction.shape();
  const int bits = BitWidth(shape.type()), per_byte = 8 / bits;
  Value bytes = builder_.Int(kInt8, 0);
  for (int part = 0; part < per_byte; ++part) {
    const auto flat = addressing_.Guard({{place.index[0] * per_byte + part}, true},
                                        {shape.element_count()}, place.mask);
    if (!flat) continue;
    const Index index = addressing_.atoms().Delinearize(flat->place.index[0], shape.dims());
    const Value element = ToBits(Evaluate(instruction, {index, flat->place.mask}), shape.type());
    bytes = bytes | ((flat->exists ? Select(flat->exists, element, 0) : element) << (part * bits));
  }
  return bytes;
}

Affine Emitter::ClampedStart(Value start, ElementType type, int64_t limit, Value* was_inside) {
  const bool narrow = BitWidth(type) <= 32 && limit >> 31 == 0;
  start = Cast(start, narrow ? kInt32 : kInt64, IsSigned(type));
  const Value inside = UnsignedLess(start, limit + 1);
  if (was_inside != nullptr) *was_inside = Both(*was_inside, inside);
  return addressing_.Bind(IsSigned(type) ? Max(Min(start, limit), 0) : Select(inside, start, limit),
                          0, limit);
}

Index Emitter::Starts(const Instruction& instruction) {
  const bool updates = instruction.opcode() == kDynamicUpdateSlice;
  const Shape& whole = instruction.operand(0)->shape();
  const Shape& part = updates ? instruction.operand(1)->shape() : instruction.shape();
  Index starts;
  for (int d = 0; d < whole.rank(); ++d) {
    const Instruction& start = *instruction.operand(d + (updates ? 2 : 1));
    starts.push_back(
        ClampedStart(Evaluate(start, {}), start.shape().type(), whole.dim(d) - part.dim(d)));
  }
  return starts;
}

Value Emitter::Gather(const Instruction& gather, const Place& place) {
  const Shape& whole = gather.operand(0)->shape();
  const Dims& index_map = gather.attributes().indexing.index_map;
  Index starts(whole.rank());
  for (size_t k = 0; k < index_map.size(); ++k) {
    const int64_t d = index_map[k], size = std::max<int64_t>(gather.attributes().slice_sizes[d], 1);
    starts[d] = ClampedStart(Operand(gather, 1, place, {static_cast<int64_t>(k)}).values[0],
                             gather.operand(1)->shape().type(), whole.dim(d) - size);
  }
  return Operand(gather, 0, place, starts).values[0];
}

Addressing::Guarded Emitter::ScatterTarget(const Instruction& scatter, const Place& place) {
  const Shape& whole = scatter.operand(0)->shape();
  const Dims& index_map = scatter.attributes().indexing.index_map;
  const Dims sizes = IndexedWindowSizes(scatter);
  const int indices = ScatterArity(scatter);
  Index starts(whole.rank());
  Value inside;
  for (size_t k = 0; k < index_map.size(); ++k) {
    const int64_t d = index_map[k];
    starts[d] =
        ClampedStart(Operand(scatter, indices, place, {static_cast<int64_t>(k)}).values[0],
                     scatter.operand(indices)->shape().type(), whole.dim(d) - sizes[d], &inside);
  }
  return {{MapOperand(addressing_.atoms(), scatter, 0, place.index, starts).index, place.mask},
          inside};
}

Values Emitter::ForEach(const Dims& sizes, const LoopNest& nest, Scope* parent, const Values& state,
                        LoopBody body) {
  if (std::ranges::count(sizes, 0) > 0) return state;
  return Nest(sizes, nest, parent, {}, state, body, false);
}

Values Emitter::Nest(std::span<const int64_t> sizes, std::span<const PlannedLoop> nest,
                     Scope* parent, const Place& outer, const Values& state, LoopBody body,
                     bool sums) {
  if (sizes.empty()) return body(outer, state);
  const OuterLoop loop(sizes, nest);
  const int64_t trips = loop.trips;
  const bool shared = loop.plan.shared;

  const auto iteration = [&](const Affine& i, Scope* scope, const Values& current) {
    const Place here =
        loop.lanes == 1 ? Place{{i}} : addressing_.BindLanes(i, loop.lanes, loop.size);
    Place place{outer.index, Both(outer.mask, here.mask)};
    const Index own = addressing_.atoms().Delinearize(here.index[0], sizes.first(loop.plan.rank));
    place.index.insert(place.index.end(), own.begin(), own.end());
    return Nest(loop.inner_sizes, loop.inner_nest, scope, place, current, body, sums);
  };
  if (!shared && (trips == 1 || loop.plan.unrolled)) {
    Values current = state;
    for (int64_t i = 0; i < trips; ++i) current = iteration(i, parent, current);
    return current;
  }
  const Value begin = shared ? UnsignedDivide(part_ * trips, parts_) : builder_.Int(kInt64, 0);
  const Value end =
      shared ? UnsignedDivide((part_ + 1) * trips, parts_) : builder_.Int(kInt64, trips);
  const auto step = [&](Value i, const Values& current) {
    return iteration(addressing_.Bind(i, 0, trips - 1), i.scope, current);
  };
  if (!sums) return builder_.Loop(parent, begin, end, state, step);
  return {loop.AsSum().Emit(parent, begin, end, state[0],
                            [&](Value i, Value sum) { return step(i, {sum})[0]; })};
}

}  // namespace chorus::compile
