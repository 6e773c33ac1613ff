// cholesky, triangular-solve and JAX's calls to LAPACK, in terms of matrices.h.

#include <algorithm>
#include <map>

#include "chorus/runtime/compile/passes/expansions.h"
#include "chorus/runtime/compile/passes/factorizations.h"
#include "chorus/runtime/compile/passes/matrices.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/text_attributes.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum hlo::Opcode;

// No attribute in a module's text can have this name.
constexpr std::string_view kFactorization = "host factorization";

// JAX's own variant of gtsv, which gives only the solution, and a finite one for any matrix.
constexpr std::string_view kPerturbedSolve = "tridiagonal_solve_perturbed_ffi";

// "potrf" for lapack_spotrf_ffi or lapack_dpotrf_ffi.
std::string_view Routine(const Instruction& call) {
  const std::string_view target = call.attributes().target;
  if (call.opcode() == kCustomCall && target == kPerturbedSolve) return "gtsv";
  if (call.opcode() != kCustomCall || target.size() < 13 || !target.ends_with("_ffi") ||
      !(target.starts_with("lapack_s") || target.starts_with("lapack_d"))) {
    return "";
  }
  return target.substr(8, target.size() - 12);
}

// LAPACK's letters by name, from their codes in `{side = 76 : ui8, uplo = 85 : ui8}`.
using Options = std::map<std::string, char, std::less<>>;
std::optional<Options> OptionsOf(const Instruction& call) {
  Options options;
  hlo::Scanner in(call.attributes().backend_config);
  if (in.AtEnd()) return options;
  in.List("{}", [&] {
    const std::string name(in.Word());
    in.Expect("=");
    options[name] = static_cast<char>(in.Integer());
    in.Expect(":");
    in.Expect("ui8");
  });
  return in.ok() ? std::optional(options) : std::nullopt;
}

char Option(const Instruction& call, const std::string& name) {
  return OptionsOf(call).value_or(Options())[name];
}

// Whether the call has just the routine's options, each with a letter that is understood. `mode`
// only says which results are wanted, and their shapes and uses say so too.
bool HasKnownOptions(const Instruction& call, std::string_view routine) {
  std::map<std::string, std::string_view> letters;
  if (routine == "potrf" || routine == "syevd") letters = {{"uplo", "LU"}};
  if (routine == "trsm") {
    letters = {{"diag", "NU"}, {"side", "LR"}, {"trans_x", "NTC"}, {"uplo", "LU"}};
  }
  std::optional<Options> options = OptionsOf(call);
  if (!options) return false;
  if (routine == "syevd" || routine == "gesdd" || routine == "gesvd") {
    if (options->contains("mode")) letters["mode"] = routine == "syevd" ? "NV" : "ANS";
  }
  return std::ranges::equal(*options, letters, [](const auto& option, const auto& known) {
    return option.first == known.first && known.second.find(option.second) != std::string::npos;
  });
}

// The shapes that the routine takes and then gives, for the sizes that the call has.
std::vector<Shape> ExpectedShapes(const Instruction& call, std::string_view routine) {
  const Shape& matrix = call.operand(routine == "gtsv" ? call.operand_count() - 1 : 0)->shape();
  const Shape& last = call.operands().back()->shape();
  if (matrix.rank() < 2 || last.rank() < 1 || !IsFloat(matrix.type()) || matrix.is_dynamic())
    return {};
  const auto batched = [&](const Dims& own, ElementType type) {
    Dims dims(matrix.dims().begin(), matrix.dims().end() - 2);
    dims.insert(dims.end(), own.begin(), own.end());
    return Shape(type, dims);
  };
  const auto real = [&](const Dims& own) { return batched(own, matrix.type()); };
  const int64_t m = matrix.dim(matrix.rank() - 2), n = matrix.dims().back(), k = std::min(m, n);
  const Shape a = real({m, n}), square = real({n, n}), info = batched({}, ElementType::kS32);
  if (routine == "potrf") return {square, a, info};
  if (routine == "getrf") return {a, a, batched({k}, ElementType::kS32), info};
  if (routine == "geqrf") return {a, a, real({k})};
  if (routine == "orgqr" && m >= n) return {a, real({std::min(last.dims().back(), k)}), a};
  if (routine == "syevd") return {square, a, real({n}), info};
  if (call.attributes().target == kPerturbedSolve) return {real({m}), real({m}), real({m}), a, a};
  if (routine == "gtsv")
    return {real({m}), real({m}), real({m}), a, real({m}), real({m}), real({m}), a, info};
  if (routine == "trsm" && last.rank() >= 2) {
    const Shape b = Option(call, "side") == 'L' ? real({n, last.dims().back()})
                                                : real({last.dim(last.rank() - 2), n});
    return {square, b, b};
  }
  if ((routine == "gesdd" || routine == "gesvd") && call.shape().leaf_count() == 5) {
    const bool full = call.shape().Leaves()[2].Compatible(real({m, m})) &&
                      call.shape().Leaves()[3].Compatible(square);
    return {a, a, real({k}), real({m, full ? m : k}), real({full ? n : k, n}), info};
  }
  return {};
}

