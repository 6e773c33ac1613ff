#include "tests/runtime/compile/cuda/model_programs.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <vector>

#include "chorus/runtime/core/status.h"

namespace chorus::testing {
namespace {

constexpr char kReducers[] = R"(
  sum { a = $T[] parameter(0)  b = $T[] parameter(1)  ROOT c = $T[] add(a, b) }
  most { a = $T[] parameter(0)  b = $T[] parameter(1)  ROOT c = $T[] maximum(a, b) }
)";

}  // namespace

std::string RowProgram(const std::string& type, int64_t rows, int64_t length) {
  return absl::StrReplaceAll(
      Cat("HloModule rows, input_output_alias={ {0}: (0, {}, may-alias) }", kReducers, R"(
    ENTRY main {
      x = $T[$R,$C] parameter(0)
      y = $T[$R,$C] parameter(1)
      scale = $T[$C] parameter(2)
      zero = $T[] constant(0)
      residual = $T[$R,$C] add(x, y)
      top = $T[$R] reduce(residual, zero), dimensions={1}, to_apply=most
      total = $T[$R] reduce(y, zero), dimensions={1}, to_apply=sum
      tops = $T[$R,$C] broadcast(top), dimensions={0}
      shifted = $T[$R,$C] subtract(residual, tops)
      mass = $T[$R] reduce(shifted, zero), dimensions={1}, to_apply=sum
      factor = $T[$R] subtract(mass, total)
      factors = $T[$R,$C] broadcast(factor), dimensions={0}
      scales = $T[$R,$C] broadcast(scale), dimensions={1}
      scaled = $T[$R,$C] multiply(shifted, scales)
      out = $T[$R,$C] add(scaled, factors)
      ROOT all = ($T[$R,$C], $T[$R,$C], $T[$R]) tuple(residual, out, factor)
    })"),
      {{"$T", type}, {"$R", Cat(rows)}, {"$C", Cat(length)}});
}

std::string CrossEntropyProgram() {
  return absl::StrReplaceAll(Cat("HloModule entropy", kReducers, R"(
    ENTRY main {
      scores = f32[4,9,50] parameter(0)
      labels = s32[4,9,1,1] parameter(1)
      weights = f32[4,9,1] parameter(2)
      zero = f32[] constant(0)
      zeros = f32[4,9,50] broadcast(zero), dimensions={}
      hot = f32[4,9,50] scatter(zeros, labels, weights), update_window_dims={},
        inserted_window_dims={2}, scatter_dims_to_operand_dims={2}, input_batching_dims={0,1},
        scatter_indices_batching_dims={0,1}, index_vector_dim=3, to_apply=sum
      total = f32[4,9] reduce(hot, zero), dimensions={2}, to_apply=sum
      totals = f32[4,9,50] broadcast(total), dimensions={0,1}
      spread = f32[4,9,50] multiply(totals, scores)
      ROOT gradient = f32[4,9,50] subtract(hot, spread)
    })"),
                             {{"$T", "f32"}});
}

std::string OptimiserProgram(int tensors, int64_t elements) {
  std::string body;
  std::vector<std::string> aliases, results;
  for (int i = 0; i < tensors; ++i) {
    body += absl::StrReplaceAll(
        R"(
      w$I = $S parameter($0)
      m$I = $S parameter($1)
      g$I = $S parameter($2)
      next_m$I = $S add(m$I, g$I)
      step$I = $S multiply(next_m$I, g$I)
      next_w$I = $S subtract(w$I, step$I))",
        {{"$I", Cat(i)}, {"$0", Cat(3 * i)}, {"$1", Cat(3 * i + 1)}, {"$2", Cat(3 * i + 2)}});
    for (const int k : {0, 1}) {
      aliases.push_back(Cat("{", 2 * i + k, "}: (", 3 * i + k, ", {}, may-alias)"));
      results.push_back(Cat(k == 0 ? "next_w" : "next_m", i));
    }
  }
  return absl::StrReplaceAll(
      Cat("HloModule optimiser, input_output_alias={ ", absl::StrJoin(aliases, ", "),
          " }\nENTRY main {", body, "\nROOT all = (",
          absl::StrJoin(std::vector<std::string>(results.size(), "$S"), ", "), ") tuple(",
          absl::StrJoin(results, ", "), ") }"),
      {{"$S", Cat("f32[", elements, "]")}});
}

std::string AttentionProgram(const std::string& type) {
  return absl::StrReplaceAll(R"(HloModule attention
    ENTRY main {
      q = $T[3,24,4,16] parameter(0)
      both = $T[3,40,2,32] parameter(1)
      k = $T[3,40,2,16] slice(both), slice={[0:3], [0:40], [0:2], [0:16]}
      v = $T[3,40,2,16] slice(both), slice={[0:3], [0:40], [0:2], [16:32]}
      k_pairs = $T[3,40,2,2,16] broadcast(k), dimensions={0,1,2,4}
      v_pairs = $T[3,40,2,2,16] broadcast(v), dimensions={0,1,2,4}
      keys = $T[3,40,4,16] reshape(k_pairs)
      values = $T[3,40,4,16] reshape(v_pairs)
      scores = $T[3,4,24,40] dot(q, keys), lhs_batch_dims={0,2}, lhs_contracting_dims={3},
        rhs_batch_dims={0,2}, rhs_contracting_dims={3}
      p = $T[3,4,24,40] sign(scores)
      mixed = $T[3,4,16,24] dot(values, p), lhs_batch_dims={0,2}, lhs_contracting_dims={1},
        rhs_batch_dims={0,1}, rhs_contracting_dims={3}
      turned = $T[3,24,4,16] transpose(mixed), dimensions={0,3,1,2}
      ROOT out = $T[3,24,64] reshape(turned)
    })",
                             {{"$T", type}});
}

