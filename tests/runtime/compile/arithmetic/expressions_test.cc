// Random expressions with shared subexpressions, reductions and comparisons. Each runs fused, and
// with one kernel for each instruction, and is also evaluated here with IEEE 754's arithmetic.

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/core/float_format.h"
#include "chorus/runtime/hlo/printer.h"
#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using compile::Op;
using compile::Ops;
using hlo::Direction;
using enum hlo::Opcode;

double Extreme(hlo::Opcode opcode, double x, double y) {
  if (std::isnan(x) || std::isnan(y)) return NAN;
  const bool is_less = x == y ? std::signbit(x) : x < y;
  return is_less == (opcode == kMinimum) ? x : y;
}

// A double holds enough bits that rounding it to a narrower type is rounding the exact result.
double Operate(hlo::Opcode opcode, double x, double y) {
  switch (opcode) {
    case kAdd:
      return x + y;
    case kSubtract:
      return x - y;
    case kMultiply:
      return x * y;
    case kDivide:
      return x / y;
    default:
      return Extreme(opcode, x, y);
  }
}

// Every node is a matrix of one shape.
class Expression {
 public:
  Expression(int seed, bool fused)
      : random_(seed),
        fused_(fused),
        type_(kFloatTypes[std::max(seed % 6 - 2, 0)]),
        dims_({Size(), Size()}),
        entry_(*module_.AddComputation("main")) {
    module_.set_entry(&entry_);
    for (int i = 0; i < 3; ++i) AddInput();
    for (int steps = Pick(8, 18); steps > 0; --steps) Step();
  }

  std::string text() const { return hlo::Print(module_); }

  // The last node and two others.
  std::vector<Literal> Run() {
    Ops results;
    for (const size_t k : {nodes_.size() - 1, nodes_.size() - 2, nodes_.size() / 2}) {
      results.push_back(nodes_[k].op);
      wanted_.push_back(nodes_[k].values);
    }
    return RunWith(results);
  }
  // Nothing for those that IEEE 754 does not define.
  const std::vector<std::optional<Doubles>>& wanted() const { return wanted_; }

  // One sum for each row, as kernels with different loops see it. The results are the vector, the
  // matrices that repeat it across columns and down rows, and its last element.
  std::vector<Literal> RunSums() {
    const Op x = nodes_.back().op, y = nodes_[0].op;
    const int64_t rows = dims_[0], copies = Size();
    const Op sums =
        Pick(0, 1) == 0
            ? compile::Reduce(kAdd, x, compile::Scalar(entry_, type_, 0), {1})
            : entry_.Add(kDot, Shape(type_, {rows}), {x, y}, {.dot = {{0}, {1}, {0}, {1}}});
    const Op wide = compile::Broadcast(sums, {rows, copies}, {0});
    const Op tall = compile::Broadcast(sums, {copies, rows}, {1});
    Ops results = {sums, wide, tall, compile::Slice(sums, 0, rows - 1, rows)};
    for (Op& result : results) result = compile::Unary(kNegate, result);
    return RunWith(results);
  }

 private:
  struct Node {
    Op op;
    std::optional<Doubles> values;
  };

