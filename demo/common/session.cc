#include "demo/common/session.h"

#include <absl/time/clock.h>
#include <malloc.h>
#include <sys/resource.h>

#include <cstdio>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cli {

absl::Status Session::Run(const RuntimeFlags& flags, int replicas,
                          std::shared_ptr<Compiler> compiler,
                          const std::function<absl::Status(Session&)>& body) {
  const absl::Time deadline = flags.timeout_seconds > 0
                                  ? absl::Now() + absl::Seconds(flags.timeout_seconds)
                                  : absl::InfiniteFuture();
  // It outlives the runtime, whose end may wait for a step that cannot be cancelled.
  CHORUS_ASSIGN_OR_RETURN(const std::unique_ptr<Interrupts> interrupts, Interrupts::Watch());
  auto runtime = Runtime::Start(
      {.platform = flags.platform,
       .replicas = replicas,
       .compiler = std::move(compiler),
       .memory = flags.memory == "unified" ? MemoryKind::kUnified : MemoryKind::kDevice,
       .workers = flags.workers,
       .tls = flags.tls,
       .cluster = MakeCluster(),
       .trusted_network = flags.trusted_network,
       .silence_limit = flags.silence_limit});
  if (!runtime.ok()) return runtime.status();

  Session session(*std::move(runtime), deadline, *interrupts);
  absl::Status status;
  if (!flags.trace.empty()) status = session.client().Call(StartTrace()).status();
  if (status.ok()) status = body(session);
  if (!flags.trace.empty()) {
    const absl::StatusOr<Trace> trace = session.client().Call(StopTrace());
    status.Update(trace.ok() ? WriteFile(flags.trace, {trace->ToJson()}) : trace.status());
  }
  return !status.ok() && interrupts->interrupted() ? absl::CancelledError("interrupted") : status;
}

Session::Session(std::unique_ptr<Runtime> runtime, absl::Time deadline, Interrupts& interrupts)
    : runtime_(std::move(runtime)),
      client_(*runtime_),
      deadline_(deadline),
      interrupts_(interrupts) {
  interrupts_.OnFirst([this] { client_.Send(Shutdown()); });
}

Session::~Session() { interrupts_.OnFirst(nullptr); }

Control Session::control() const {
  return {.timeout = deadline_ == absl::InfiniteFuture() ? absl::InfiniteDuration()
                                                         : deadline_ - absl::Now()};
}

absl::Status WithinLimits(const std::function<absl::Status()>& action) {
#ifdef M_ARENA_MAX
  // By default each thread reserves 64 MiB for a heap of its own.
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
      mallopt(M_ARENA_MAX, 1);
  }
#endif
  try {
    return action();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  }
}

int Report(const char* command, const absl::Status& status) {
  if (!status.ok()) {
    std::fprintf(stderr, "%s: %s\n", command, std::string(status.message()).c_str());
  } else if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::fprintf(stderr, "%s: cannot write to standard output\n", command);
  } else {
    return 0;
  }
  return 1;
}

}  // namespace chorus::cli
