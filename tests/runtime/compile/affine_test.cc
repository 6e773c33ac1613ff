#include "chorus/runtime/compile/index/affine.h"

#include <random>

#include "tests/support/status.h"

namespace chorus::compile {
namespace {

// Variables are the pool's first atoms.
int64_t Evaluate(const Affine& x, const std::vector<int64_t>& variables) {
  int64_t sum = x.constant();
  for (const auto& [atom, factor] : x.terms()) {
    const int64_t inner = Evaluate(atom->dividend, variables);
    sum += factor * (atom->kind == Atom::kVariable   ? variables[atom->id]
                     : atom->kind == Atom::kQuotient ? inner / atom->divisor
                                                     : inner % atom->divisor);
  }
  return sum;
}

TEST_CASE("simplified indices keep their values and stay in their ranges") {
  std::mt19937 random(1);
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  int wrong = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    AtomPool atoms;
    std::vector<Affine> expressions;
    std::vector<int64_t> values;
    for (int i = 0; i < 3; ++i) {
      const int limit = pick(1, 20);
      expressions.push_back(atoms.Variable(0, limit));
      values.push_back(pick(0, limit));
    }
    for (int step = 0; step < 8; ++step) {
      const int a = pick(0, step + 2), b = pick(0, step + 2), n = pick(1, 12), offset = pick(-9, 9);
      const int factor = pick(-4, 12), kind = pick(0, 2);
      const Affine x = expressions[a] * factor + expressions[b] + offset;
      const int64_t value = values[a] * factor + values[b] + offset, rest = (value % n + n) % n;
      expressions.push_back(kind == 0   ? x
                            : kind == 1 ? atoms.Quotient(x, n)
                                        : atoms.Remainder(x, n));
      values.push_back(kind == 0 ? value : kind == 1 ? (value - rest) / n : rest);
      const Affine& last = expressions.back();
      wrong += Evaluate(last, values) != values.back() || last.min() > values.back() ||
               last.max() < values.back();
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a reshape and its inverse leave a plain offset") {
  AtomPool atoms;
  const Affine offset = atoms.Variable(0, 359);
  const std::vector<int64_t> dims = {3, 1, 4, 5, 6};
  CHECK(atoms.Linearize(atoms.Delinearize(offset, dims), dims) == offset);

  const Index index = {atoms.Variable(0, 11), atoms.Variable(0, 29)};
  const std::vector<int64_t> matrix = {12, 30};
  CHECK(atoms.Reshape(atoms.Reshape(index, matrix, dims), dims, matrix) == index);
}

}  // namespace
}  // namespace chorus::compile
