#pragma once

// Elementary functions of f32 and f64 values, accurate to a few units in the last place, with the
// C library's results for zeros, infinities and NaNs. Most are generated inline, so they vectorise.

#include <string_view>
#include <vector>

#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

Value Exp(Value x);
/// Exp2 is exact on integers, and Log2 on powers of two.
Value Exp2(Value x);
Value Expm1(Value x);
Value Log(Value x);
Value Log2(Value x);
Value Log1p(Value x);
Value Pow(Value x, Value y);
Value Remainder(Value x, Value y);
Value Logistic(Value x);
Value Erf(Value x);

Value Sin(Value x);
Value Cos(Value x);
Value Tan(Value x);
Value Asin(Value x);
Value Acos(Value x);
Value Atan2(Value y, Value x);

Value Sinh(Value x);
Value Cosh(Value x);
Value Tanh(Value x);
Value Asinh(Value x);
Value Acosh(Value x);
Value Atanh(Value x);

// In gamma.cc. Both work in f64, where the error near a zero other than those of Lgamma at 1 and 2
// is a few units in the last place of 1.

Value Lgamma(Value x);
Value Digamma(Value x);

/// c[0] + c[1] x + c[2] x^2 + ...
Value Polynomial(Value x, const std::vector<double>& c);
/// Calls the C library's function on each lane. `name` is that of the f64 version.
Value CallLibrary(std::string_view name, Values arguments);

}  // namespace chorus::compile
