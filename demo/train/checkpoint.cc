#include "demo/train/checkpoint.h"

#include <filesystem>

#include "chorus/runtime/core/file_draft.h"
#include "chorus/runtime/core/status.h"
#include "demo/train/model.h"

namespace demo {

Checkpoint::Checkpoint(chorus::cli::Session& session, const chorus::Program& step,
                       const Settings& settings)
    : session_(session),
      step_(step),
      path_(settings.checkpoint),
      flags_(
          {{"seed", chorus::Cat(settings.seed)}, {"replicas", chorus::Cat(session.replicas())}}) {}

absl::Status Checkpoint::CheckWritable() const {
  return chorus::FileDraft::Write(path_, {}).status();
}

bool Checkpoint::exists() const {
  std::error_code error;
  return std::filesystem::exists(path_, error);
}

absl::StatusOr<std::vector<chorus::Handle>> Checkpoint::Load(int64_t steps,
                                                             std::vector<float>& losses) const {
  CHORUS_ASSIGN_OR_RETURN(const chorus::Safetensors file, chorus::Safetensors::Open(path_));
  for (const auto& [flag, value] : flags_) {
    const auto saved = file.metadata().find(flag);
    if (saved == file.metadata().end())
      return chorus::InvalidArgument(path_, " is not a checkpoint of this demo's");
    if (saved->second != value)
      return chorus::InvalidArgument(path_, " was trained with --", flag, " ", saved->second,
                                     ", not ", value);
  }
  CHORUS_ASSIGN_OR_RETURN(const chorus::Literal saved, file.Get("losses"));
  CHORUS_ASSIGN_OR_RETURN(const std::span<const float> history, saved.TryData<float>());
  if (std::ssize(history) > steps)
    return chorus::InvalidArgument(path_, " is already at step ", history.size(),
                                   ", which is past ", steps);
  losses.assign(history.begin(), history.end());

  CHORUS_ASSIGN_OR_RETURN(
      const std::vector<chorus::NamedHandle> loaded,
      session_.client().LoadWeights(
          step_, file, {.matching = {.allow_extra = true}, .control = session_.control()}));
  std::vector<chorus::Handle> state;
  for (const std::string& name :
       std::span(step_.signature.parameter_names).first(2 * kParameters)) {
    const auto found = std::ranges::find(loaded, name, &chorus::NamedHandle::name);
    if (found == loaded.end()) return chorus::InvalidArgument(path_, " has no array '", name, "'");
    state.push_back(found->handle);
  }
  return state;
}

absl::Status Checkpoint::Save(const std::vector<chorus::Handle>& state,
                              const std::vector<float>& losses) const {
  chorus::Client& client = session_.client();
  CHORUS_ASSIGN_OR_RETURN(const chorus::Handle uploaded,
                          client.Call(chorus::Upload{
                              .values = {chorus::Literal::Vector<float>(losses)}, .replica = 0}));
  const chorus::Owned<chorus::Handle> history = client.Own(uploaded);
  std::vector<chorus::NamedHandle> values = {{"losses", history}};
  for (size_t i = 0; i < state.size(); ++i)
    values.push_back({step_.signature.parameter_names[i], state[i]});
  return client.Save(path_, values, flags_);
}

}  // namespace demo
