#include <algorithm>
#include <numeric>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/attribute_text.h"

namespace chorus::hlo {
namespace {

constexpr int64_t kMaxDevices = 1 << 16;

int64_t DeviceCount(Scanner& in, const Dims& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 1 || size > kMaxDevices / count || sizes.size() > Shape::kMaxRank) {
      in.Fail(Cat("replica groups must cover from 1 to ", kMaxDevices, " devices"));
      return 1;
    }
    count *= size;
  }
  return count;
}

Dims Iota(int64_t count) {
  Dims values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

// `values`, seen as an array of `sizes`, with its dimensions in `order`.
Dims Transposed(Scanner& in, const Dims& values, const Dims& sizes, const Dims& order) {
  if (!std::ranges::is_permutation(order, Iota(std::ssize(sizes)))) {
    in.Fail("replica groups must use each dimension of the devices once");
  } else if (DeviceCount(in, sizes) != std::ssize(values)) {
    in.Fail("replica groups list the wrong number of devices");
  }
  if (!in.ok()) return {};
  Dims strides(sizes.size(), 1), result(values.size());
  for (size_t d = sizes.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * sizes[d - 1];
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    int64_t from = 0;
    for (int64_t d = std::ssize(order) - 1, rest = i; d >= 0; rest /= sizes[order[d--]]) {
      from += rest % sizes[order[d]] * strides[order[d]];
    }
    result[i] = values[from];
  }
  return result;
}

// Such as [4,2]T(1,0).
Dims ReadIotaDevices(Scanner& in) {
  const Dims sizes = in.Integers("[]");
  const Dims devices = Iota(DeviceCount(in, sizes));
  if (!in.ok() || !in.AcceptAdjacent('T')) return devices;
  return Transposed(in, devices, sizes, in.Integers("()"));
}

std::vector<Dims> Split(Scanner& in, const Dims& devices, int64_t groups, int64_t group_size) {
  if (DeviceCount(in, {groups, group_size}) != std::ssize(devices)) {
    in.Fail("replica groups list the wrong number of devices");
  }
  std::vector<Dims> result;
  for (int64_t i = 0; i < groups && in.ok(); ++i) {
    result.emplace_back(devices.begin() + i * group_size, devices.begin() + (i + 1) * group_size);
  }
  return result;
}

std::string_view ReadAxisName(Scanner& in) {
  const bool quoted = in.Accept("'");
  const std::string_view name = in.Name("the name of a mesh axis");
  if (quoted) in.Expect("'");
  return name;
}

// Such as ['x'=2,'y'=4], device_ids=([4,2]T(1,0)) {'y'}.
std::vector<Dims> ReadMeshGroups(Scanner& in) {
  std::vector<std::string_view> names;
  Dims sizes;
  in.List("[]", [&] {
    names.push_back(ReadAxisName(in));
    in.Expect("=");
    sizes.push_back(in.Integer());
  });
  Dims devices = Iota(DeviceCount(in, sizes));
  if (in.Accept(",")) {
    in.Expect("device_ids");
    in.Expect("=");
    const size_t start = in.Offset();
    if (in.Accept("(") && in.Peek() == '[') {
      devices = ReadIotaDevices(in);
      in.Expect(")");
    } else {
      in.Rewind(start);
      devices = in.Integers("()");
    }
  }
  Dims inner, order;
  in.List("{}",
          [&] { inner.push_back(std::ranges::find(names, ReadAxisName(in)) - names.begin()); });
  if (!in.ok()) return {};
  int64_t groups = 1;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (std::ranges::count(inner, axis) > 0) continue;
    order.push_back(axis);
    groups *= sizes[axis];
  }
  order.insert(order.end(), inner.begin(), inner.end());
  return Split(in, Transposed(in, devices, sizes, order), groups, std::ssize(devices) / groups);
}

}  // namespace

std::vector<Dims> ReadReplicaGroups(Scanner& in) {
  if (in.AcceptWord("mesh")) return ReadMeshGroups(in);
  std::vector<Dims> groups;
  if (in.Peek() != '[') {
    in.List("{}", [&] { groups.push_back(in.Integers()); });
    return groups;
  }
  const Dims sizes = in.Integers("[]");
  if (sizes.size() != 2) in.Fail("expected replica groups such as [2,4]<=[8]");
  in.Expect("<=");
  const Dims devices = ReadIotaDevices(in);
  return in.ok() ? Split(in, devices, sizes[0], sizes[1]) : groups;
}

}  // namespace chorus::hlo
