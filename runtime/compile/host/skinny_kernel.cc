#include "chorus/runtime/compile/host/skinny_kernel.h"

#include <algorithm>

#include "chorus/runtime/compile/host/kernel_emitter.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/host/skinny_gemm.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"

namespace chorus::compile {
namespace {

// This many steps in depth are summed apart from the others, which bounds the error.
constexpr int64_t kBlockSteps = 256;
// A few such units fit the first cache.
constexpr int64_t kSmallUnitBytes = 10 << 10;

// Leaves the total of the lanes of x[i] in lane i of the results, taken as one vector.
Values AddLanes(Values x) {
  const int lanes = x[0].lanes;
  std::vector<int64_t> even(lanes), odd(lanes);
  for (int64_t i = 0; i < lanes; ++i) even[i] = 2 * i, odd[i] = 2 * i + 1;
  for (int left = lanes; left > 1; left /= 2) {
    Values halved;
    for (size_t i = 0; i < x.size(); i += 2) {
      const Value other = x[std::min(i + 1, x.size() - 1)];
      halved.push_back(Shuffle(x[i], other, even) + Shuffle(x[i], other, odd));
    }
    x = std::move(halved);
  }
  return x;
}

class SkinnyEmitter {
 public:
  SkinnyEmitter(Builder& builder, const hlo::Instruction& fusion, const Processor& processor,
                const Values& arguments)
      : builder_(builder),
        emitter_(builder, LoadPointers(arguments[0], fusion.operand_count())),
        addressing_(emitter_.addressing()),
        outlined_(addressing_.atoms(), fusion),
        shape_(outlined_.shape),
        tiling_(shape_, processor),
        type_(outlined_.product.shape().type()),
        sum_lanes_(processor.vector_bytes / shape_.element_bytes),
        batch_(addressing_.Bind(arguments[1], 0, Size(shape_.batch) - 1)),
        units_{arguments[2], arguments[3]},
        panels_{arguments[4], arguments[5]},
        ahead_(arguments[6]),
        sums_(arguments[7]) {}

  void Emit() {
    builder_.For(units_[0], units_[1], [&](Value unit) {
      const Value ahead = Advance(ahead_, kInt8, (unit - units_[0]) * tiling_.unit_bytes);
      if (tiling_.along_depth) {
        for (int64_t at = 0; at < tiling_.unit_bytes; at += kPageBytes)
          PrefetchLine(Advance(ahead, kInt8, Int(kPageLeadBytes + at)), 2);
        return ForGroups([&](Value group) { AlongDepth(unit, group, ahead); });
      }
      builder_.For(panels_[0], panels_[1], [&](Value panel) {
        ForGroups([&](Value group) { AlongColumns(unit, panel, group, ahead); });
      });
    });
  }

 private:
  Value Int(int64_t number) { return builder_.Int(kInt64, number); }
  Value Zero() { return builder_.Splat(builder_.Int(RegisterType(type_), 0), sum_lanes_); }

  void ForGroups(absl::FunctionRef<void(Value)> body) {
    tiling_.groups == 1 ? body(Int(0)) : builder_.For(Int(0), Int(tiling_.groups), body);
  }

  // The members of a group of `count`. Those beyond `size` repeat the last one.
  Index Members(Value group, int64_t count, int64_t size) {
    const Affine first = addressing_.Bind(group, 0, CeilDivide(size, count) - 1) * count;
    Index members;
    for (int64_t i = 0; i < count; ++i) {
      const Affine member = first + i;
      members.push_back(
          member.max() < size
              ? member
              : addressing_.Bind(Min(addressing_.ValueOf(member), size - 1), 0, size - 1));
    }
    return members;
  }

  Value Element(int operand, const ContractionLoops::Position& position, Value mask) {
    const hlo::Instruction& array = *outlined_.product.operand(operand);
    const ElementType type = array.shape().type();
    Value value =
        builder_.Splat(emitter_.Evaluate(array, {outlined_.loops.IndexAt(operand, position), mask}),
                       tiling_.lanes);
    value = shape_.pairs ? ToBits(value, type) : Convert(value, type, type_);
    // Lanes along the depth are added up, so those beyond its end must be zero.
    return mask && tiling_.along_depth ? Select(mask, value, 0) : value;
  }

  // One step in depth, for each row and each of `columns`.
  Values Step(const Index& rows, const std::vector<Place>& columns, const Place& depth,
              Values sums) {
    const int b = outlined_.loops.column_operand();
    Values weights;
    for (const Place& column : columns) {
      weights.push_back(
          Element(b, {batch_, 0, column.index[0], depth.index[0]}, Both(column.mask, depth.mask)));
    }
    Value* sum = sums.data();
    for (const Affine& row : rows) {
      const Value x = Element(1 - b, {batch_, row, 0, depth.index[0]}, depth.mask);
      for (const Value& weight : weights) {
        *sum = shape_.pairs ? MultiplyAddPairs(x, weight, *sum) : MultiplyAdd(x, weight, *sum);
        ++sum;
      }
    }
    return sums;
  }

  // Does the share of the prefetches that falls to one of a unit's `steps`.
  void PrefetchShare(Value ahead, Value step, int64_t steps) {
    const int64_t bytes = tiling_.prefetches ? CeilDivide(tiling_.unit_bytes, steps) : 0;
    const int level = tiling_.unit_bytes <= kSmallUnitBytes ? 1 : 2;
    for (int64_t at = 0; at < bytes; at += kLineBytes)
      PrefetchLine(Advance(Advance(ahead, kInt8, step * bytes), kInt8, Int(at)), level);
  }

