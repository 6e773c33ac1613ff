#include "demo/generate/model_files.h"

#include <filesystem>

#include "demo/generate/json_file.h"

namespace demo {
namespace {

using Json = nlohmann::json;

constexpr const char* kSettings = "exported_for.json";

// What export.py wrote for SmolLM2-135M, by the file's name.
std::map<std::string, std::string> BuiltInFiles() {
  return {
#include "programs.inc"
  };
}

bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

absl::Status ReadConfig(const Json& config, const Json& exported_for, ModelFiles& files) {
  for (const auto& [key, value] : exported_for.items()) {
    if (config.value(key, Json()) == value) continue;
    return chorus::InvalidArgument("its ", key, " is ", config.value(key, Json()).dump(),
                                   ", but the programs are for ", value.dump(),
                                   "; write this model's with demo/generate/export.py");
  }
  if (files.tokenizer.size() > config.at("vocab_size").get<int64_t>())
    return chorus::InvalidArgument("its vocab_size is below the tokenizer's ",
                                   files.tokenizer.size());
  files.max_context = config.at("max_position_embeddings");
  // This is one id or a list of them.
  for (const Json& token : config.at("eos_token_id")) files.end_tokens.insert(token.get<int32_t>());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ModelFiles> ModelFiles::Open(const std::string& folder) {
  if (!Exists(folder)) return chorus::NotFound("there is no model at ", folder);
  ModelFiles files;
  CHORUS_ASSIGN_OR_RETURN(files.weights, chorus::Safetensors::Open(folder));
  CHORUS_ASSIGN_OR_RETURN(files.tokenizer, Tokenizer::Read(folder + "/tokenizer.json"));

  const bool has_own = Exists(chorus::Cat(folder, "/", kSettings));
  std::string settings;
  for (auto& [name, text] : BuiltInFiles()) {
    if (has_own) {
      CHORUS_ASSIGN_OR_RETURN(text, chorus::ReadFile(chorus::Cat(folder, "/", name)));
    }
    (name == kSettings ? settings : files.programs[name.substr(0, name.find('.'))]) =
        std::move(text);
  }
  const Json exported_for = Json::parse(settings, nullptr, /*allow_exceptions=*/false);
  if (!exported_for.is_object())
    return chorus::InvalidArgument(folder, "/", kSettings, " is damaged");
  CHORUS_RETURN_IF_ERROR(UseJsonFile(folder + "/config.json", [&](const Json& config) {
    return ReadConfig(config, exported_for, files);
  }));
  return files;
}

absl::StatusOr<Tokens> ModelFiles::EncodePrompt(const std::string& prompt, bool raw) const {
  const std::optional<int32_t> start = tokenizer.FindSpecial("<|im_start|>");
  const std::optional<int32_t> end = tokenizer.FindSpecial("<|im_end|>");
  if (raw || !start || !end) return tokenizer.Encode(prompt, /*specials=*/true);
  // SmolLM2 was tuned with this system message, and its chat template adds it.
  const std::pair<int32_t, std::string> parts[] = {
      {*start, "system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"},
      {*end, "\n"},
      {*start, "user\n" + prompt},
      {*end, "\n"},
      {*start, "assistant\n"}};
  Tokens tokens;
  for (const auto& [marker, text] : parts) {
    CHORUS_ASSIGN_OR_RETURN(const Tokens encoded, tokenizer.Encode(text, /*specials=*/false));
    tokens.push_back(marker);
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
  }
  return tokens;
}

}  // namespace demo
