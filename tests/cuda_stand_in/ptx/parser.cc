#include "tests/cuda_stand_in/ptx/parser.h"

#include <cstdlib>
#include <cstring>

#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/ptx/kernel_parser.h"

namespace chorus::stand_in::ptx {
namespace {

void ParseNames(Tokens& tokens, std::vector<std::string_view>& names) {
  if (!tokens.Accept("(")) return;
  while (!tokens.Accept(")")) {
    tokens.Expect(".param");
    names.push_back(Declaration::Parse(tokens).name);
    tokens.Accept(",");
  }
}

void ParseFunction(Tokens& tokens, ModuleScope& scope) {
  ModuleScope::Function function;
  ParseNames(tokens, function.names);
  const std::string_view name = tokens.Next();
  ParseNames(tokens, function.names);
  tokens.Accept(".noreturn");
  if (tokens.Accept(";")) return;
  function.body = tokens.position();
  scope.functions[name] = function;
  tokens.SkipBlock();
}

void ParseGlobal(Tokens& tokens, ModuleScope& scope, PlaceVariable place) {
  const Declaration variable = Declaration::Parse(tokens);
  std::vector<std::byte> bytes(std::max<size_t>(variable.size(), 1));
  if (tokens.Accept("=")) {
    const bool list = tokens.Accept("{");
    size_t index = 0;
    do {
      const uint64_t value = tokens.Number();
      if (index == variable.count) tokens.Fail("too many initial values");
      std::memcpy(&bytes[index++ * variable.element_size], &value, variable.element_size);
    } while (tokens.Accept(","));
    if (list) tokens.Expect("}");
  }
  tokens.Expect(";");
  scope.global_addresses[variable.name] = place(bytes);
}

}  // namespace

Module Parse(std::string_view text, PlaceVariable place) {
  Tokens tokens(text);
  Module module;
  ModuleScope scope;
  std::vector<size_t> entries;  // Parsed last, since they may call functions that follow them.
  tokens.Expect(".version");
  tokens.Next();
  tokens.Expect(".target");
  const std::string_view target = tokens.Next();
  if (!target.starts_with("sm_")) tokens.Fail("unknown target");
  module.architecture = std::atoi(std::string(target.substr(3)).c_str());
  tokens.Expect(".address_size");
  tokens.Expect("64");
  while (!tokens.ended()) {
    const std::string_view word = tokens.Next();
    if (word == ".entry") {
      entries.push_back(tokens.position());
      while (tokens.Peek() != "{") tokens.Next();
      tokens.SkipBlock();
    } else if (word == ".func") {
      ParseFunction(tokens, scope);
    } else if (word == ".global" || word == ".const") {
      ParseGlobal(tokens, scope, place);
    } else if (word == ".shared") {
      const Declaration variable = Declaration::Parse(tokens);
      scope.shared_variables[variable.name] = variable;
      tokens.Expect(";");
    } else if (word != ".visible" && word != ".weak" && word != ".extern") {
      tokens.Fail(Text("unexpected '", word, "'"));
    }
  }
  for (const size_t entry : entries) {
    tokens.Seek(entry);
    auto kernel = std::make_shared<const Kernel>(ParseKernel(tokens, scope));
    if (!module.kernels.emplace(kernel->name, kernel).second) {
      tokens.Fail(Text("'", kernel->name, "' is defined twice"));
    }
  }
  return module;
}

}  // namespace chorus::stand_in::ptx