  void AlongDepth(Value unit, Value group, Value ahead) {
    const int64_t depth = Size(shape_.depth), steps = depth / tiling_.lanes;
    const Index rows = Members(group, tiling_.group_rows, Size(shape_.rows));
    std::vector<Place> columns;
    for (const Affine& column : Members(unit, tiling_.width, Size(shape_.columns)))
      columns.push_back({{column}});
    const Values zeros(rows.size() * columns.size(), Zero());
    const auto sum = [&](Value first, Value end, const Values& initial) {
      return builder_.Loop(builder_.scope(), first, end, initial, [&](Value i, const Values& sums) {
        PrefetchShare(ahead, group * steps + i, tiling_.groups * steps);
        const Affine step = addressing_.Bind(i, 0, steps - 1);
        return Step(rows, columns,
                    addressing_.BindLanes(step, tiling_.lanes, steps * tiling_.lanes), sums);
      });
    };
    Values totals = zeros;
    if (depth % tiling_.lanes != 0) {
      Place rest = addressing_.BindLanes(0, tiling_.lanes, depth % tiling_.lanes);
      rest.index[0] = rest.index[0] + steps * tiling_.lanes;
      totals = Step(rows, columns, rest, zeros);
    }
    if (steps <= kBlockSteps) {
      totals = AddLanes(sum(Int(0), Int(steps), totals));
    } else {
      totals = builder_.Loop(builder_.scope(), Int(0), Int(CeilDivide(steps, kBlockSteps)),
                             AddLanes(totals), [&](Value block, const Values& before) {
                               const Value first = block * kBlockSteps;
                               Values after =
                                   AddLanes(sum(first, Min(first + kBlockSteps, steps), zeros));
                               for (size_t i = 0; i < after.size(); ++i)
                                 after[i] = before[i] + after[i];
                               return after;
                             });
    }
    StoreTotals(unit, rows, columns, totals);
  }

  void StoreTotals(Value unit, const Index& rows, const std::vector<Place>& columns,
                   const Values& totals) {
    const Shape flat(type_, {outlined_.product.shape().element_count()});
    const bool together = SingleStride(shape_.columns, &Axis::c) == 1 &&
                          Size(shape_.columns) % tiling_.width == 0 && tiling_.width <= sum_lanes_;
    const int count = together ? tiling_.width : 1;
    for (int i = 0; i < std::ssize(rows) * tiling_.width; i += count) {
      const Affine column = together ? addressing_
                                           .BindLanes(addressing_.Bind(unit, 0, tiling_.units - 1),
                                                      tiling_.width, Size(shape_.columns))
                                           .index[0]
                                     : columns[i % tiling_.width].index[0];
      const Affine offset = outlined_.loops.ResultAt({batch_, rows[i / tiling_.width], column, 0});
      addressing_.StoreElement(sums_, flat, {{offset}},
                               Lanes(totals[i / sum_lanes_], i % sum_lanes_, count));
    }
  }

  void AlongColumns(Value unit, Value panel, Value group, Value ahead) {
    const int64_t depth = Size(shape_.depth), size = Size(shape_.columns);
    const Index rows = Members(group, tiling_.group_rows, Size(shape_.rows));
    std::vector<Place> columns;
    for (const Affine& vector : Members(panel, tiling_.width, CeilDivide(size, tiling_.lanes)))
      columns.push_back(addressing_.BindLanes(vector, tiling_.lanes, size));
    const Value first = unit * tiling_.unit_depth;
    const Value count = depth % tiling_.unit_depth == 0 ? Int(tiling_.unit_depth)
                                                        : Min(depth - first, tiling_.unit_depth);
    const Value done = (panel * tiling_.groups + group) * tiling_.unit_depth;
    const Values totals = builder_.Loop(
        builder_.scope(), Int(0), count, Values(rows.size() * columns.size(), Zero()),
        [&](Value k, const Values& sums) {
          PrefetchShare(ahead, done + k, tiling_.panels * tiling_.groups * tiling_.unit_depth);
          return Step(rows, columns, {{addressing_.Bind(first + k, 0, depth - 1)}}, sums);
        });
    const Type type = RegisterType(type_);
    const Value corner = Advance(sums_, type,
                                 group * (tiling_.group_rows * tiling_.padded_columns()) +
                                     panel * (tiling_.width * tiling_.lanes));
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      const Value at = Advance(
          corner, type,
          Int(i / tiling_.width * tiling_.padded_columns() + i % tiling_.width * tiling_.lanes));
      Store(at, LoadMutable(at, type, tiling_.lanes) + totals[i]);
    }
  }

  Builder& builder_;
  Emitter emitter_;
  Addressing& addressing_;
  const OutlinedContraction outlined_;
  const Contraction& shape_;
  const SkinnyTiling tiling_;
  const ElementType type_;
  const int sum_lanes_;
  const Affine batch_;
  const Value units_[2], panels_[2], ahead_, sums_;
};

}  // namespace

void DefineSkinnyKernel(Builder& builder, const std::string& name, const hlo::Instruction& fusion,
                        const Processor& processor) {
  const Type parameters[] = {kPointer, kInt64, kInt64, kInt64, kInt64, kInt64, kPointer, kPointer};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    SkinnyEmitter(builder, fusion, processor, arguments).Emit();
    return Value();
  });
}

}  // namespace chorus::compile
