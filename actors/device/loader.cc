#include "chorus/actors/device/loader.h"

#include <algorithm>
#include <caf/actor_system.hpp>
#include <map>

#include "chorus/actors/device/device_actor.h"
#include "chorus/actors/support/runtime_actor.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/kernel_executable.h"

namespace chorus {
namespace {

using Outcome = absl::StatusOr<std::shared_ptr<const Executable>>;

struct Compiled : InternalMessage {
  ProgramId program;
  Outcome outcome;
};

Outcome Compile(const Compiler& compiler, const std::string& text, const CompileTarget& target) {
  try {
    return compiler.Compile(text, target);
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of host memory while compiling");
  } catch (const std::exception& error) {
    return Internal("the compiler threw an exception: ", error.what());
  }
}

// Unloading code can block, and the last reference may go on any thread.
std::shared_ptr<const Executable> DestroyedOn(const std::shared_ptr<TaskThread>& thread,
                                              std::shared_ptr<const Executable> executable) {
  const Executable* const pointer = executable.get();
  return {
      pointer, [thread, executable = std::move(executable)](const Executable*) mutable {
        thread->Submit([last = std::move(executable)]() mutable { last.reset(); }).IgnoreError();
      }};
}

class Loader final : public RuntimeActor {
 public:
  Loader(caf::actor_config& actor, LoaderConfig config)
      : RuntimeActor(actor),
        config_(std::move(config)),
        kernels_(std::make_shared<KernelRegistry>(std::move(config_.kernels))),
        unloader_(config_.threads->Make("unloader")) {}

  const char* name() const override { return "chorus.loader"; }

  caf::behavior make_behavior() override {
    set_exit_handler([this](caf::exit_msg& /*message*/) {
      dismissed_ = true;
      waiting_.clear();
      for (const auto& [program, compilation] : running_) compilation.thread->Interrupt();
      StartWaiting();
    });
    return Handlers(this, detail::TypeList<Load, DropProgram, Compiled, AddKernel, Attach>());
  }

  void on_exit() override {
    running_.clear();
    idle_threads_.clear();
    unloader_.reset();
    kernels_.reset();
    config_ = {};
    service_ = nullptr;
  }

  void On(Attach& attach) { service_ = std::move(attach.service); }

  void On(Load& load) {
    if (auto* kernel = std::get_if<LoadKernel>(&load.source))
      return Finish(load.program, Build(*kernel));
    if (config_.compiler == nullptr) {
      return Finish(
          load.program,
          FailedPrecondition(
              "the runtime has no compiler; set RuntimeOptions::compiler to MakeHloCompiler()"));
    }
    waiting_.emplace(load.program.id, std::get<LoadProgram>(std::move(load.source)));
    StartWaiting();
  }

  void On(DropProgram& drop) {
    if (waiting_.erase(drop.program.id) > 0) return;
    if (const auto found = running_.find(drop.program.id); found != running_.end())
      found->second.cancellation->Cancel(CancelledOnRequest());
    for (const caf::actor& device : config_.devices) Post(device, Install{{}, drop.program});
  }

  void On(Compiled& compiled) {
    Compilation compilation = std::move(running_.extract(compiled.program.id).mapped());
    idle_threads_.push_back(std::move(compilation.thread));
    if (!compilation.cancellation->cancelled()) Finish(compiled.program, compiled.outcome);
    StartWaiting();
  }

  void On(AddKernel& add) {
    auto& [name, kernel] = add.kernel;
    if (!kernel) return add.reply->Fail(InvalidArgument("kernel '", name, "' is empty"));
    if (kernels_->contains(name))
      return add.reply->Fail(AlreadyExists("a kernel named '", name, "' is already registered"));
    auto kernels = std::make_shared<KernelRegistry>(*kernels_);
    kernels->emplace(std::move(name), std::move(kernel));
    kernels_ = std::move(kernels);
    add.reply->Send(Done());
  }

 private:
  // A few run at once, so that neither a long compilation nor one that is being stopped holds up
  // the next.
  static constexpr size_t kMostThreads = 4;

  struct Compilation {
    std::shared_ptr<TaskThread> thread;
    std::shared_ptr<Cancellation> cancellation = std::make_shared<Cancellation>();
  };

  Outcome Build(LoadKernel& load) const {
    const auto kernel = kernels_->find(load.name);
    if (kernel == kernels_->end())
      return NotFound("no kernel named '", load.name, "' is registered");
    return MakeKernelExecutable(kernel->second,
                                {.name = load.name,
                                 .parameters = std::move(load.parameters),
                                 .result = load.result,
                                 .aliases = std::move(load.aliases)},
                                std::move(load.config), load.brief);
  }

  void StartWaiting() {
    while (!waiting_.empty() && running_.size() < kMostThreads) {
      auto next = waiting_.extract(waiting_.begin());
      if (!running_.contains(next.key())) Start({next.key()}, std::move(next.mapped()));
    }
    if (dismissed_ && running_.empty()) quit();
  }

  void Start(ProgramId program, LoadProgram load) {
    if (idle_threads_.empty()) idle_threads_.push_back(config_.threads->Make("compiler"));
    Compilation compilation = {idle_threads_.back()};
    const absl::Status started = compilation.thread->Submit(
        [self = address(), program, load = std::move(load), compiler = config_.compiler,
         executors = config_.executors, kernels = kernels_, unloader = unloader_,
         &thread = *compilation.thread, cancellation = compilation.cancellation,
         tracer = config_.tracer,
         track = Cat("load ", program.id, " for replica ", config_.replica)] {
          TrackRecorder recorder(*tracer, track);
          const CompileTarget target = {
              executors,      load.replica_count, kernels.get(),
              load.use_cache, cancellation.get(), tracer->enabled() ? &recorder : nullptr};
          Outcome outcome = CancelledByShutdown();
          thread
              .RunInterruptibly(
                  *cancellation,
                  [&] { return (outcome = Compile(*compiler, load.text, target)).status(); })
              .IgnoreError();
          if (outcome.ok()) outcome = DestroyedOn(unloader, *std::move(outcome));
          Post(self, Compiled{{}, program, std::move(outcome)});
        });
    if (!started.ok()) return Finish(program, started);
    idle_threads_.pop_back();
    running_.emplace(program.id, std::move(compilation));
  }

  void Finish(ProgramId program, const Outcome& outcome) {
    if (!outcome.ok()) return Post(service_, Loaded{{}, program, outcome.status()});
    for (const caf::actor& device : config_.devices) Post(device, Install{{}, program, *outcome});
    Post(service_, Loaded{{}, program, {}, (*outcome)->signature(), (*outcome)->needs()});
  }

  LoaderConfig config_;
  // Replaced on change, since a compilation may be reading it.
  std::shared_ptr<const KernelRegistry> kernels_;
  std::shared_ptr<TaskThread> unloader_;
  caf::actor service_;
  std::map<uint64_t, LoadProgram> waiting_;
  std::map<uint64_t, Compilation> running_;
  std::vector<std::shared_ptr<TaskThread>> idle_threads_;
  bool dismissed_ = false;
};

}  // namespace

caf::actor SpawnLoader(caf::actor_system& system, LoaderConfig config) {
  return system.spawn<Loader>(std::move(config));
}

}  // namespace chorus
