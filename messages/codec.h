#pragma once

// Turns the protocol's values, and aggregates of them, into bytes and back. Not installed.

#include <absl/time/time.h>

#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chorus/messages/local.h"
#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/core/status.h"

namespace chorus::detail {

/// Given a list of attachments, buffers of this size go there and are not copied.
inline constexpr uint64_t kAttachedBytes = 4096;

static_assert(std::endian::native == std::endian::little);

// Visits the fields of an aggregate in order, so that a new field cannot be left out.
struct AnyField {
  template <class T>
  operator T&() const;  // NOLINT(google-explicit-constructor)
};
template <class T, class... Fields>
constexpr int CountFields() {
  if constexpr (requires { T{Fields()..., AnyField()}; }) {
    return CountFields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}
template <class T, class Visit>
void VisitFields(T& value, Visit&& visit) {
  constexpr int kCount = CountFields<std::remove_const_t<T>>();
  static_assert(kCount <= 12);
#define CHORUS_FIELDS(count, ...)    \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    visit(__VA_ARGS__);              \
  }
  CHORUS_FIELDS(1, a)
  CHORUS_FIELDS(2, a, b)
  CHORUS_FIELDS(3, a, b, c)
  CHORUS_FIELDS(4, a, b, c, d)
  CHORUS_FIELDS(5, a, b, c, d, e)
  CHORUS_FIELDS(6, a, b, c, d, e, f)
  CHORUS_FIELDS(7, a, b, c, d, e, f, g)
  CHORUS_FIELDS(8, a, b, c, d, e, f, g, h)
  CHORUS_FIELDS(9, a, b, c, d, e, f, g, h, i)
  CHORUS_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  CHORUS_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  CHORUS_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
#undef CHORUS_FIELDS
}

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// A std::vector or an absl::InlinedVector.
template <class T>
concept List = requires(T list) { list.emplace_back(); };

class Writer {
 public:
  explicit Writer(std::vector<HostBuffer>* attachments = nullptr) : attachments_(attachments) {}

  template <class... Ts>
  void operator()(const Ts&... values) {
    (Write(values), ...);
  }
  std::string Take() { return std::move(bytes_); }

 private:
  template <Scalar T>
  void Write(const T& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  template <class T>
    requires std::is_aggregate_v<T>
  void Write(const T& value) {
    VisitFields(value, *this);
  }
  template <List T>
  void Write(const T& values) {
    Write(uint64_t{values.size()});
    for (const auto& value : values) Write(value);
  }
  template <class T>
  void Write(const Local<T>& /*value*/) {}
  template <class T>
  void Write(const std::shared_ptr<T>& value) {
    Write(value != nullptr);
    if (value) Write(*value);
  }
  template <class T>
  void Write(const std::optional<T>& value) {
    Write(value.has_value());
    if (value) Write(*value);
  }
  template <class... Ts>
  void Write(const std::variant<Ts...>& value) {
    Write(static_cast<uint8_t>(value.index()));
    std::visit(*this, value);
  }
  void WriteBytes(const void* data, size_t size) {
    Write(uint64_t{size});
    if (size > 0) bytes_.append(static_cast<const char*>(data), size);
  }
  void Write(const std::string& text) { WriteBytes(text.data(), text.size()); }
  void Write(const HostBuffer& buffer) {
    const uint64_t size = buffer.size();
    if (attachments_ == nullptr || size < kAttachedBytes) return WriteBytes(buffer.data(), size);
    Write(size);
    attachments_->push_back(buffer);
  }
  void Write(const absl::Duration& duration) { Write(absl::ToInt64Nanoseconds(duration)); }
  void Write(const absl::Status& status) { (*this)(status.code(), std::string(status.message())); }

  void Write(const Shape& shape) {
    Write(shape.type());
    if (shape.is_tuple()) return Write(shape.elements());
    uint64_t dynamic = 0;
    for (int i = 0; i < std::min(shape.rank(), Shape::kMaxRank); ++i)
      dynamic |= uint64_t{shape.is_dynamic_dim(i)} << i;
    (*this)(shape.dims(), shape.minor_to_major(), dynamic, shape.memory_space());
  }

  void Write(const Literal& literal) {
    Write(literal.shape().is_tuple());
    if (literal.shape().is_tuple()) return Write(literal.elements());
    (*this)(literal.shape(), literal.buffer());
  }

  std::string bytes_;
  std::vector<HostBuffer>* const attachments_;
};

// After the first defect every read gives zeros.
class Reader {
 public:
  explicit Reader(std::string_view bytes,
                  std::optional<std::span<const HostBuffer>> attachments = std::nullopt)
      : rest_(bytes), attachments_(attachments) {}

