#pragma once

// Requests to the service that load and run programs.

#include <optional>
#include <string>
#include <vector>

#include "chorus/messages/common.h"
#include "chorus/runtime/device/kernel.h"
#include "chorus/runtime/device/program_signature.h"

namespace chorus {

struct Program {
  ProgramId id;
  ProgramSignature signature;
  /// What each execution needs on each replica, besides its arguments and results.
  int64_t temp_bytes = 0;
};

/// Compiles HLO text for every replica, off the scheduler, and answers when it is ready to run.
/// InvalidArgument for bad text or another replica count; Unimplemented with all that cannot run;
/// FailedPrecondition if the runtime was started without a compiler.
struct LoadProgram {
  using Reply = Program;
  std::string text;
  bool use_cache = true;
  Control control;
};

/// Local. Adds a kernel that later LoadKernel requests and custom calls can name. AlreadyExists.
struct RegisterKernel {
  using Reply = Done;
  std::string name;
  Kernel kernel;
};

/// Answers at once with a program that is one call of a registered kernel.
/// NotFound for an unknown name; InvalidArgument for a bad shape or alias.
struct LoadKernel {
  using Reply = Program;
  std::string name;
  std::vector<Shape> parameters;
  Shape result;
  /// Outputs that the kernel updates in place.
  std::vector<Alias> aliases;
  /// Passed to each call.
  std::string config;
  /// Promises that a call takes microseconds and never blocks, so that it may run on the device
  /// actor's own thread.
  bool brief = false;
};

/// Forgets a program at once. Executions that were already requested still run.
struct Unload {
  using Reply = Done;
  ProgramId program;
};

/// Runs a program on every replica, after all executions that reached the service before it.
/// Answers with a handle for each element of a tuple result, or with one for any other.
///
/// An argument that a result aliases is donated: its handle is dead once the request is accepted,
/// and its memory is reused unless something else shares it. A refused request changes nothing.
/// InvalidArgument for a wrong number or shape of arguments; ResourceExhausted.
struct Execute {
  using Reply = Handles;
  ProgramId program;
  std::vector<Handle> arguments;
  /// Answers with one handle for the whole of a tuple.
  bool keep_tuple = false;
  /// Copies arguments in place of donating them.
  bool keep_arguments = false;
  /// For the results.
  std::string tag;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
};

/// Runs a program once for each infeed item, as one execution, until the infeed closes.
///
/// The results that do not go to the outfeed are carried into the next step: the first into the
/// first parameter that is not fed, and so on. Any parameters after those keep their values.
/// Carried arguments are donated, and the answer has a handle for the last value of each. The
/// outfeed's stream ends with the run. Otherwise as Execute.
struct RunOverFeeds {
  using Reply = Handles;
  ProgramId program;
  /// For the parameters that are not fed.
  std::vector<Handle> arguments;
  /// An item is the value of the one parameter named here, or a tuple of several in this order.
  std::vector<int> infeed_parameters;
  /// Likewise, among the elements of a tuple result. Any other result is number 0.
  std::vector<int> outfeed_results;
  std::optional<int64_t> max_steps;
  bool keep_arguments = false;
  std::string tag;
  ReplyWhen reply = ReplyWhen::kAccepted;
  Control control;
};

}  // namespace chorus
