// Executions: checking arguments, settling donations, and the work that each replica runs.

#include "chorus/actors/tracker/admission.h"
#include "chorus/actors/tracker/loaded_program.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/program_feeds.h"

namespace chorus {
namespace {

// One replica's share of an execution, which holds its memory until the device is through.
struct ReplicaLaunch {
  absl::Status operator()(CommandQueue& queue) const {
    absl::Status status = Run(queue);
    const bool own_failure = !status.ok() && !request->cancellation().cancelled();
    if (own_failure && fleet->numbering.total > 1)
      status = WithContext(status, "replica ", replica->number());
    if (request->collectives != nullptr) {
      // Peers must learn the cause before they see that this replica has left.
      if (own_failure) request->Cancel(status);
      request->collectives->Leave(replica->number());
    }
    return status;
  }

  absl::Status Run(CommandQueue& queue) const {
    CHORUS_ASSIGN_OR_RETURN(const MemoryList parameter_memory, Materialize(parameters));
    CHORUS_ASSIGN_OR_RETURN(const MemoryList result_memory, Materialize(results));
    for (const auto& [from, to] : copies)
      CHORUS_RETURN_IF_ERROR(queue.Copy(from->memory().Slice(0, to->size()), to->memory()));
    std::optional<TrackRecorder> recorder;
    if (fleet->tracer->enabled())
      recorder.emplace(*fleet->tracer, replica->stream(Lane::kCompute).name());
    StepObserver* const observer = recorder ? &*recorder : nullptr;
    ProgramFeeds feeds(*replica, queue, job->operation, observer);
    ExecutionContext context = {
        .replica = replica->number(),
        .replica_count = fleet->numbering.total,
        .parameters = parameter_memory,
        .results = result_memory,
        .queue = &queue,
        .cancellation = &request->cancellation(),
        .feeds = &feeds,
        .communicator =
            request->collectives ? &request->collectives->communicator(replica->number()) : nullptr,
        .observer = observer};
    for (int kind = 0; kind < kMemoryKinds; ++kind) {
      if (scratch[kind] == nullptr) continue;
      CHORUS_RETURN_IF_ERROR(scratch[kind]->Materialize());
      context.scratch[kind] = scratch[kind]->memory();
    }
    return program->executable->Run(context);
  }

  std::shared_ptr<const LoadedProgram> program;
  const Fleet* fleet = nullptr;
  Replica* replica = nullptr;
  Request* request = nullptr;
  const Job* job = nullptr;
  BufferList parameters;
  BufferList results;
  std::array<BufferRef, kMemoryKinds> scratch;
  // Arguments that the program cannot use where they are, and their stand-ins among `parameters`.
  std::vector<std::pair<BufferRef, BufferRef>> copies;
};

using Arguments = absl::InlinedVector<Value*, 8>;

absl::StatusOr<Arguments> FindArguments(const Admission& admission,
                                        const ProgramSignature& signature,
                                        const std::vector<Handle>& handles) {
  if (handles.size() != signature.parameters.size()) {
    return InvalidArgument(signature.name, " takes ", signature.parameters.size(),
                           " arguments, but got ", handles.size());
  }
  Arguments arguments;
  for (size_t i = 0; i < handles.size(); ++i) {
    const absl::StatusOr<Value*> found = admission.Find(handles[i], std::nullopt);
    if (!found.ok()) return WithContext(found.status(), "argument ", i, " of ", signature.name);
    const Value& value = **found;
    if (!value.shape.Compatible(signature.parameters[i])) {
      return InvalidArgument("parameter ", i, " of ", signature.name, " is ",
                             signature.parameters[i].ToString(), ", but the argument is ",
                             value.shape.ToString());
    }
    if (value.end_replica - value.first_replica != admission.fleet().size()) {
      return InvalidArgument("argument ", i, " of ", signature.name, " is on replica ",
                             value.first_replica, " alone, but a program runs on all");
    }
    arguments.push_back(*found);
  }
  return arguments;
}

bool Misaligned(const Buffer& buffer) {
  return buffer.adopted() &&
         reinterpret_cast<uintptr_t>(buffer.memory().address) % HostBuffer::kAlignment != 0;
}

// Which parameter leaves need a copy of their own: those that the program would overwrite while
// something else can see them, and those that are not aligned.
absl::InlinedVector<bool, 64> NeedCopies(const BufferList& parameters, const Launch& launch) {
  absl::InlinedVector<bool, 64> copied;
  for (const BufferRef& buffer : parameters) {
    copied.push_back(Misaligned(*buffer));
    ++buffer->uses.mentions;
  }
  for (const int64_t leaf : launch.program->aliased_leaf) {
    if (leaf == LoadedProgram::kNotAliased) continue;
    const Buffer::Uses& uses = parameters[leaf]->uses;
    copied[leaf] |=
        launch.execute.keep_arguments || uses.handles > 1 || uses.leases > 0 || uses.mentions > 1;
  }
  for (const BufferRef& buffer : parameters) buffer->uses.mentions = 0;
  return copied;
}

absl::Status ReserveMemory(Admission& admission, const Launch& launch, const Arguments& arguments,
                           ReplicaLaunch& work) {
  const LoadedProgram& program = *launch.program;
  const int index = work.replica->index();
  const MemoryKind default_memory = work.replica->default_memory();
  for (Value* argument : arguments) {
    const std::span<BufferRef> leaves = argument->On(index);
    work.parameters.insert(work.parameters.end(), leaves.begin(), leaves.end());
  }
  const auto copied = NeedCopies(work.parameters, launch);
  for (size_t i = 0; i < copied.size(); ++i) {
    if (!copied[i]) continue;
    BufferRef& parameter = work.parameters[i];
    CHORUS_ASSIGN_OR_RETURN(
        BufferRef copy, admission.Reserve(index, parameter->allocator().kind(), parameter->size()));
    work.copies.emplace_back(parameter, copy);
    parameter = std::move(copy);
  }
  for (size_t i = 0; i < program.result_leaves.size(); ++i) {
    const Shape& leaf = program.result_leaves[i];
    if (program.aliased_leaf[i] != LoadedProgram::kNotAliased) {
      work.results.push_back(work.parameters[program.aliased_leaf[i]]);
    } else {
      CHORUS_ASSIGN_OR_RETURN(
          work.results.emplace_back(),
          admission.Reserve(index, Replica::KindOf(leaf, default_memory), leaf.device_bytes()));
    }
  }
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    const int64_t bytes = program.executable->needs().scratch_bytes[kind];
    if (bytes == 0) continue;
    // With unified memory as the default, two of the kinds must not get the same buffer.
    const MemoryKind home = kind == 0 ? default_memory : static_cast<MemoryKind>(kind);
    CHORUS_ASSIGN_OR_RETURN(work.scratch[kind], kind == 0
                                                    ? admission.ReserveScratch(index, home, bytes)
                                                    : admission.Reserve(index, home, bytes));
  }
  return absl::OkStatus();
}

// `blank` has the whole result's shape and no buffers.
Handles AddResults(Admission& admission, const Value& blank, std::span<const ReplicaLaunch> works,
                   const Execute& execute) {
  const bool split = blank.shape.is_tuple() && !execute.keep_tuple;
  Handles results;
  int64_t first_leaf = 0;
  for (const Shape& shape :
       split ? std::span(blank.shape.elements()) : std::span(&blank.shape, 1)) {
    Value value = blank;
    value.shape = shape;
    for (const ReplicaLaunch& work : works) {
      const auto leaves = work.results.begin() + first_leaf;
      value.buffers.insert(value.buffers.end(), leaves, leaves + shape.leaf_count());
    }
    first_leaf += shape.leaf_count();
    results.handles.push_back(admission.Add(std::move(value), execute.tag));
  }
  return results;
}

}  // namespace

