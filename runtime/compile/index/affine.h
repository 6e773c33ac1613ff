#pragma once

// Symbolic array indices: sums of variables, quotients and remainders with known ranges. They are
// kept simplified, so a reshape that undoes another costs nothing and strides can be read off.

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <tuple>
#include <vector>

namespace chorus::compile {

struct Atom;

/// A constant plus multiples of atoms.
class Affine {
 public:
  struct Term {
    const Atom* atom;
    int64_t factor;
    bool operator==(const Term&) const = default;
  };

  Affine(int64_t constant = 0) : constant_(constant) {}
  static Affine Of(const Atom* atom);
  Affine(const Affine&);
  Affine(Affine&&) noexcept;
  Affine& operator=(const Affine&);
  Affine& operator=(Affine&&) noexcept;
  ~Affine();

  /// In the order in which the atoms were made.
  std::span<const Term> terms() const { return {terms_.data(), terms_.size()}; }
  int64_t constant() const { return constant_; }
  bool is_constant() const { return terms_.empty(); }
  /// The multiple of `atom` in the sum itself, not counting quotients and remainders.
  int64_t FactorOf(const Atom* atom) const;
  bool DependsOn(const Atom* variable) const;

  int64_t min() const;
  int64_t max() const;
  bool IsWithin(int64_t size) const { return min() >= 0 && max() < size; }

  Affine operator+(const Affine& other) const;
  Affine operator-(const Affine& other) const { return *this + other * -1; }
  Affine operator*(int64_t factor) const;
  bool operator==(const Affine& other) const;
  bool operator<(const Affine& other) const;

 private:
  absl::InlinedVector<Term, 3> terms_;
  int64_t constant_;
};

struct Atom {
  enum Kind : uint8_t { kVariable, kQuotient, kRemainder };
  Kind kind;
  /// Counts from 0 within a pool.
  int id;
  int64_t min, max;
  /// Never negative. Only quotients and remainders have these.
  Affine dividend;
  int64_t divisor = 1;
};

/// One expression per dimension.
using Index = std::vector<Affine>;

/// Owns atoms, and makes equal ones identical.
class AtomPool {
 public:
  /// A new variable from `min` to `max` inclusive, or that constant if they are equal.
  Affine Variable(int64_t min, int64_t max);
  /// Rounds down.
  Affine Quotient(const Affine& x, int64_t divisor) { return Divide(x, divisor).first; }
  Affine Remainder(const Affine& x, int64_t divisor) { return Divide(x, divisor).second; }

  /// The row-major offset of `index` in an array of `dims`, and its inverse.
  Affine Linearize(std::span<const Affine> index, std::span<const int64_t> dims);
  Index Delinearize(const Affine& offset, std::span<const int64_t> dims);
  /// The index of the same element in an array of the sizes `to`.
  Index Reshape(const Index& index, std::span<const int64_t> from, std::span<const int64_t> to);

  /// `x` with `replacement` in place of `variable`.
  Affine Substitute(const Affine& x, const Atom* variable, const Affine& replacement);

  int size() const { return static_cast<int>(atoms_.size()); }

 private:
  std::pair<Affine, Affine> Divide(const Affine& x, int64_t divisor);
  Affine Intern(Atom::Kind kind, const Affine& dividend, int64_t divisor);
  Affine Recombine(Affine x);

  std::deque<Atom> atoms_;
  std::map<std::tuple<Atom::Kind, int64_t, Affine>, const Atom*> interned_;
};

}  // namespace chorus::compile