// With the leading `batch_rank` dimensions as one, and in at least f32.
Op Batched(Op x, int batch_rank) {
  const Dims& dims = x->shape().dims();
  Dims flat = {Product(std::span(dims).first(batch_rank))};
  flat.insert(flat.end(), dims.begin() + batch_rank, dims.end());
  const ElementType type = x->shape().type();
  return ConvertTo(Reshape(x, flat), BitWidth(type) < 32 ? ElementType::kF32 : type);
}

Op Reversed(Op x, const Dims& dims) {
  return x->parent()->Add(kReverse, x->shape(), {x}, {.dimensions = dims});
}

Op Solve(Op a, Op b, bool left_side, bool lower, bool transposed, bool unit_diagonal) {
  if (!left_side)
    return Transposed(Solve(a, Transposed(b), true, lower, !transposed, unit_diagonal));
  if (transposed) a = Transposed(a);
  if (lower != transposed) return SolveLower(a, b, unit_diagonal);
  return Reversed(SolveLower(Reversed(a, {1, 2}), Reversed(b, {1}), unit_diagonal), {1});
}

Op Factor(Op a, bool lower) { return lower ? Transposed(Cholesky(Transposed(a))) : Cholesky(a); }

Ops CallBackend(Factorization kind, const Ops& operands, const std::vector<Dims>& results) {
  std::vector<Shape> shapes;
  for (Dims dims : results) {
    dims.insert(dims.begin(), operands[0]->shape().dim(0));
    shapes.emplace_back(operands[0]->shape().type(), dims);
  }
  const Op call = operands[0]->parent()->Add(
      kCustomCall, Shape::Tuple(shapes), operands,
      {.target = "chorus.Factorization",
       .other = {{std::string(kFactorization), Cat(static_cast<int>(kind))}}});
  call->set_name("factorization");
  Ops elements;
  for (size_t i = 0; i < shapes.size(); ++i) elements.push_back(Element(call, i));
  return elements;
}

Ops QrByBackend(Op a) {
  const int64_t m = a->shape().dim(1), n = a->shape().dim(2);
  const Ops qr = CallBackend(Factorization::kQr, {Transposed(a)}, {{n, m}, {std::min(m, n)}});
  return {Transposed(qr[0]), qr[1]};
}

Op ReflectorsByBackend(Op factors, Op scales) {
  const Dims& dims = factors->shape().dims();
  return Transposed(CallBackend(Factorization::kReflectors, {Transposed(factors), scales},
                                {{dims[2], dims[1]}})[0]);
}

Ops EigenByBackend(Op a, bool vectors) {
  const int64_t n = a->shape().dim(1);
  const Ops eigen =
      CallBackend(Factorization::kSymmetricEigen, {Symmetric(a)}, {{n}, {vectors ? n : 0, n}});
  return {vectors ? Transposed(eigen[1]) : nullptr, eigen[0]};
}

Ops SingularValuesByBackend(Op a, bool full_matrices, bool vectors) {
  const bool wide = a->shape().dim(1) < a->shape().dim(2);
  if (!wide) a = Transposed(a);
  const int64_t n = a->shape().dim(1), m = a->shape().dim(2);
  const int64_t left = full_matrices ? m : n;
  const Ops svd = CallBackend(Factorization::kSingularValues, {a},
                              {{n}, {vectors ? left : 0, m}, {vectors ? n : 0, n}});
  if (!vectors) return {svd[0]};
  return {svd[0], Transposed(svd[wide ? 2 : 1]), svd[wide ? 1 : 2]};
}

