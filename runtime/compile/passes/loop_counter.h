#pragma once

// Loops whose number of iterations is known, and the indices that follow their counters.

#include <optional>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Element `element` of a loop's state is `first + step * i` in iteration i, of `trips`.
struct LoopCounter {
  int64_t element = 0;
  int64_t first = 0, step = 1, trips = 0;

  int64_t At(int64_t iteration) const { return first + iteration * step; }
  int64_t last() const { return At(trips - 1); }
};

/// Matches `for (i = first; i < limit; i += step)`.
std::optional<LoopCounter> CounterOf(const hlo::Instruction& loop);

/// `base + slope * counter`.
struct CounterFunction {
  int64_t base = 0, slope = 0;

  int64_t At(int64_t counter) const { return base + slope * counter; }
};

/// A scalar integer of the loop's body, if it is such a function and stays within [0, limit].
std::optional<CounterFunction> AsCounterFunction(const hlo::Instruction& scalar,
                                                 const LoopCounter& counter, int64_t limit);

/// Notes the number of iterations on a counted loop, since fusion hides it.
void RecordTripCount(hlo::Instruction& loop);
std::optional<int64_t> RecordedTripCount(const hlo::Instruction& loop);

}  // namespace chorus::compile
