#pragma once

// Parts of transformers, as JAX writes them. Their arithmetic is exact on small whole numbers, so
// the order of a sum cannot show. Each returns the text of a module.

#include <cstdint>
#include <string>

namespace chorus::testing {

/// A residual sum, a softmax-like row kernel with three reductions in two passes, and outputs for
/// each element and for each row. The first operand is donated.
std::string RowProgram(const std::string& type, int64_t rows, int64_t length);
/// The gradient of a cross entropy, whose scatter changes one element in each row.
std::string CrossEntropyProgram();
/// An optimiser's update of two donated arrays, for each of `tensors` weights.
std::string OptimiserProgram(int tensors, int64_t elements);
/// Both products of attention, over heads that are interleaved in memory, with four heads of
/// queries on two of keys and values.
std::string AttentionProgram(const std::string& type);
/// A scan over five layers with stacked weights, each of which adds a row to its donated cache.
std::string StackedDecoderProgram(bool reversed, bool by_scatter = false);
/// Scores of grouped queries, whose positions and groups no one stride describes.
std::string GroupedQueryProgram();
/// `lhs` times `rhs`, which are shapes of two dimensions each, with more `attributes`.
std::string ProductProgram(const std::string& lhs, const std::string& rhs,
                           const std::string& result, const std::string& attributes = "");
std::string TopKProgram(const std::string& type, int64_t rows, int64_t length, int64_t k,
                        bool largest = true);
/// The sum of two transposed matrices.
std::string TransposeProgram(const std::string& type, int64_t rows, int64_t columns);

}  // namespace chorus::testing
