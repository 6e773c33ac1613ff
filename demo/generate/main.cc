// The demo's flags and its report. The serving is in answerer.cc and batcher.cc.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/core/status.h"
#include "demo/common/flags.h"
#include "demo/generate/generation.h"

namespace demo {
namespace {

struct Flags {
  std::string model;
  std::vector<std::string> prompts;
  GenerationSettings settings;
  bool json = false;
  bool tokenize = false;
  chorus::cli::RuntimeFlags runtime = {.replicas = 1};
};

// Streams the first answer that is unfinished. Later ones catch up when their turn comes.
class Printer {
 public:
  explicit Printer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void Show(const std::vector<Generated>& answers) {
    for (; current_ < answers.size(); ++current_, shown_ = 0) {
      const Generated& answer = answers[current_];
      if (shown_ == 0 && !answer.tokens.empty() && answers.size() > 1)
        std::cout << "[" << current_ + 1 << "] ";
      while (shown_ < answer.tokens.size()) std::cout << tokenizer_.Decode(answer.tokens[shown_++]);
      if (!answer.ended) break;
      std::cout << "\n";
    }
    std::cout.flush();
  }

 private:
  const Tokenizer& tokenizer_;
  size_t current_ = 0;
  size_t shown_ = 0;
};

void Summarize(const Flags& flags, const Tokenizer& tokenizer,
               const std::vector<Generated>& answers) {
  nlohmann::ordered_json report;
  double tokens = 0;
  double seconds = 0;
  double first_token = 0;
  for (const Generated& answer : answers) {
    std::string text;
    for (const int32_t token : answer.tokens) text += tokenizer.Decode(token);
    report["texts"].push_back(text);
    report["tokens"].push_back(answer.tokens);
    tokens += static_cast<double>(answer.tokens.size());
    seconds = std::max(seconds, answer.last_token_seconds);
    first_token += answer.first_token_seconds / static_cast<double>(answers.size());
  }
  report["tokens_per_second"] = tokens / seconds;
  report["first_token_seconds"] = first_token;
  if (flags.json) {
    absl::PrintF("%s\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    absl::FPrintF(stderr, "%.0f tokens at %.0f a second; the first after %.2f s\n", tokens,
                  tokens / seconds, first_token);
  }
}

absl::Status Tokenize(const Flags& flags) {
  CHORUS_ASSIGN_OR_RETURN(const Tokenizer tokenizer,
                          Tokenizer::Read(flags.model + "/tokenizer.json"));
  for (const std::string& prompt : flags.prompts) {
    CHORUS_ASSIGN_OR_RETURN(const Tokens tokens, tokenizer.Encode(prompt, /*specials=*/true));
    absl::PrintF("[%s]\n", absl::StrJoin(tokens, ", "));
  }
  return absl::OkStatus();
}

absl::Status Run(const Flags& flags) {
  if (flags.tokenize) return Tokenize(flags);
  CHORUS_ASSIGN_OR_RETURN(const ModelFiles files, ModelFiles::Open(flags.model));
  CHORUS_ASSIGN_OR_RETURN(const std::vector<Tokens> prompts,
                          EncodePrompts(files, flags.prompts, flags.settings));
  Printer printer(files.tokenizer);
  const auto watch = [&](const std::vector<Generated>& answers) {
    if (!flags.json) printer.Show(answers);
  };
  return chorus::cli::Session::Run(flags.runtime, flags.runtime.replicas,
                                   chorus::MakeHloCompiler({.allow_tf32 = flags.runtime.tf32}),
                                   [&](chorus::cli::Session& session) {
                                     CHORUS_ASSIGN_OR_RETURN(
                                         const std::vector<Generated> answers,
                                         Generate(session, files, prompts, flags.settings, watch));
                                     Summarize(flags, files.tokenizer, answers);
                                     return absl::OkStatus();
                                   });
}

// As an option of CLI11's, a prompt in brackets would be taken for a list.
std::vector<std::string> PromptsAmong(std::vector<std::string> arguments) {
  const auto mark = std::ranges::find(arguments, "--");
  for (auto argument = arguments.begin(); argument != mark; ++argument) {
    if (argument->starts_with('-')) throw CLI::ExtrasError({*argument});
  }
  if (mark != arguments.end()) arguments.erase(mark);
  if (arguments.empty()) throw CLI::RequiredError("A prompt");
  return arguments;
}

int Main(int argc, char** argv) {
  CLI::App app("Answers prompts with a language model, each through a client actor of its own.",
               "chorus-generate");
  Flags flags;
  app.footer("Every other argument is a prompt. Put -- before any that starts with a dash.");
  app.allow_extras()->callback([&] { flags.prompts = PromptsAmong(app.remaining()); });
  app.add_option("--model", flags.model,
                 "With SmolLM2-135M's config.json, tokenizer.json and model.safetensors")
      ->required()
      ->type_name("FOLDER");
  app.add_option("--tokens", flags.settings.tokens, "The most tokens in each answer")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  app.add_option("--temperature", flags.settings.temperature, "0 takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0))
      ->capture_default_str();
  app.add_option("--seed", flags.settings.seed, "For sampling")->capture_default_str();
  app.add_flag("--raw", flags.settings.raw,
               "Continue each prompt, in place of answering it as a chat");
  app.add_flag("--ignore-eos", flags.settings.ignore_eos, "Go on after the model ends its answer");
  app.add_flag("--tokenize", flags.tokenize, "Only print each prompt's token ids");
  app.add_flag("--json", flags.json, "Print one JSON object");
  chorus::cli::AddRuntimeFlags(app, flags.runtime, /*max_replicas=*/64);
  if (const std::optional<int> exit_code = chorus::cli::Parse(app, argc, argv)) return *exit_code;
  return chorus::cli::Report("chorus-generate",
                             chorus::cli::WithinLimits([&] { return Run(flags); }));
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) { return demo::Main(argc, argv); }