  int Pick(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  int64_t Size() { return std::array{1, 2, 3, 5, 7, 9, 15, 17, 31, 33, 67, 131}[Pick(0, 11)]; }
  int64_t count() const { return dims_[0] * dims_[1]; }

  std::vector<Literal> RunWith(const Ops& results) {
    entry_.set_root(entry_.AddTuple(results));
    return RunProgram(text(), arguments_);
  }

  void AddInput() {
    Doubles values(count());
    for (double& value : values) {
      value = Pick(0, 400) == 0  ? std::array<double, 3>{NAN, INFINITY, -INFINITY}[Pick(0, 2)]
              : Pick(0, 15) == 0 ? std::array{0.0, -0.0, 1.0, 3.0}[Pick(0, 3)]
                                 : std::normal_distribution()(random_);
    }
    arguments_.push_back(Floats(type_, dims_, values));
    nodes_.push_back({entry_.AddParameter(arguments_.back().shape()), ValuesOf(arguments_.back())});
  }

  // Mostly a recent node, so that chains are long and many nodes have several users.
  Node Operand() {
    const int last = static_cast<int>(nodes_.size()) - 1;
    return nodes_[Pick(0, 2) == 0 ? Pick(0, last) : last - Pick(0, 2)];
  }

  Node Constant() {
    const double value = std::array{0.0, -0.0, 1.0, 2.0, 3.0, -0.125, 7.0, 10.0}[Pick(0, 7)];
    return {compile::Filled(entry_, Shape(type_, dims_), value), Doubles(count(), value)};
  }

  template <class Element>
  void Add(Op op, const std::vector<Node>& operands, const Element& element) {
    Node& node = nodes_.emplace_back(Node{fused_ ? op : compile::Unary(kOptimizationBarrier, op)});
    if (!std::ranges::all_of(operands, [](const Node& x) { return x.values.has_value(); })) return;
    const double least_normal =
        type_ == ElementType::kF16 ? 0 : std::ldexp(1.0, 1 - FormatOf(type_).bias);
    Doubles values;
    for (int64_t i = 0; i < count(); ++i) {
      values.push_back(Rounded(type_, element(i)));
      if (values[i] != 0 && std::abs(values[i]) < least_normal) return;
    }
    node.values = values;
  }

  void AddBinary(hlo::Opcode opcode, const Node& x, const Node& y) {
    Add(compile::Binary(opcode, x.op, y.op), {x, y},
        [&](int64_t i) { return Operate(opcode, (*x.values)[i], (*y.values)[i]); });
  }

  // The maximum or minimum of each row or column, repeated over it.
  void AddExtreme(const Node& x) {
    const hlo::Opcode opcode = Pick(0, 1) == 0 ? kMaximum : kMinimum;
    const int64_t dim = Pick(0, 2) == 0 ? 0 : 1;
    const auto line = [&](int64_t i) { return dim == 1 ? i / dims_[1] : i % dims_[1]; };
    const double start = opcode == kMaximum ? -INFINITY : INFINITY;
    Doubles extremes(dims_[1 - dim], start);
    for (int64_t i = 0; x.values && i < count(); ++i) {
      extremes[line(i)] = Extreme(opcode, extremes[line(i)], (*x.values)[i]);
    }
    const Op reduced = compile::Reduce(opcode, x.op, compile::Scalar(entry_, type_, start), {dim});
    Add(compile::Broadcast(reduced, dims_, {1 - dim}), {x},
        [&](int64_t i) { return extremes[line(i)]; });
  }

  void AddChoice(const Node& x, const Node& y, Direction direction) {
    const Node yes = Operand(), no = Constant();
    Add(compile::Where(compile::Compare(direction, x.op, y.op), yes.op, no.op), {x, y, yes},
        [&](int64_t i) {
          const double a = (*x.values)[i], b = (*y.values)[i];
          return (*((direction == Direction::kEq ? a == b : a < b) ? yes : no).values)[i];
        });
  }

  void Step() {
    const Node x = Operand(), y = Pick(0, 3) == 0 ? Constant() : Operand();
    switch (Pick(0, 11)) {
      case 0:
      case 1:
        AddBinary(kMultiply, x, y);
        return AddBinary(Pick(0, 1) == 0 ? kAdd : kSubtract, Node(nodes_.back()), Operand());
      case 2:
        AddExtreme(x);
        return AddChoice(x, Node(nodes_.back()), Direction::kEq);
      case 3:
        AddExtreme(x);
        return AddBinary(kSubtract, x, Node(nodes_.back()));
      case 4:
        return AddChoice(x, y, Direction::kLt);
      case 5:
        return Add(compile::Unary(kSqrt, compile::Unary(kAbs, x.op)), {x},
                   [&](int64_t i) { return std::sqrt(std::abs((*x.values)[i])); });
      case 6:
        return Add(entry_.Add(kReverse, x.op->shape(), {x.op}, {.dimensions = {0, 1}}), {x},
                   [&](int64_t i) { return (*x.values)[count() - 1 - i]; });
      case 7: {
        if (Pick(0, 1) == 0) return;
        const hlo::Opcode opcode =
            std::array{kExp, kTanh, kSin, kLog1p, kLogistic, kErf}[Pick(0, 5)];
        return Add(compile::Unary(opcode, x.op), {Node()}, [](int64_t) { return 0.0; });
      }
      default:
        return AddBinary(std::array{kAdd, kSubtract, kMultiply, kDivide, kDivide, kMaximum,
                                    kMinimum}[Pick(0, 6)],
                         x, y);
    }
  }

  std::mt19937 random_;
  bool fused_;
  ElementType type_;
  hlo::Dims dims_;
  hlo::Module module_;
  hlo::Computation& entry_;
  std::vector<Literal> arguments_;
  std::vector<Node> nodes_;
  std::vector<std::optional<Doubles>> wanted_;
};

TEST_CASE("fusion changes no bit, and arithmetic is IEEE's") {
  const int seed = GENERATE(range(0, 120));
  Expression fused(seed, true), separate(seed, false);
  const std::vector<Literal> got = fused.Run(), unfused = separate.Run();
  CAPTURE(seed, fused.text());
  for (size_t k = 0; k < got.size(); ++k) {
    CHECK(FirstDifference(ValuesOf(got[k]), ValuesOf(unfused[k])) == "");
    if (const auto& want = fused.wanted()[k]) CHECK(FirstDifference(ValuesOf(got[k]), *want) == "");
  }
}

TEST_CASE("every user of a sum sees the same bits") {
  const int seed = GENERATE(range(0, 60));
  Expression expression(seed, true);
  const std::vector<Literal> got = expression.RunSums();
  CAPTURE(seed, expression.text());
  const Doubles sums = ValuesOf(got[0]);
  Doubles wide, tall;
  for (int64_t i = 0, copies = got[1].shape().dim(1); i < copies * std::ssize(sums); ++i) {
    wide.push_back(sums[i / copies]);
    tall.push_back(sums[i % std::ssize(sums)]);
  }
  CHECK(FirstDifference(ValuesOf(got[1]), wide) == "");
  CHECK(FirstDifference(ValuesOf(got[2]), tall) == "");
  CHECK(FirstDifference(ValuesOf(got[3]), {sums.back()}) == "");
}

}  // namespace
}  // namespace chorus::testing
