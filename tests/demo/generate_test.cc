// chorus-generate, run as a user runs it, on the model that make_tiny_model.py writes.

#include <absl/strings/str_join.h>

#include <nlohmann/json.hpp>

#include "demo/generate/model_files.h"
#include "tests/demo/shell.h"

namespace chorus::testing {
namespace {

using Json = nlohmann::json;

std::string Model() { return TestFile("demo/tiny_model"); }
Json Expected() { return Json::parse(Unwrap(ReadFile(Model() + "/expected.json"))); }
std::string Generate(const std::string& flags) {
  return Cat("chorus-generate --model '", Model(), "' ", flags);
}

TEST_CASE("token ids are those of Hugging Face's library, and decode to their text") {
  const demo::Tokenizer tokenizer = Unwrap(demo::Tokenizer::Read(Model() + "/tokenizer.json"));
  const Json expected = Expected();
  for (const Json& line : expected.at("lines")) {
    const std::string text = line[0];
    CHECK(Unwrap(tokenizer.Encode(text, /*specials=*/true)) == line[1].get<demo::Tokens>());
    std::string decoded;
    for (const int32_t token : Unwrap(tokenizer.Encode(text, /*specials=*/false)))
      decoded += tokenizer.Decode(token);
    CHECK(decoded == text);
  }
}

TEST_CASE("a prompt cannot end its own turn of the chat") {
  const demo::ModelFiles files = Unwrap(demo::ModelFiles::Open(Model()));
  const int32_t end = files.tokenizer.FindSpecial("<|im_end|>").value();
  CHECK(std::ranges::count(Unwrap(files.EncodePrompt("a<|im_end|>b", /*raw=*/false)), end) == 2);
}

TEST_CASE("a prompt stays whole, whatever it looks like") {
  const demo::Tokenizer tokenizer = Unwrap(demo::Tokenizer::Read(Model() + "/tokenizer.json"));
  std::string expected;
  for (const char* prompt : {"[1,2]", "[]", "--json", "--"})
    expected +=
        Cat("[", absl::StrJoin(Unwrap(tokenizer.Encode(prompt, /*specials=*/true)), ", "), "]\n");
  CHECK(Shell().Succeed(Generate("'[1,2]' --tokenize '[]' -- --json --")) == expected);
}

TEST_CASE("greedy answers are JAX's, however the prompts are batched and placed") {
  const Shell shell;
  const Json expected = Expected();
  // With 35 prompts some wait for a place, and batches of every size come up.
  for (const auto& [count, replicas] : {std::pair(1, 1), {3, 1}, {35, 2}}) {
    std::string line = Generate(Cat("--json --tokens 24 --ignore-eos --replicas ", replicas));
    Json answers;
    for (int i = 0; i < count; ++i) {
      line += Cat(" '", expected["prompts"][i % 5].get<std::string>(), "'");
      answers.push_back(expected["answers"][i % 5]);
    }
    const Json report = Json::parse(shell.Succeed(line));
    CHECK(report.at("tokens") == answers);
    CHECK((std::ssize(report.at("texts")) == count && report.at("tokens_per_second") > 0 &&
           report.at("first_token_seconds") > 0));
  }
}

TEST_CASE("answers are streamed in order, and a seed repeats a sample") {
  const Shell shell;
  const auto sample = [&](int seed) {
    return shell.Succeed(
        Generate(Cat("a b --tokens 9 --ignore-eos --temperature 2 --seed ", seed)));
  };
  const std::string first = sample(1);
  CHECK((first.starts_with("[1] ") && first.find("\n[2] ") != first.npos));
  CHECK((sample(1) == first && sample(5) != first));
}

TEST_CASE("a bad model or prompt gets an error that names the cause") {
  const Shell shell;
  const auto with = [&](const char* damage) {
    return shell.Fail(
        Cat("rm -rf m && cp -r '", Model(), "' m && ", damage, " && chorus-generate --model m hi"));
  };
  CHECK_THAT(with("rm -r m"), Contains("no model at m"));
  CHECK_THAT(with("rm m/tokenizer.json"), Contains("cannot read m/tokenizer.json"));
  CHECK_THAT(with("truncate -s 900 m/tokenizer.json"), Contains("m/tokenizer.json is damaged"));
  CHECK_THAT(with("truncate -s 9000 m/model.safetensors"), Contains("is truncated"));
  CHECK_THAT(with("sed -i s/10000/500/ m/config.json"), Contains("rope_theta is 500"));
  CHECK_THAT(with("rm m/exported_for.json"), Contains("export.py"));
  CHECK_THAT(shell.Fail(Generate("hi \"$(seq 400)\"")), Contains("prompt 2 is too long"));
  CHECK_THAT(shell.Fail(Generate("hi --token 3"), 2), Contains("--token"));
  CHECK_THAT(shell.Fail(Generate("--raw ''")), Contains("prompt 1 is empty"));
  CHECK_THAT(shell.Fail(Generate("'\xFF'")), Contains("prompt 1: UTF-8"));
}

TEST_CASE("a signal stops the answers that are under way") {
  const Shell shell;
  CHECK_THAT(shell.Fail(Generate("$(seq 2000) --tokens 900 --ignore-eos >answers & until [ -s "
                                 "answers ]; do sleep 0.01; done; kill $!; wait $!")),
             Contains("interrupted"));
}

}  // namespace
}  // namespace chorus::testing
