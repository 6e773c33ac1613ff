#include "demo/generate/generation.h"

#include <absl/time/clock.h>

#include <caf/actor_system.hpp>
#include <caf/scoped_actor.hpp>

#include "chorus/runtime/core/status.h"
#include "demo/generate/answerer.h"

namespace demo {

absl::StatusOr<std::vector<Tokens>> EncodePrompts(const ModelFiles& files,
                                                  const std::vector<std::string>& prompts,
                                                  const GenerationSettings& settings) {
  std::vector<Tokens> encoded;
  for (const std::string& prompt : prompts) {
    const std::string name = chorus::Cat("prompt ", encoded.size() + 1);
    absl::StatusOr<Tokens> tokens = files.EncodePrompt(prompt, settings.raw);
    CHORUS_RETURN_IF_ERROR(chorus::WithContext(tokens.status(), name));
    if (tokens->empty()) return chorus::InvalidArgument(name, " is empty");
    if (std::ssize(*tokens) + settings.tokens > files.max_context) {
      return chorus::InvalidArgument(name, " is too long: its ", tokens->size(),
                                     " tokens and --tokens ", settings.tokens,
                                     " are more than the model's context of ", files.max_context);
    }
    encoded.push_back(*std::move(tokens));
  }
  return encoded;
}

absl::StatusOr<std::vector<Generated>> Generate(
    chorus::cli::Session& session, const ModelFiles& files, const std::vector<Tokens>& prompts,
    const GenerationSettings& settings,
    const std::function<void(const std::vector<Generated>&)>& watch) {
  const chorus::Runtime& runtime = session.runtime();
  const int64_t context =
      std::ssize(std::ranges::max(prompts, {}, &Tokens::size)) + settings.tokens;
  const auto per_replica = static_cast<int>((prompts.size() - 1) / session.replicas() + 1);
  CHORUS_ASSIGN_OR_RETURN(const Model model, Model::Load(session.client(), files, context,
                                                         per_replica, session.control()));
  const Server server = {runtime.endpoints().service, SpawnBatcher(runtime, model), model};

  const caf::scoped_actor self(runtime.system());
  const absl::Time start = absl::Now();
  std::map<caf::actor_addr, size_t> running;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const Question question = {prompts[i], settings.tokens,
                               settings.ignore_eos ? std::set<int32_t>() : files.end_tokens,
                               Sampler(settings.temperature, settings.seed + i)};
    running[self->spawn<caf::monitored>(Answerer, server, question, caf::actor(self)).address()] =
        i;
  }

  std::vector<Generated> answers(prompts.size());
  absl::Status status;
  while (status.ok() && !running.empty()) {
    const absl::Duration left = std::min(session.control().timeout, absl::Hours(1));
    self->receive(
        [&](int32_t token) {
          Generated& answer = answers[running.at(self->current_sender()->address())];
          answer.last_token_seconds = absl::ToDoubleSeconds(absl::Now() - start);
          if (answer.tokens.empty()) answer.first_token_seconds = answer.last_token_seconds;
          answer.tokens.push_back(token);
        },
        [&](const caf::down_msg& down) {
          answers[running.extract(down.source).mapped()].ended = true;
          if (down.reason) status = chorus::ToStatus(down.reason);
        },
        caf::after(absl::ToChronoMicroseconds(std::max(left, absl::ZeroDuration()))) >> [] {});
    if (session.control().timeout <= absl::ZeroDuration())
      status.Update(chorus::DeadlineExceeded("the timeout has passed"));
    watch(answers);
  }
  for (const auto& [client, index] : running)
    self->send_exit(client, caf::exit_reason::user_shutdown);
  self->send_exit(server.batcher, caf::exit_reason::user_shutdown);
  CHORUS_RETURN_IF_ERROR(status);
  return answers;
}

}  // namespace demo
