#pragma once

// Elementary functions of f32 and f64 values, accurate to a few units in the last place, with the
// C library's results for zeros, infinities and NaNs. Most are generated inline, so they vectorise.

#include <string_view>

#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

Value Exp(Value x);
Value Expm1(Value x);
Value Log(Value x);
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

/// Calls the C library's function on each lane. `name` is that of the f64 version.
Value CallLibrary(std::string_view name, Values arguments);

}  // namespace chorus::compile
