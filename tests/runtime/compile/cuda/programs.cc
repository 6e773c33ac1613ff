#include "tests/runtime/compile/cuda/programs.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "chorus/runtime/core/status.h"

namespace chorus::testing {
namespace {

using Dims = std::vector<int64_t>;
using Fields = std::initializer_list<std::pair<absl::string_view, absl::string_view>>;

class Dice {
 public:
  int64_t Between(int64_t low, int64_t high) { return low + engine_() % (high - low + 1); }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }
  Dims Permutation(int64_t count) {
    Dims order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[Between(0, i)]);
    return order;
  }

 private:
  std::mt19937_64 engine_{1};
};

std::string List(const Dims& dims) { return absl::StrJoin(dims, ","); }

std::string Module(const std::string& text, Fields fields) {
  return "HloModule test\n" + absl::StrReplaceAll(text, fields);
}

constexpr char kCombine[] = R"(combine {
  a = $T[] parameter(0)
  b = $T[] parameter(1)
  ROOT c = $T[] $OP(a, b)
}
)";

std::string Reduce(const char* type, const char* op, const Dims& dims, const Dims& reduced) {
  Dims kept;
  for (size_t d = 0; d < dims.size(); ++d) {
    if (std::ranges::count(reduced, d) == 0) kept.push_back(dims[d]);
  }
  return Module(Cat(kCombine, R"(ENTRY main {
    x = $T[$IN] parameter(0)
    first = $T[] parameter(1)
    ROOT r = $T[$OUT] reduce(x, first), dimensions={$DIMS}, to_apply=combine })"),
                {{"$T", type},
                 {"$OP", op},
                 {"$IN", List(dims)},
                 {"$OUT", List(kept)},
                 {"$DIMS", List(reduced)}});
}

std::string ArgMax(int64_t rows, int64_t columns, int dim) {
  return Module(R"(best {
    a = f64[] parameter(0)
    i = s32[] parameter(1)
    b = f64[] parameter(2)
    j = s32[] parameter(3)
    more = pred[] compare(a, b), direction=GT
    same = pred[] compare(a, b), direction=EQ
    earlier = pred[] compare(i, j), direction=LT
    tie = pred[] and(same, earlier)
    keep = pred[] or(more, tie)
    value = f64[] select(keep, a, b)
    index = s32[] select(keep, i, j)
    ROOT both = (f64[], s32[]) tuple(value, index)
  }
  ENTRY main {
    x = f64[$IN] parameter(0)
    positions = s32[$IN] iota(), iota_dimension=$DIM
    least = f64[] constant(-inf)
    zero = s32[] constant(0)
    ROOT r = (f64[$OUT], s32[$OUT]) reduce(x, positions, least, zero), dimensions={$DIM}, to_apply=best })",
                {{"$IN", List({rows, columns})},
                 {"$OUT", Cat(dim == 0 ? columns : rows)},
                 {"$DIM", Cat(dim)}});
}

}  // namespace

