#include "chorus/runtime/compile/index/affine.h"

#include <algorithm>
#include <numeric>

namespace chorus::compile {
namespace {

int64_t FloorDivide(int64_t x, int64_t divisor) { return x / divisor - (x % divisor < 0 ? 1 : 0); }

// Writes x as whole * divisor + rest, with the least value of `rest` in [0, divisor).
std::pair<Affine, Affine> SplitMultiples(const Affine& x, int64_t divisor) {
  Affine whole, rest = x.constant();
  for (const auto& [atom, factor] : x.terms()) {
    if (factor % divisor == 0) {
      whole = whole + Affine::Of(atom) * (factor / divisor);
    } else {
      rest = rest + Affine::Of(atom) * factor;
    }
  }
  const int64_t carry = FloorDivide(rest.min(), divisor);
  return {whole + carry, rest - carry * divisor};
}

}  // namespace

Affine::Affine(const Affine&) = default;
Affine::Affine(Affine&&) noexcept = default;
Affine& Affine::operator=(const Affine&) = default;
Affine& Affine::operator=(Affine&&) noexcept = default;
Affine::~Affine() = default;

Affine Affine::Of(const Atom* atom) {
  Affine result;
  result.terms_.push_back({atom, 1});
  return result;
}

int64_t Affine::FactorOf(const Atom* atom) const {
  for (const Term& term : terms_) {
    if (term.atom == atom) return term.factor;
  }
  return 0;
}

bool Affine::DependsOn(const Atom* variable) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return term.atom == variable || term.atom->dividend.DependsOn(variable);
  });
}

int64_t Affine::min() const {
  int64_t sum = constant_;
  for (const auto& [atom, factor] : terms_) sum += factor * (factor > 0 ? atom->min : atom->max);
  return sum;
}

int64_t Affine::max() const {
  int64_t sum = constant_;
  for (const auto& [atom, factor] : terms_) sum += factor * (factor > 0 ? atom->max : atom->min);
  return sum;
}

Affine Affine::operator+(const Affine& other) const {
  Affine sum = constant_ + other.constant_;
  auto a = terms_.begin(), b = other.terms_.begin();
  while (a != terms_.end() || b != other.terms_.end()) {
    if (b == other.terms_.end() || (a != terms_.end() && a->atom->id < b->atom->id)) {
      sum.terms_.push_back(*a++);
    } else if (a == terms_.end() || b->atom->id < a->atom->id) {
      sum.terms_.push_back(*b++);
    } else {
      if (a->factor != -b->factor) sum.terms_.push_back({a->atom, a->factor + b->factor});
      ++a, ++b;
    }
  }
  return sum;
}

Affine Affine::operator*(int64_t factor) const {
  if (factor == 0) return 0;
  Affine product = *this;
  product.constant_ *= factor;
  for (Term& term : product.terms_) term.factor *= factor;
  return product;
}

bool Affine::operator==(const Affine& other) const {
  return constant_ == other.constant_ && std::ranges::equal(terms_, other.terms_);
}

bool Affine::operator<(const Affine& other) const {
  if (constant_ != other.constant_) return constant_ < other.constant_;
  return std::ranges::lexicographical_compare(terms_, other.terms_, [](Term a, Term b) {
    return std::pair(a.atom->id, a.factor) < std::pair(b.atom->id, b.factor);
  });
}

Affine AtomPool::Variable(int64_t min, int64_t max) {
  if (min >= max) return min;
  return Affine::Of(&atoms_.emplace_back(Atom{Atom::kVariable, size(), min, max}));
}

Affine AtomPool::Intern(Atom::Kind kind, const Affine& dividend, int64_t divisor) {
  const Atom*& atom = interned_[{kind, divisor, dividend}];
  if (atom == nullptr) {
    const int64_t max = kind == Atom::kQuotient ? dividend.max() / divisor : divisor - 1;
    atom = &atoms_.emplace_back(Atom{kind, size(), 0, max, dividend, divisor});
  }
  return Affine::Of(atom);
}