// The results. Those that are null or left out, such as a status, are zero.
Ops Compute(const Instruction& instruction, const Ops& x, bool by_backend) {
  const hlo::Attributes& attributes = instruction.attributes();
  if (instruction.opcode() == kCholesky) return {Factor(x[0], attributes.lower)};
  if (instruction.opcode() == kTriangularSolve) {
    return {Solve(x[0], x[1], attributes.left_side, attributes.lower,
                  attributes.transpose_a != hlo::Transpose::kNone, attributes.unit_diagonal)};
  }
  const std::string_view routine = Routine(instruction);
  const bool lower = Option(instruction, "uplo") == 'L';
  if (routine == "potrf") {
    const Op factor = Factor(x[0], lower);
    const Op failed = ConvertTo(Compare(hlo::Direction::kNe, factor, factor), ElementType::kS32);
    // LAPACK leaves the other triangle as it was.
    const auto positions = [&](int dim) { return Iota(*failed->parent(), failed->shape(), dim); };
    const Op is_factor =
        Compare(hlo::Direction::kGe, positions(lower ? 1 : 2), positions(lower ? 2 : 1));
    return {Where(is_factor, factor, x[0]),
            Reduce(kMaximum, failed, Scalar(*failed->parent(), ElementType::kS32, 0), {1, 2})};
  }
  if (routine == "trsm") {
    return {Solve(x[0], x[1], Option(instruction, "side") == 'L', lower,
                  Option(instruction, "trans_x") != 'N', Option(instruction, "diag") == 'U')};
  }
  if (routine == "getrf") return FactorLu(x[0]);
  if (routine == "geqrf") return by_backend ? QrByBackend(x[0]) : FactorQr(x[0]);
  if (routine == "orgqr") {
    return {by_backend ? ReflectorsByBackend(x[0], x[1])
                       : MultiplyReflectors(x[0], x[1], x[0]->shape().dim(2))};
  }
  if (routine == "syevd") {
    const Op a = lower ? x[0] : Transposed(x[0]);
    return by_backend ? EigenByBackend(a, IsResultUsed(instruction, 0)) : SymmetricEigen(a);
  }
  if (routine == "gtsv") {
    const bool perturbs = attributes.target == kPerturbedSolve;
    const Ops results = SolveTridiagonal(x[0], x[1], x[2], x[3], perturbs);
    return perturbs ? Ops{results[3]} : results;
  }
  const std::vector<Shape>& results = instruction.shape().elements();
  const auto is_square = [](const Shape& s) { return s.dim(s.rank() - 2) == s.dims().back(); };
  const bool full = is_square(results[2]) && is_square(results[3]);
  const bool vectors = IsResultUsed(instruction, 2) || IsResultUsed(instruction, 3);
  Ops all = by_backend ? SingularValuesByBackend(x[0], full, vectors) : SingularValues(x[0], full);
  all.insert(all.begin(), x[0]);
  return all;
}

}  // namespace

bool IsLinearAlgebra(const Instruction& instruction) {
  if (instruction.opcode() == kCholesky || instruction.opcode() == kTriangularSolve) {
    return IsFloat(instruction.shape().type()) && instruction.shape().type() <= ElementType::kF64;
  }
  const std::string_view routine = Routine(instruction);
  if (routine.empty() || instruction.operands().empty()) return false;
  std::vector<Shape> shapes;
  for (const Op operand : instruction.operands()) shapes.push_back(operand->shape());
  const Shape& result = instruction.shape();
  const std::vector<Shape> results = result.is_tuple() ? result.elements() : std::vector{result};
  shapes.insert(shapes.end(), results.begin(), results.end());
  const int operands = routine == "gtsv" ? 4 : routine == "trsm" || routine == "orgqr" ? 2 : 1;
  return instruction.operand_count() == operands && HasKnownOptions(instruction, routine) &&
         Shape::Tuple(shapes).Compatible(Shape::Tuple(ExpectedShapes(instruction, routine)));
}

bool HasLapackLayouts(const Instruction& call) {
  if (hlo::Find(call.attributes().other, "operand_layout_constraints").empty()) return true;
  std::optional<std::vector<Shape>> shapes = OperandLayouts(call);
  if (!shapes) return false;
  const int rank = (Routine(call) == "gtsv" ? shapes->back() : shapes->front()).rank();
  shapes->push_back(call.shape());
  return std::ranges::all_of(Shape::Tuple(*shapes).Leaves(), [&](const Shape& leaf) {
    Dims order = leaf.minor_to_major();
    if (leaf.rank() == rank) std::swap(order[0], order[1]);
    return std::ranges::is_sorted(order, std::greater());
  });
}

std::optional<Factorization> FactorizationOf(const Instruction& instruction) {
  const std::string_view kind = hlo::Find(instruction.attributes().other, kFactorization);
  if (kind.empty()) return std::nullopt;
  return static_cast<Factorization>(kind[0] - '0');
}

Op ExpandLinearAlgebra(Op instruction, bool has_factorizations) {
  hlo::Computation& computation = *instruction->parent();
  const Shape& matrix = instruction->operand(Routine(*instruction) == "gtsv" ? 3 : 0)->shape();
  Ops operands;
  for (const Op operand : instruction->operands())
    operands.push_back(Batched(operand, matrix.rank() - 2));
  Ops results =
      matrix.element_count() == 0 ? Ops() : Compute(*instruction, operands, has_factorizations);
  const std::vector<Shape> leaves = instruction->shape().Leaves();
  results.resize(leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    results[i] = results[i] == nullptr
                     ? Filled(computation, leaves[i], 0)
                     : ConvertTo(Reshape(results[i], leaves[i].dims()), leaves[i].type());
  }
  return instruction->shape().is_tuple() ? computation.AddTuple(results) : results[0];
}

}  // namespace chorus::compile
