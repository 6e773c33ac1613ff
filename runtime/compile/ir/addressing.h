#pragma once

// Turns symbolic indices into values and memory accesses.

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

/// One element of an array, or one for each lane of a vector.
struct Place {
  Index index;
  /// The lanes that count, if not all. Only the others may be outside the array.
  Value mask;
};

class Addressing {
 public:
  /// No code is placed outside the builder's current scope.
  explicit Addressing(Builder& builder) : builder_(builder), base_(builder.scope()) {}

  AtomPool& atoms() { return atoms_; }

  /// A variable for an integer, or a vector of them, that is certain to be in [min, max].
  Affine Bind(Value value, int64_t min, int64_t max);
  /// The place of the `lanes` consecutive elements from `block * lanes` in an array of `size`.
  /// `block` is in [0, ceil(size / lanes)).
  Place BindLanes(const Affine& block, int lanes, int64_t size);

  /// An i64 if the lanes agree; otherwise a vector of i32, or of i64 if the range needs it.
  Value ValueOf(const Affine& x);
  int LanesOf(const Index& index);
  /// The outermost scope in which `place` is known.
  Scope* ScopeOf(const Place& place);

  /// `place` without its mask, and within `dims`, if all of its lanes are the same element.
  Place Simplified(const Place& place, const hlo::Dims& dims);

  struct Guarded {
    /// Safe to read even where the element does not exist.
    Place place;
    /// Absent if it always does.
    Value exists;
  };
  /// Nothing if the element never exists.
  std::optional<Guarded> Guard(const OperandElement& element, const hlo::Dims& dims, Value mask);

  /// Elements of the row-major array at `array`. Unless it is `mutating`, the array must not
  /// change while its pointer's scope runs.
  Value LoadElement(Value array, const Shape& shape, const Place& place, bool mutating = false);
  /// Writes in `scope`, or the current one. Elements take whole bytes.
  void StoreElement(Value array, const Shape& shape, const Place& place, Value value,
                    Scope* scope = nullptr);
  /// The address of the first lane's element, which takes whole bytes.
  Value PointerTo(Value array, const Shape& shape, const Index& index);

 private:
  struct Binding {
    /// In terms of blocks and lanes.
    std::optional<Affine> expansion;
    Value value;
    bool counts_lanes = false;
  };
  // offset = uniform + varying
  struct Offset {
    Affine uniform, varying;
    int lanes = 1;
    /// The step from lane to lane, or zero if it is irregular.
    int64_t stride = 0;
  };

  Binding& BindingOf(const Atom* atom);
  Affine Expand(const Affine& x);
  Offset Split(const Affine& expanded);
  Value ValueOfAtom(const Atom* atom);
  Value Sum(const Affine& expanded, Type type);
  Value ValueOfExpanded(const Affine& expanded);
  Value LoadAt(Value array, Type type, const Offset& offset, Value mask, bool mutating);
  Value LoadPacked(Value array, ElementType type, const Affine& expanded, Value mask);

  Builder& builder_;
  Scope* base_;
  AtomPool atoms_;
  std::map<int, Binding> bindings_;  // By atom.
  std::map<std::tuple<LLVMValueRef, Scope*, int64_t, int64_t>, Affine> bound_;
  std::map<std::tuple<Affine, int, int64_t>, Place> lanes_;
};

}  // namespace chorus::compile
