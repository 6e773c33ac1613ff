#include "chorus/actors/service/program_library.h"

#include <numeric>

#include "chorus/actors/tracker/loaded_program.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/device/kernel_executable.h"
#include "chorus/runtime/transfer/feed_loop.h"

namespace chorus {
namespace {

ProgramLibrary::Compiled CompileNow(const Fleet& fleet, const LoadProgram& load,
                                    const KernelRegistry& kernels,
                                    const Cancellation& cancellation) {
  CHORUS_RETURN_IF_ERROR(cancellation.status());
  if (fleet.stopping) return CancelledByShutdown();
  CompileTarget target = {.replica_count = fleet.numbering.total,
                          .kernels = &kernels,
                          .use_cache = load.use_cache,
                          .cancellation = &cancellation};
  for (const std::unique_ptr<Replica>& replica : fleet.replicas)
    target.executors.push_back(replica->executor());
  try {
    return fleet.options.compiler->Compile(load.text, target);
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of host memory while compiling");
  } catch (const std::exception& error) {
    return Internal("the compiler threw an exception: ", error.what());
  }
}

// Unloading code can block, and the last reference may go on any thread.
std::shared_ptr<const Executable> DestroyedOn(const std::shared_ptr<Worker>& loader,
                                              std::shared_ptr<const Executable> executable) {
  const Executable* const pointer = executable.get();
  return {pointer, [loader, executable = std::move(executable)](const Executable*) mutable {
            loader->Submit([last = std::move(executable)]() mutable { last.reset(); });
          }};
}

}  // namespace

void ProgramLibrary::Compile(LoadProgram load, RequestRef request,
                             std::function<void(Compiled)> done) {
  if (fleet_.options.compiler == nullptr) {
    return done(FailedPrecondition(
        "the runtime has no compiler; set RuntimeOptions::compiler to MakeHloCompiler()"));
  }
  fleet_.loader->Submit([&fleet = fleet_, load = std::move(load), kernels = kernels_,
                         request = std::move(request), done = std::move(done)] {
    Compiled compiled = CompileNow(fleet, load, *kernels, request->cancellation());
    if (compiled.ok()) compiled = DestroyedOn(fleet.loader, *std::move(compiled));
    done(std::move(compiled));
  });
}

ProgramLibrary::Compiled ProgramLibrary::Build(LoadKernel load) const {
  const auto kernel = kernels_->find(load.name);
  if (kernel == kernels_->end()) return NotFound("no kernel named '", load.name, "' is registered");
  return MakeKernelExecutable(kernel->second,
                              {.name = load.name,
                               .parameters = std::move(load.parameters),
                               .result = load.result,
                               .aliases = std::move(load.aliases)},
                              std::move(load.config), load.brief);
}

absl::Status ProgramLibrary::AddKernel(RegisterKernel registration) {
  if (!registration.kernel) return InvalidArgument("kernel '", registration.name, "' is empty");
  if (kernels_->contains(registration.name))
    return AlreadyExists("a kernel named '", registration.name, "' is already registered");
  auto kernels = std::make_shared<KernelRegistry>(*kernels_);
  kernels->emplace(std::move(registration.name), std::move(registration.kernel));
  kernels_ = std::move(kernels);
  return absl::OkStatus();
}

Program ProgramLibrary::Add(std::shared_ptr<const Executable> executable, ClientId owner) {
  const auto& scratch = executable->needs().scratch_bytes;
  Program program = {
      {next_id_++}, executable->signature(), std::reduce(scratch.begin(), scratch.end())};
  programs_.emplace(program.id.id,
                    Entry{std::make_shared<LoadedProgram>(std::move(executable)), owner});
  return program;
}

absl::StatusOr<const ProgramLibrary::Entry*> ProgramLibrary::Find(ProgramId id) const {
  if (const auto found = programs_.find(id.id); found != programs_.end()) return &found->second;
  if (id.id < fleet_.first_id || id.id >= next_id_)
    return NotFound("program ", id.id, " is unknown to this runtime");
  return InvalidArgument("program ", id.id, " was unloaded, or its owner has ended");
}

absl::Status ProgramLibrary::Remove(ProgramId id) {
  CHORUS_RETURN_IF_ERROR(Find(id).status());
  programs_.erase(id.id);
  return absl::OkStatus();
}

void ProgramLibrary::RemoveOwnedBy(ClientId owner) {
  std::erase_if(programs_, [&](const auto& entry) { return entry.second.owner == owner; });
}

absl::Status ProgramLibrary::SetOwner(const std::vector<ProgramId>& ids, ClientId owner) {
  for (const ProgramId id : ids) CHORUS_RETURN_IF_ERROR(Find(id).status());
  for (const ProgramId id : ids) programs_.at(id.id).owner = owner;
  return absl::OkStatus();
}

absl::StatusOr<Launch> ProgramLibrary::Prepare(Execute execute) const {
  CHORUS_ASSIGN_OR_RETURN(const Entry* entry, Find(execute.program));
  return Launch{entry->program, std::move(execute)};
}

absl::StatusOr<Launch> ProgramLibrary::Prepare(RunOverFeeds run) const {
  CHORUS_ASSIGN_OR_RETURN(const Entry* entry, Find(run.program));
  CHORUS_ASSIGN_OR_RETURN(auto loop, MakeFeedLoop(entry->program->executable, run.infeed_parameters,
                                                  run.outfeed_results, run.max_steps));
  return Launch{.program = std::make_shared<LoadedProgram>(std::move(loop)),
                .execute = {.arguments = std::move(run.arguments),
                            .keep_arguments = run.keep_arguments,
                            .tag = std::move(run.tag),
                            .reply = run.reply},
                .ends_outfeed = true};
}

}  // namespace chorus
