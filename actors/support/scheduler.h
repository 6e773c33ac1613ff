#pragma once

// A work-stealing scheduler for CAF whose idle threads sleep, and yet leave no actor waiting behind
// another's long handler.
//
// - An actor that is woken from outside goes to a shared queue, and a sleeping worker is roused.
// - An actor that is woken by another stays on that worker, which normally runs it next.
// - While the workers' queues are in use, one sleeping worker keeps watch. At each tick it takes an
//   actor from a queue that has not been emptied since the tick before. The watch ends after some
//   quiet ticks, so an idle system has no timer at all.
//
// The polling that CAF's `work-stealing` settings ask for comes before a worker sleeps.
// `relaxed-sleep-duration` is the length of a tick, and is 2 ms unless it is set.

#include <absl/status/status.h>

#include <caf/actor_system.hpp>

namespace chorus {

/// The module, which `system` is to own. If a thread cannot be started, `failure` is set, and the
/// system is then fit only to be destroyed. With no `failure` it throws, as CAF's schedulers do.
caf::actor_system::module* MakeScheduler(caf::actor_system& system, absl::Status* failure);

/// For an actor that was woken by a thread which will soon have more for it. This thread may have
/// taken that one's core, so it gives the core back once before it sleeps. The news then gathers,
/// where each piece would otherwise cost a wake-up.
void YieldBeforeSleeping();

}  // namespace chorus