absl::Status Admit(Admission& admission, Launch& launch) {
  const Executable& executable = *launch.program->executable;
  const ExecutionNeeds& needs = executable.needs();
  const Execute& execute = launch.execute;
  Fleet& fleet = admission.fleet();
  Request& request = admission.request();
  CHORUS_ASSIGN_OR_RETURN(const Arguments arguments,
                          FindArguments(admission, executable.signature(), execute.arguments));
  CHORUS_ASSIGN_OR_RETURN(const Value blank,
                          admission.NewValue(executable.signature().result, std::nullopt));
  absl::InlinedVector<ReplicaLaunch, 2> works;
  for (const std::unique_ptr<Replica>& replica : fleet.replicas) {
    works.push_back({.program = launch.program,
                     .fleet = &fleet,
                     .replica = replica.get(),
                     .request = &request});
    CHORUS_RETURN_IF_ERROR(ReserveMemory(admission, launch, arguments, works.back()));
  }
  if (!admission.Commit()) return absl::OkStatus();
  if (request.rehearsal) {
    Handles& donated = request.value.emplace<Handles>();
    for (const int parameter : launch.program->donated_parameters) {
      if (!execute.keep_arguments) donated.handles.push_back(execute.arguments[parameter]);
    }
    return absl::OkStatus();
  }

  Handles results = AddResults(admission, blank, works, execute);
  if (!execute.keep_arguments) {
    for (const int parameter : launch.program->donated_parameters) {
      admission.handles().Remove(execute.arguments[parameter], HandleTable::Fate::kDonated);
    }
  }
  const bool feeds = needs.infeed || needs.outfeed;
  if (feeds) request.MayWaitOnFeeds();
  if (needs.collectives && request.collectives == nullptr)
    request.collectives = fleet.collectives->Begin(request.cancellation());
  for (ReplicaLaunch& work : works) {
    Job& job = admission.AddJob(work.replica->index(), Lane::kCompute, "execution");
    job.brief = needs.brief;
    if (feeds) job.epilogue = ProgramFeeds::Announce(*work.replica, needs, launch.ends_outfeed);
    for (const auto& [original, copy] : work.copies) Admission::Reads(job, *original);
    for (const BufferRef& parameter : work.parameters) Admission::Reads(job, *parameter);
    for (const BufferRef& result : work.results) Admission::Writes(job, *result);
    work.job = &job;
    job.work = std::move(work);
  }
  admission.Answer(std::move(results), execute.reply);
  return absl::OkStatus();
}

}  // namespace chorus