std::string StackedDecoderProgram(bool reversed, bool by_scatter) {
  constexpr char kSlice[] = "dynamic-update-slice(old, row, zero, at, zero, zero)";
  constexpr char kScatter[] = R"(scatter(old, at, row), update_window_dims={0,1,2,3},
    inserted_window_dims={}, scatter_dims_to_operand_dims={1}, index_vector_dim=0, to_apply=second)";
  return absl::StrReplaceAll(
      R"(HloModule decoder, input_output_alias={ {0}: (0, {}, may-alias) }
    second { a = f32[] parameter(0)  ROOT b = f32[] parameter(1) }
    layer {
      state = $STATE parameter(0)
      i = s32[] get-tuple-element(state), index=0
      x = f32[2,64] get-tuple-element(state), index=1
      filled = $CACHES get-tuple-element(state), index=2
      caches = $CACHES get-tuple-element(state), index=3
      weights = f32[5,64,64] get-tuple-element(state), index=4
      at = s32[] get-tuple-element(state), index=5
      zero = s32[] constant(0)
      one = s32[] constant(1)
      four = s32[] constant(4)
      n = s32[] $LAYER
      w_part = f32[1,64,64] dynamic-slice(weights, n, zero, zero), dynamic_slice_sizes={1,64,64}
      w = f32[64,64] reshape(w_part)
      h = f32[2,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      row = f32[2,1,2,32] reshape(h)
      old_part = f32[1,2,16,2,32] dynamic-slice(caches, n, zero, zero, zero, zero),
        dynamic_slice_sizes={1,2,16,2,32}
      old = f32[2,16,2,32] reshape(old_part)
      cache = f32[2,16,2,32] $UPDATE
      heads = f32[2,2,32] reshape(x)
      q = f32[2,2,2,32] broadcast(heads), dimensions={0,1,3}
      scores = f32[2,2,2,16] dot(q, cache), lhs_batch_dims={0,1}, lhs_contracting_dims={3},
        rhs_batch_dims={0,2}, rhs_contracting_dims={3}
      flat = f32[2,64] reshape(scores)
      y = f32[2,64] sign(flat)
      new_part = f32[1,2,16,2,32] reshape(cache)
      more = $CACHES dynamic-update-slice(filled, new_part, n, zero, zero, zero, zero)
      next = s32[] add(i, one)
      ROOT result = $STATE tuple(next, y, more, caches, weights, at)
    }
    unfinished {
      state = $STATE parameter(0)
      i = s32[] get-tuple-element(state), index=0
      layers = s32[] constant(5)
      ROOT less = pred[] compare(i, layers), direction=LT
    }
    ENTRY main {
      caches = $CACHES parameter(0)
      weights = f32[5,64,64] parameter(1)
      x = f32[2,64] parameter(2)
      at = s32[] parameter(3)
      zero = s32[] constant(0)
      nothing = f32[] constant(0)
      empty = $CACHES broadcast(nothing), dimensions={}
      start = $STATE tuple(zero, x, empty, caches, weights, at)
      end = $STATE while(start), condition=unfinished, body=layer
      y = f32[2,64] get-tuple-element(end), index=1
      filled = $CACHES get-tuple-element(end), index=2
      ROOT both = ($CACHES, f32[2,64]) tuple(filled, y)
    })",
      {{"$STATE", "(s32[], f32[2,64], f32[5,2,16,2,32], f32[5,2,16,2,32], f32[5,64,64], s32[])"},
       {"$CACHES", "f32[5,2,16,2,32]"},
       {"$UPDATE", by_scatter ? kScatter : kSlice},
       {"$LAYER", reversed ? "subtract(four, i)" : "add(i, zero)"}});
}

std::string GroupedQueryProgram() {
  return R"(ENTRY main {
    q = f32[256,2,3,8] parameter(0)
    k = f32[12,2,8] parameter(1)
    scores = f32[2,256,3,12] dot(q, k), lhs_batch_dims={1}, lhs_contracting_dims={3},
      rhs_batch_dims={1}, rhs_contracting_dims={2}
    ROOT groups_first = f32[3,2,256,12] transpose(scores), dimensions={2,0,1,3} })";
}

std::string ProductProgram(const std::string& lhs, const std::string& rhs,
                           const std::string& result, const std::string& attributes) {
  return Cat("ENTRY main { a = ", lhs, " parameter(0)  b = ", rhs,
             " parameter(1)  ROOT c = ", result,
             " dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}", attributes, " }");
}

std::string TopKProgram(const std::string& type, int64_t rows, int64_t length, int64_t k,
                        bool largest) {
  return Cat("ENTRY main { x = ", type, "[", rows, ",", length, "] parameter(0)  ROOT top = (",
             type, "[", rows, ",", k, "], s32[", rows, ",", k, "]) topk(x), k=", k,
             ", largest=", largest ? "true" : "false", " }");
}

std::string TransposeProgram(const std::string& type, int64_t rows, int64_t columns) {
  return absl::StrReplaceAll(R"(ENTRY main {
      x = $FROM parameter(0)
      y = $FROM parameter(1)
      a = $TO transpose(x), dimensions={1,0}
      b = $TO transpose(y), dimensions={1,0}
      ROOT c = $TO add(a, b) })",
                             {{"$FROM", Cat(type, "[", rows, ",", columns, "]")},
                              {"$TO", Cat(type, "[", columns, ",", rows, "]")}});
}

}  // namespace chorus::testing