std::pair<Affine, Affine> AtomPool::Divide(const Affine& x, int64_t divisor) {
  if (divisor <= 1) return {x, 0};
  const auto [whole, rest] = SplitMultiples(x, divisor);
  if (rest.max() < divisor) return {whole, rest};
  // Where rest = high * step + low with low below step, `low` cannot affect the quotient.
  for (const Affine::Term& term : rest.terms()) {
    const int64_t step = std::gcd(term.factor, divisor);
    if (step == 1) continue;
    const auto [high, low] = SplitMultiples(rest, step);
    if (low.max() >= step) continue;
    const auto [quotient, remainder] = Divide(high, divisor / step);
    return {whole + quotient, remainder * step + low};
  }
  return {whole + Intern(Atom::kQuotient, rest, divisor), Intern(Atom::kRemainder, rest, divisor)};
}

// Replaces x / n * n + x % n by x.
Affine AtomPool::Recombine(Affine x) {
  for (size_t i = 0; i < x.terms().size(); ++i) {
    const auto [atom, factor] = x.terms()[i];
    if (atom->kind != Atom::kRemainder) continue;
    const Affine quotient = Intern(Atom::kQuotient, atom->dividend, atom->divisor);
    if (x.FactorOf(quotient.terms()[0].atom) != factor * atom->divisor) continue;
    return Recombine(x + (atom->dividend - quotient * atom->divisor - Affine::Of(atom)) * factor);
  }
  return x;
}

Affine AtomPool::Substitute(const Affine& x, const Atom* variable, const Affine& replacement) {
  Affine sum = x.constant();
  for (const auto& [atom, factor] : x.terms()) {
    Affine term = atom == variable ? replacement : Affine::Of(atom);
    if (atom->dividend.DependsOn(variable)) {
      const auto parts = Divide(Substitute(atom->dividend, variable, replacement), atom->divisor);
      term = atom->kind == Atom::kQuotient ? parts.first : parts.second;
    }
    sum = sum + term * factor;
  }
  return sum;
}

Affine AtomPool::Linearize(std::span<const Affine> index, std::span<const int64_t> dims) {
  Affine offset;
  for (size_t d = 0; d < dims.size(); ++d) offset = offset * dims[d] + index[d];
  return Recombine(offset);
}

Index AtomPool::Delinearize(const Affine& offset, std::span<const int64_t> dims) {
  Index index(dims.size());
  const size_t first = std::ranges::find_if(dims, [](int64_t n) { return n != 1; }) - dims.begin();
  if (first == dims.size()) return index;
  Affine rest = offset;
  for (size_t d = dims.size() - 1; d > first; --d) std::tie(rest, index[d]) = Divide(rest, dims[d]);
  index[first] = rest;
  return index;
}

Index AtomPool::Reshape(const Index& index, std::span<const int64_t> from,
                        std::span<const int64_t> to) {
  Index result(to.size());
  if (std::ranges::count(from, 0) > 0) return result;
  // Each shortest run of dimensions with as many elements on both sides is mapped by itself.
  for (size_t a = 0, b = 0; a < from.size() && b < to.size();) {
    size_t a_end = a + 1, b_end = b + 1;
    if (from[a] == 1 || to[b] == 1) {
      ++(from[a] == 1 ? a : b);
      continue;
    }
    for (int64_t left = from[a], right = to[b]; left != right;) {
      left < right ? left *= from[a_end++] : right *= to[b_end++];
    }
    const Affine offset =
        Linearize(std::span(index).subspan(a, a_end - a), from.subspan(a, a_end - a));
    std::ranges::move(Delinearize(offset, to.subspan(b, b_end - b)), &result[b]);
    a = a_end, b = b_end;
  }
  return result;
}

}  // namespace chorus::compile