std::vector<std::string> LoopPrograms() {
  std::vector<std::string> modules;
  for (const char* type : {"f32", "bf16", "f16", "s8", "f64", "s4"}) {
    modules.push_back(Module(R"(ENTRY main {
      x = $T[256,260] parameter(0)
      row = $T[260] parameter(1)
      column = $T[256] parameter(2)
      rows = $T[256,260] broadcast(row), dimensions={1}
      columns = $T[256,260] broadcast(column), dimensions={0}
      scaled = $T[256,260] multiply(x, rows)
      ROOT y = $T[256,260] add(scaled, columns) })",
                             {{"$T", type}}));
  }
  modules.push_back(Module(R"(ENTRY main {
    x = s16[300,270] parameter(0)
    update = s16[256,256] parameter(1)
    i = s32[] parameter(2)
    j = s32[] parameter(3)
    ROOT y = s16[300,270] dynamic-update-slice(x, update, i, j) })",
                           {}));
  modules.push_back(Module(R"(ENTRY main {
    x = f32[3,150,1,147] parameter(0)
    y = f32[147,3,150,1] parameter(1)
    turned = f32[147,3,150,1] transpose(x), dimensions={3,0,1,2}
    ROOT z = f32[147,3,150,1] subtract(turned, y) })",
                           {}));
  for (const char* type : {"f32", "f64"}) {
    modules.push_back(Module(R"(ENTRY main {
      x = $T[50] parameter(0)
      y = $T[50] parameter(1)
      large = $T[] constant(1e12)
      scale = $T[50] broadcast(large), dimensions={}
      far = $T[50] multiply(x, scale)
      a = $T[50] sine(far)
      b = $T[50] power(x, y)
      c = $T[50] atan2(x, y)
      d = $T[50] remainder(far, y)
      e = $T[50] cbrt(x)
      f = $T[50] erf(x)
      ROOT all = $T[300] concatenate(a, b, c, d, e, f), dimensions={0} })",
                             {{"$T", type}}));
  }
  std::string slices;
  std::vector<std::string> names;
  for (int i = 0; i < 150; ++i) {
    names.push_back(Cat("s", i));
    slices += Cat(names.back(), " = s32[2,1] slice(x), slice={[0:2], [", i * 7 % 150, ":",
                  i * 7 % 150 + 1, "]}\n");
  }
  modules.push_back(Module(
      Cat("ENTRY main { x = s32[2,150] parameter(0)\n", slices, "ROOT y = s32[2,150] concatenate(",
          absl::StrJoin(names, ", "), "), dimensions={1} }"),
      {}));
  return modules;
}

