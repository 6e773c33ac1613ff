#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/core/shape.h"

namespace chorus {

/// A value in host memory: an array in any layout, a token, or a tuple of literals.
///
/// Copies share their bytes until one is written, so sending a literal costs nothing and the
/// sender may go on using its own. Its shape is static: a dynamic array has its actual size.
/// Sub-byte integers take a byte each, sign-extended.
///
/// The constructors do not fail. A literal whose shape is invalid, or does not fit its bytes, has
/// no data, and Validate() says why; so does every request that is given it.
class Literal {
 public:
  /// The empty tuple.
  Literal() = default;
  /// An array around existing memory, without a copy.
  Literal(const Shape& shape, HostBuffer bytes);
  static Literal Tuple(std::vector<Literal> elements);
  static Literal Token() { return {Shape::Token(), {}}; }

  /// A literal of any shape, with dynamic dimensions at their bounds.
  static absl::StatusOr<Literal> Uninitialized(const Shape& shape);
  static absl::StatusOr<Literal> Zeros(const Shape& shape);

  template <class T>
  static Literal Array(std::vector<int64_t> dims, std::span<const T> values) {
    return {Shape::Of<T>(std::move(dims)),
            HostBuffer::CopyOf(std::as_bytes(values)).value_or(HostBuffer())};
  }
  template <class T>
  static Literal Array(std::vector<int64_t> dims, std::initializer_list<T> values) {
    return Array<T>(std::move(dims), std::span(values.begin(), values.size()));
  }
  template <class T>
  static Literal Vector(std::span<const T> values) {
    return Array<T>({static_cast<int64_t>(values.size())}, values);
  }
  template <class T>
  static Literal Vector(std::initializer_list<T> values) {
    return Vector<T>(std::span(values.begin(), values.size()));
  }
  template <class T>
  static Literal Scalar(T value) {
    return Array<T>({}, {value});
  }

  absl::Status Validate() const;

  const Shape& shape() const { return shape_; }
  const std::vector<Literal>& elements() const { return elements_; }
  /// The arrays and tokens, in depth-first order.
  std::vector<Literal> Leaves() const;
  /// `leaves` in the tuple structure of `structure`.
  static Literal FromLeaves(const Shape& structure, std::span<const Literal> leaves);

  /// An array's memory, in the order of its layout.
  const HostBuffer& buffer() const { return buffer_; }
  std::span<const std::byte> bytes() const { return buffer_.bytes(); }
  /// Copies the bytes first if they are shared; empty if there is no memory for that.
  std::span<std::byte> mutable_bytes();

  /// An array's elements. Sub-byte integers are int8_t or uint8_t, and the bits of f16 and bf16
  /// are uint16_t. InvalidArgument unless the literal is valid and T is its type.
  template <class T>
  absl::StatusOr<std::span<const T>> TryData() const {
    if (absl::Status status = CheckHolds(ElementTypeOf<T>()); !status.ok()) return status;
    return std::span(reinterpret_cast<const T*>(buffer_.data()), bytes().size() / sizeof(T));
  }
  /// As above, but copies the bytes first if they are shared, which may be ResourceExhausted.
  template <class T>
  absl::StatusOr<std::span<T>> TryMutableData() {
    if (absl::Status status = CheckHolds(ElementTypeOf<T>()); !status.ok()) return status;
    if (absl::Status status = Unshare(); !status.ok()) return status;
    return std::span(reinterpret_cast<T*>(buffer_.data()), bytes().size() / sizeof(T));
  }
  /// The same for a type that is known. Like StatusOr::value(), they throw an error as
  /// absl::BadStatusOrAccess.
  template <class T>
  std::span<const T> data() const {
    return TryData<T>().value();
  }
  template <class T>
  std::span<T> mutable_data() {
    return TryMutableData<T>().value();
  }
  /// The element stored at `index`, of any real type; NaN if there is none.
  double AsDouble(int64_t index = 0) const;

  /// The same values in the layouts of `shape`, which must be compatible. Shares what it can.
  absl::StatusOr<Literal> InLayoutOf(const Shape& shape) const;
  absl::StatusOr<Literal> RowMajor() const { return InLayoutOf(shape_.WithoutLayout()); }

  /// The shape and up to `max_elements` values of each array, in row-major order.
  std::string ToString(int64_t max_elements = 64) const;
  /// Compatible shapes and the same bits in every element, whatever the layouts.
  bool operator==(const Literal& other) const;

 private:
  absl::Status CheckHolds(ElementType native) const;
  absl::Status Unshare();

  Shape shape_;
  HostBuffer buffer_;
  std::vector<Literal> elements_;
  absl::Status defect_;
};

}  // namespace chorus
