// The reducer of JAX's argmax and argmin, which combines values and their positions.

#include <cmath>

#include "chorus/runtime/compile/computation_set.h"
#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/reducers.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using hlo::Direction;
using enum hlo::Opcode;

// The operands of a reducer of values and their positions.
struct Pairs {
  explicit Pairs(const hlo::Instruction& reduce)
      : reducer(*reduce.parent()->parent()->AddComputation("best_position")),
        x(Parameter(reduce, 0)),
        x_position(Parameter(reduce, 1)),
        y(Parameter(reduce, 0)),
        y_position(Parameter(reduce, 1)) {}

  Op Parameter(const hlo::Instruction& reduce, int operand) const {
    return reducer.AddParameter(Shape(reduce.operand(operand)->shape().type()));
  }
  Computation* Finish(Op keeps_value, Op keeps_position) const {
    reducer.set_root(reducer.AddTuple(
        {Where(keeps_value, x, y), Where(keeps_position, x_position, y_position)}));
    return &reducer;
  }

  Computation& reducer;
  Op x, x_position, y, y_position;
};

// JAX's argmax or argmin. Of two NaNs it keeps the one on the left, whatever their positions.
Computation* AsJaxWritesIt(const hlo::Instruction& reduce, Direction better) {
  const Pairs p(reduce);
  Op wins = Compare(better, p.x, p.y);
  if (IsFloat(p.x->shape().type())) wins = Binary(kOr, wins, Compare(Direction::kNe, p.x, p.x));
  const Op wins_tie = Binary(kAnd, Compare(Direction::kEq, p.x, p.y),
                             Compare(Direction::kLt, p.x_position, p.y_position));
  return p.Finish(wins, Binary(kOr, wins, wins_tie));
}

// The same choice, but made by position among NaNs too.
Computation* Commuting(const hlo::Instruction& reduce, Direction better) {
  const Pairs p(reduce);
  const Op is_earlier = Compare(Direction::kLt, p.x_position, p.y_position);
  Op wins = Binary(kOr, Compare(better, p.x, p.y),
                   Binary(kAnd, Compare(Direction::kEq, p.x, p.y), is_earlier));
  if (IsFloat(p.x->shape().type())) {
    const Op beats_other = Binary(kOr, Compare(Direction::kEq, p.y, p.y), is_earlier);
    wins = Binary(kOr, wins, Binary(kAnd, Compare(Direction::kNe, p.x, p.x), beats_other));
  }
  return p.Finish(wins, wins);
}

// Whether each element of `array` is its own position along `dim`.
bool CountsAlong(const hlo::Instruction* array, int64_t dim) {
  const ElementType type = array->shape().type();
  const double limit = std::ldexp(1.0, BitWidth(type) - (IsSigned(type) ? 1 : 0));
  if (!IsInteger(type) || static_cast<double>(array->shape().dim(dim)) > limit) return false;
  AtomPool atoms;
  Index index;
  for (const int64_t size : array->shape().dims()) index.push_back(atoms.Variable(0, size - 1));
  const Affine position = index[dim];
  for (; IsView(*array); array = array->operand(0))
    index = MapOperand(atoms, *array, 0, index).index;
  return array->opcode() == kIota && index[array->dimensions()[0]] == position;
}

}  // namespace

void LetPositionsCommute(Op reduce) {
  if (reduce->operand_count() != 4 || reduce->dimensions().size() != 1 ||
      reduce->operand(0)->shape().element_count() == 0 || !IsSplatOf(*reduce->operand(3), 0) ||
      !CountsAlong(reduce->operand(1), reduce->dimensions()[0])) {
    return;
  }
  // Of two equal values JAX keeps the later, which shows if they are zeros of different signs.
  if (IsResultUsed(*reduce, 0) && IsFloat(reduce->operand(0)->shape().type())) return;
  ComputationSet known;
  const Computation& own = known.Representative(*reduce->callee());
  for (const Direction better : {Direction::kGt, Direction::kLt}) {
    if (&known.Representative(*AsJaxWritesIt(*reduce, better)) != &own) continue;
    reduce->set_callees({Commuting(*reduce, better)});
    reduce->mutable_attributes().commutes = true;
  }
}

}  // namespace chorus::compile