  template <class... Ts>
  void operator()(Ts&... values) {
    (Read(values), ...);
  }
  absl::Status Finish() {
    if (!rest_.empty() || (attachments_ && !attachments_->empty()))
      Refuse("it has bytes left over");
    return status_;
  }

 private:
  void Refuse(const char* reason) {
    status_.Update(InvalidArgument("malformed message: ", reason));
    rest_ = {};
  }
  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) Refuse("it is truncated");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <class T>
  T Next() {
    T value{};
    Read(value);
    return value;
  }

  template <Scalar T>
  void Read(T& value) {
    const std::string_view bytes = Take(sizeof value);
    value = {};
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), sizeof value);
  }
  void Read(bool& value) { value = Next<uint8_t>() != 0; }
  template <class T>
    requires std::is_aggregate_v<T>
  void Read(T& value) {
    VisitFields(value, *this);
  }
  template <class T>
  void Read(Local<T>& /*value*/) {}
  template <class T>
  void Read(std::shared_ptr<T>& value) {
    value = Next<bool>() ? std::make_shared<T>(Next<T>()) : nullptr;
  }
  template <List T>
  void Read(T& values) {
    values.clear();
    if (++depth_ > 2 * Shape::kMaxNesting) Refuse("it nests too deeply");
    for (auto count = Next<uint64_t>(); count > 0 && status_.ok(); --count)
      Read(values.emplace_back());
    --depth_;
  }
  template <class T>
  void Read(std::optional<T>& value) {
    value.reset();
    if (Next<bool>()) Read(value.emplace());
  }
  template <class... Ts>
  void Read(std::variant<Ts...>& value) {
    int index = Next<uint8_t>();
    if (!((index-- == 0 && (Read(value.template emplace<Ts>()), true)) || ...))
      Refuse("it is of an unknown kind");
  }
  void Read(std::string& text) { text = Take(Next<uint64_t>()); }
  void Read(HostBuffer& buffer) {
    const auto size = Next<uint64_t>();
    if (attachments_ && size >= kAttachedBytes) {
      if (attachments_->empty() || attachments_->front().bytes().size() != size)
        return Refuse("an attachment is missing");
      buffer = attachments_->front();
      attachments_ = attachments_->subspan(1);
      return;
    }
    absl::StatusOr<HostBuffer> copy =
        HostBuffer::CopyOf(std::as_bytes(std::span<const char>(Take(size))));
    status_.Update(copy.status());
    buffer = std::move(copy).value_or(HostBuffer());
  }
  void Read(absl::Duration& duration) {
    const auto ns = Next<int64_t>();
    duration = ns == INT64_MAX ? absl::InfiniteDuration() : absl::Nanoseconds(ns);
  }
  void Read(absl::Status& status) {
    const auto code = Next<absl::StatusCode>();
    status = absl::Status(code, Next<std::string>());
  }

  // An invalid shape or literal arrives as one, and is refused by the request's handler.
  void Read(Shape& shape) {
    const auto type = Next<ElementType>();
    if (type == ElementType::kTuple) {
      shape = Shape::Tuple(Next<std::vector<Shape>>());
      return;
    }
    shape = Shape(type, Next<std::vector<int64_t>>());
    shape = shape.WithLayout(Next<std::vector<int64_t>>());
    for (auto dynamic = Next<uint64_t>(); dynamic != 0; dynamic &= dynamic - 1)
      shape = shape.WithDynamicDim(std::countr_zero(dynamic));
    if (const int space = Next<int>(); space != 0) shape = shape.WithMemorySpace(space);
  }

  void Read(Literal& literal) {
    if (Next<bool>()) {
      literal = Literal::Tuple(Next<std::vector<Literal>>());
    } else {
      const auto shape = Next<Shape>();
      literal = Literal(shape, Next<HostBuffer>());
    }
  }

  std::string_view rest_;
  std::optional<std::span<const HostBuffer>> attachments_;
  absl::Status status_;
  int depth_ = 0;
};

}  // namespace chorus::detail