std::vector<std::string> ReducePrograms(int count) {
  std::vector<std::string> modules = {Reduce("f32", "add", {40'000}, {0}),
                                      Reduce("s64", "add", {20'001, 3}, {0}),
                                      Reduce("bf16", "add", {70, 512}, {1}),
                                      Reduce("pred", "xor", {5, 300}, {1}),
                                      Reduce("f16", "maximum", {9, 50, 33}, {1}),
                                      Reduce("s8", "add", {30, 5, 41}, {0, 2}),
                                      ArgMax(3, 20'000, 1),
                                      ArgMax(100, 37, 0),
                                      ArgMax(100, 37, 1),
                                      ArgMax(100, 3, 1)};
  Dice dice;
  while (count-- > 0) {
    Dims dims(dice.Between(1, 3));
    for (int64_t& size : dims) size = dice.OneOf({1, 2, 7, 8, 33, dims.size() < 3 ? 260 : 40});
    Dims reduced = dice.Permutation(dims.size());
    reduced.resize(dice.Between(1, dims.size()));
    const char* type = dice.OneOf({"f32", "f64", "s32", "u16"});
    modules.push_back(Reduce(type, dice.OneOf({"add", "minimum"}), dims, reduced));
  }
  return modules;
}

std::vector<std::string> ScanPrograms(int count) {
  std::vector<std::string> modules;
  Dice dice;
  while (count-- > 0) {
    const Dims dims = {dice.OneOf({1, 3, 40}), dice.OneOf({5, 32, 100})};
    const int64_t dim = dims[0] == 1 ? 1 : dice.Between(0, 1);
    const std::string pad =
        dice.Between(0, 1) == 0 ? Cat(dims[dim] - 1, "_0") : Cat("0_", dims[dim] - 1);
    const std::string window =
        dim == 0 ? Cat(dims[0], "x1 pad=", pad, "x0_0") : Cat("1x", dims[1], " pad=0_0x", pad);
    modules.push_back(Module(Cat(kCombine, R"(ENTRY main {
      x = $T[$IN] parameter(0)
      zero = $T[] constant(0)
      ROOT r = $T[$IN] reduce-window(x, zero), window={size=$WINDOW}, to_apply=combine })"),
                             {{"$T", dice.OneOf({"f32", "s64", "bf16"})},
                              {"$OP", dice.OneOf({"add", "maximum"})},
                              {"$IN", List(dims)},
                              {"$WINDOW", window}}));
  }
  return modules;
}

std::vector<std::string> DotPrograms(int count) {
  std::vector<std::string> modules;
  Dice dice;
  while (count-- > 0) {
    // Each operand has a batch, a free and two contracting dimensions, in any order.
    const int64_t batch = dice.OneOf({1, 3});
    const Dims depth = {dice.OneOf({1, 4}), dice.OneOf({9, 64})};
    const Dims free = {dice.OneOf({1, 16, 23}), dice.OneOf({1, 17, 32})};
    std::string shapes[2], attributes;
    for (int side = 0; side < 2; ++side) {
      const Dims sizes = {batch, free[side], depth[0], depth[1]};
      const Dims places = dice.Permutation(4);
      Dims dims(4);
      for (int role = 0; role < 4; ++role) dims[places[role]] = sizes[role];
      shapes[side] = List(dims);
      const char* name = side == 0 ? "lhs" : "rhs";
      attributes += Cat(", ", name, "_batch_dims={", places[0], "}, ", name, "_contracting_dims={",
                        List({places[2], places[3]}), "}");
    }
    const auto [from, to] = dice.OneOf<std::pair<const char*, const char*>>({{"f32", "f32"},
                                                                             {"f32", "f32"},
                                                                             {"f64", "f64"},
                                                                             {"bf16", "f32"},
                                                                             {"f16", "f16"},
                                                                             {"s8", "s32"}});
    modules.push_back(Module(Cat("ENTRY main { a = ", from, "[", shapes[0], "] parameter(0)\n b = ",
                                 from, "[", shapes[1], "] parameter(1)\n ROOT c = ", to, "[",
                                 List({batch, free[0], free[1]}), "] dot(a, b)", attributes, " }"),
                             {}));
  }
  return modules;
}

std::vector<std::string> ConvolutionPrograms(int count) {
  std::vector<std::string> modules;
  Dice dice;
  while (std::ssize(modules) < count) {
    const int64_t rank = dice.OneOf({1, 2, 2, 2, 3});
    const int64_t groups = dice.OneOf({1, 1, 1, 2});
    const int64_t features = rank == 1 ? 12 : 4;
    Dims sizes[3] = {{5, features * groups}, {6, features}, {5, 6}};  // Input, kernel and result.
    std::vector<std::string> fields[6];
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t input = dice.Between(4, rank == 3 ? 5 : 9),
                    window = dice.OneOf({1, 2, 3, 3, 5});
      const int64_t stride = dice.OneOf({1, 1, 2}), low = dice.Between(-1, 2),
                    high = dice.Between(-1, 2);
      const int64_t spread = dice.OneOf({1, 1, 1, 2}), dilation = dice.OneOf({1, 1, 2});
      const int64_t room = (input - 1) * spread + low + high - (window - 1) * dilation;
      sizes[0].push_back(input);
      sizes[1].push_back(window);
      sizes[2].push_back(room < 0 ? 0 : room / stride + 1);
      const std::string values[] = {Cat(window), Cat(stride),   Cat(low, "_", high),
                                    Cat(spread), Cat(dilation), Cat(dice.Between(0, 1))};
      for (int i = 0; i < 6; ++i) fields[i].push_back(values[i]);
    }
    if (std::ranges::count(sizes[2], 0) > 0) continue;
    std::string shapes[3], labels[3], window;
    for (int i = 0; i < 3; ++i) {
      Dims dims;
      for (const int64_t role : dice.Permutation(rank + 2)) {
        dims.push_back(sizes[i][role]);
        labels[i] += (i == 1 ? "oi012" : "bf012")[role];
      }
      shapes[i] = Cat("$T[", List(dims), "]");
    }
    const char* names[] = {"size",        " stride",     " pad",
                           " lhs_dilate", " rhs_dilate", " rhs_reversal"};
    for (int i = 0; i < 6; ++i) window += Cat(names[i], "=", absl::StrJoin(fields[i], "x"));
    modules.push_back(
        Module(Cat("ENTRY main { x = ", shapes[0], " parameter(0)\n w = ", shapes[1],
                   " parameter(1)\n ROOT y = ", shapes[2], " convolution(x, w), window={", window,
                   "}, dim_labels=", labels[0], "_", labels[1], "->", labels[2],
                   ", feature_group_count=", groups, " }"),
               {{"$T", dice.OneOf({"f32", "f32", "f32", "f64", "f16", "s32"})}}));
  }
  return modules;
}

std::vector<std::string> ScatterPrograms(int count) {
  // The indices repeat, and some are out of range.
  constexpr char kDims[] =
      "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
      "index_vector_dim=1, to_apply=combine }";
  const std::string entry = Cat(R"(ENTRY main {
    x = $T[3,7] parameter(0)
    at = s32[70] parameter(1)
    updates = $T[70,7] parameter(2)
    ROOT y = $T[3,7] scatter(x, at, updates), )",
                                kDims);
  std::vector<std::string> modules = {
      Module("combine { a = $T[] parameter(0)\n ROOT b = $T[] parameter(1) }\n" + entry,
             {{"$T", "f16"}}),
      Module(Cat(R"(combine {
        a = f32[] parameter(0)
        i = s8[] parameter(1)
        b = f32[] parameter(2)
        j = s8[] parameter(3)
        difference = f32[] subtract(b, a)
        sum = s8[] add(i, j)
        ROOT both = (f32[], s8[]) tuple(difference, sum)
      }
      ENTRY main {
        x = f32[3,7] parameter(0)
        y = s8[3,7] parameter(1)
        at = s32[70] parameter(2)
        u = f32[70,7] parameter(3)
        v = s8[70,7] parameter(4)
        ROOT z = (f32[3,7], s8[3,7]) scatter(x, y, at, u, v), )",
                 kDims),
             {})};
  Dice dice;
  while (count-- > 0) {
    modules.push_back(Module(kCombine + entry,
                             {{"$T", dice.OneOf({"f32", "f64", "bf16", "s8", "u16", "s32", "u64"})},
                              {"$OP", dice.OneOf({"add", "maximum", "minimum"})}}));
  }
  return modules;
}

std::vector<std::string> SortPrograms(int count) {
  std::vector<std::string> modules;
  for (const char* largest : {"true", "false"}) {
    modules.push_back(Module(Cat("ENTRY main { x = f32[3,70] parameter(0)\n ROOT top = (f32[3,9], "
                                 "s32[3,9]) topk(x), k=9, largest=",
                                 largest, " }"),
                             {}));
  }
  Dice dice;
  while (count-- > 0) {
    const Dims dims = {dice.OneOf({1, 2, 5, 64}), dice.OneOf({1, 3, 16, 129})};
    modules.push_back(Module(R"(before {
      a = $T[] parameter(0)
      b = $T[] parameter(1)
      i = s32[] parameter(2)
      j = s32[] parameter(3)
      ROOT less = pred[] compare(a, b), direction=$ORDER
    }
    ENTRY main {
      keys = $T[$IN] parameter(0)
      positions = s32[$IN] iota(), iota_dimension=$DIM
      ROOT sorted = ($T[$IN], s32[$IN]) sort(keys, positions), dimensions={$DIM}, is_stable=true, to_apply=before })",
                             {{"$T", dice.OneOf({"f32", "s8", "f64"})},
                              {"$ORDER", dice.OneOf({"LT", "GT"})},
                              {"$IN", List(dims)},
                              {"$DIM", Cat(dice.Between(0, 1))}}));
  }
  return modules;
}

}  // namespace chorus::testing
