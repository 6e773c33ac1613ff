#include "chorus/actors/service/program_library.h"

#include <algorithm>
#include <numeric>

#include "chorus/runtime/core/status.h"

namespace chorus {

void ProgramLibrary::Start(decltype(Load::source) source, const Caller& caller, ReplyPtr reply) {
  std::vector<caf::actor_addr> loaders;
  loaders.reserve(loaders_.size());
  for (const caf::actor& loader : loaders_) {
    loaders.push_back(loader.address());
    Post(loader, Load{{}, {next_id_}, source});
  }
  std::shared_ptr<const ProgramId> id(new ProgramId{next_id_}, [loaders](const ProgramId* last) {
    for (const caf::actor_addr& loader : loaders) Post(loader, DropProgram{{}, *last});
    delete last;
  });
  loads_.emplace(next_id_++, PendingLoad{std::move(id), caller, std::move(reply)});
}

void ProgramLibrary::On(Loaded& loaded) {
  const auto found = loads_.find(loaded.program.id);
  if (found == loads_.end()) return;
  if (loaded.status.ok() && ++found->second.answers < loaders_.size()) return;
  const PendingLoad load = std::move(loads_.extract(found).mapped());
  on_end_(load.caller);
  if (!loaded.status.ok()) return load.reply->Fail(loaded.status);
  const ProgramSignature& signature = loaded.signature;
  if (signature.replica_count > replicas_) {
    return load.reply->Fail(InvalidArgument(signature.name, " is for ", signature.replica_count,
                                            " replicas, but the runtime has ", replicas_));
  }
  load.reply->Send(
      Add(loaded.program,
          BoundProgram(std::make_shared<LoadedProgram>(load.id, signature, loaded.needs)),
          load.caller.client));
}

Program ProgramLibrary::Add(ProgramId id, BoundProgram program, ClientId owner) {
  const auto& scratch = program.code()->needs.scratch_bytes;
  Program answer = {id, program.signature(), std::reduce(scratch.begin(), scratch.end())};
  programs_.emplace(id.id, Entry{std::move(program), owner});
  return answer;
}

absl::StatusOr<Program> ProgramLibrary::Bind(const chorus::Bind& bind, ClientId owner) {
  CHORUS_ASSIGN_OR_RETURN(const BoundProgram* program, Find(bind.program));
  CHORUS_ASSIGN_OR_RETURN(BoundProgram bound, program->With(bind.arguments));
  return Add({next_id_++}, std::move(bound), owner);
}

void ProgramLibrary::StopLoads(const Selector& selector, const absl::Status& cause,
                               bool owner_ended) {
  std::erase_if(loads_, [&](const auto& entry) {
    const PendingLoad& load = entry.second;
    const bool stoppable = load.caller.controlled || owner_ended || selector.kind == Selector::kAll;
    if (!stoppable || !selector.Matches(load.caller)) return false;
    on_end_(load.caller);
    load.reply->Fail(cause);
    return true;
  });
}

int64_t ProgramLibrary::LoadsOf(ClientId client) const {
  return std::ranges::count_if(
      loads_, [&](const auto& entry) { return entry.second.caller.client == client; });
}

absl::StatusOr<const BoundProgram*> ProgramLibrary::Find(ProgramId id) const {
  if (const auto found = programs_.find(id.id); found != programs_.end())
    return &found->second.program;
  if (id.id < first_id_ || id.id >= next_id_ || loads_.contains(id.id))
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

absl::Status ProgramLibrary::HandOver(const std::vector<ProgramId>& ids, ClientId from,
                                      ClientId to) {
  for (const ProgramId id : ids) CHORUS_RETURN_IF_ERROR(Find(id).status());
  for (const ProgramId id : ids) programs_.at(id.id).owner = to;
  for (auto& [id, load] : loads_) {
    if (load.caller.client == from && from != kNoClient) load.caller.client = to;
  }
  return absl::OkStatus();
}

}  // namespace chorus
