#include "tests/cuda_stand_in/ptx/kernel_parser.h"

#include <cuda.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/ptx/decode.h"

namespace chorus::stand_in::ptx {
namespace {

constexpr int kMaxCallDepth = 16;
constexpr size_t kMaxParameterBytes = 32764;

/// Registers, or a variable with an address.
struct Symbol {
  bool is_register = false;
  uint64_t value = 0;
  Space space = Space::kGlobal;
  /// For numbered registers, how many there are.
  size_t count = 0;
};
using Scope = std::map<std::string_view, Symbol>;

/// The labels of one function's body.
struct Labels {
  std::map<std::string_view, size_t> positions;
  std::vector<std::pair<size_t, std::string_view>> uses;
};

size_t Reserve(size_t& used, const Declaration& variable) {
  const size_t offset = (used + variable.alignment - 1) / variable.alignment * variable.alignment;
  used = offset + variable.size();
  return offset;
}

class KernelParser {
 public:
  KernelParser(Tokens& tokens, const ModuleScope& module) : tokens_(tokens), module_(module) {
    Scope& special = scopes_.emplace_back();
    Register index = 0;
    for (const char* name :
         {"%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x", "%ctaid.y",
          "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid"}) {
      special[name] = {true, index++};
    }
    special["_"] = {true, kSink};
    special["WARP_SZ"] = {false, kWarpSize};
  }

  Kernel Parse() {
    kernel_.name = tokens_.Next();
    ParseParameters();
    while (tokens_.Peek() != "{") {
      const std::string_view directive = tokens_.Next();
      uint64_t product = tokens_.Number();
      while (tokens_.Accept(",")) product *= tokens_.Number();
      if (directive == ".maxntid" || directive == ".reqntid") kernel_.max_threads = product;
    }
    ParseBody();
    kernel_.instructions.push_back({.flow = Flow::kExit});
    // Shared memory that is sized at launch follows the rest.
    const size_t dynamic = Reserve(kernel_.shared_bytes, {.alignment = 16, .count = 0});
    for (auto& [index, value] : kernel_.constants) {
      if (value == kDynamicShared) value = dynamic;
    }
    kernel_.local_bytes = Reserve(kernel_.local_bytes, {.alignment = 16, .count = 0});
    return std::move(kernel_);
  }

 private:
  static constexpr uint64_t kDynamicShared = WindowOf(Space::kShared) | 0xD15A'0000'0000;

  void ParseParameters() {
    tokens_.Expect("(");
    while (!tokens_.Accept(")")) {
      tokens_.Expect(".param");
      const Declaration parameter = Declaration::Parse(tokens_);
      const size_t offset = Reserve(kernel_.parameter_bytes, parameter);
      kernel_.parameters.push_back({offset, parameter.size()});
      scopes_[0][parameter.name] = {false, offset, Space::kParameter};
      tokens_.Accept(",");
    }
    if (kernel_.parameter_bytes > kMaxParameterBytes) tokens_.Fail("too many parameters");
  }

  /// A return branches to the unnamed label at the end.
  void ParseBody() {
    Labels labels;
    ParseBlock(labels);
    labels.positions[""] = kernel_.instructions.size();
    for (const auto& [user, label] : labels.uses) {
      const auto found = labels.positions.find(label);
      if (found == labels.positions.end()) tokens_.Fail(Text("no label '", label, "'"));
      kernel_.instructions[user].offset = static_cast<int64_t>(found->second);
    }
  }

  void ParseBlock(Labels& labels) {
    tokens_.Expect("{");
    scopes_.emplace_back();
    while (!tokens_.Accept("}")) {
      if (tokens_.Peek() == "{") {
        ParseBlock(labels);
      } else if (tokens_.Accept(".pragma")) {
        tokens_.SkipPast(";");
      } else if (tokens_.Peek().starts_with('.')) {
        ParseDeclaration();
      } else if (tokens_.Peek(1) == ":") {
        if (!labels.positions.emplace(tokens_.Next(), kernel_.instructions.size()).second) {
          tokens_.Fail("a label is defined twice");
        }
        tokens_.Next();
      } else if (!tokens_.Accept(";")) {
        ParseInstruction(labels);
      }
    }
    scopes_.pop_back();
  }

  void ParseDeclaration() {
    const std::string_view space = tokens_.Next();
    do {
      const Declaration variable = Declaration::Parse(tokens_);
      Symbol& symbol = scopes_.back()[variable.name];
      if (space.starts_with(".reg")) {
        symbol = {true, kernel_.registers, Space::kGlobal, variable.numbered ? variable.count : 0};
        kernel_.registers += variable.count;
      } else if (space == ".local" || space == ".param") {
        symbol = {false, Reserve(kernel_.local_bytes, variable), Space::kLocal};
      } else if (space == ".shared") {
        symbol = {false, Reserve(kernel_.shared_bytes, variable), Space::kShared};
      } else {
        tokens_.Fail(Text("unexpected '", space, "'"));
      }
    } while (tokens_.Accept(","));
    tokens_.Expect(";");
  }

  Symbol Find(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    size_t number = 0;
    std::from_chars(stem.data() + stem.size(), name.data() + name.size(), number);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto exact = scope->find(name); exact != scope->end()) return exact->second;
      const auto bank = scope->find(stem);
      if (bank != scope->end() && number < bank->second.count) {
        return {true, bank->second.value + number};
      }
    }
    if (const auto global = module_.global_addresses.find(name);
        global != module_.global_addresses.end()) {
      return {false, global->second};
    }
    const auto shared = module_.shared_variables.find(name);
    if (shared == module_.shared_variables.end())
      tokens_.Fail(Text("'", name, "' is not declared"));
    const Declaration& variable = shared->second;
    return scopes_[0][name] = {
               false,
               variable.count == 0 ? kDynamicShared : Reserve(kernel_.shared_bytes, variable),
               Space::kShared};
  }

  Register Constant(uint64_t value) {
    const auto [entry, added] = constants_.emplace(value, kernel_.registers);
    if (added) kernel_.constants.emplace_back(kernel_.registers++, value);
    return entry->second;
  }

  Register ParseValue(Instruction& instruction) {
    if (tokens_.AtNumber()) return Constant(tokens_.Number());
    const Symbol symbol = Find(tokens_.Next());
    if (tokens_.Accept("+")) instruction.offset = static_cast<int64_t>(tokens_.Number());
    if (symbol.is_register) return symbol.value;
    instruction.space = symbol.space;
    return Constant(symbol.value);
  }

  void ParseOperands(Opcode& opcode, Instruction& instruction) {
    instruction.operands.fill(kZero);
    size_t count = 0;
    for (int index = 0; !tokens_.Accept(";"); ++index) {
      if (index > 0) tokens_.Expect(",");
      const std::string_view close = tokens_.Accept("{") ? "}" : tokens_.Accept("[") ? "]" : "";
      const size_t first = count;
      do {
        if (count == instruction.operands.size()) tokens_.Fail("too many operands");
        instruction.operands[count++] = ParseValue(instruction);
      } while (close == "}" && tokens_.Accept(","));
      if (!close.empty()) tokens_.Expect(close);
      if (tokens_.Accept("|")) instruction.predicate = ParseValue(instruction);
      if (index < 2) (index == 0 ? opcode.first_size : opcode.second_size) = count - first;
    }
  }

  void ParseInstruction(Labels& labels) {
    Instruction instruction{.line = tokens_.line()};
    if (tokens_.Accept("@")) {
      instruction.guard_negated = tokens_.Accept("!");
      instruction.guard = ParseValue(instruction);
    }
    const std::string_view spelling = tokens_.Next();
    Opcode opcode(spelling);
    opcode.Take("uni");
    if (opcode.name == "call" && instruction.guard == kZero) return InlineCall();
    if (opcode.name == "bra" || opcode.name == "ret") {
      instruction.flow = Flow::kBranch;
      labels.uses.emplace_back(kernel_.instructions.size(),
                               opcode.name == "bra" ? tokens_.Next() : "");
      tokens_.Expect(";");
      kernel_.instructions.push_back(instruction);
      return;
    }
    ParseOperands(opcode, instruction);
    // There is one thread of execution, so memory is always in order.
    if (opcode.name == "membar" || opcode.name == "fence") return;
    if (!opcode.types.empty()) instruction.type = opcode.types[0];
    if (opcode.types.size() > 1) instruction.source_type = opcode.types[1];
    const bool known = DecodeControl(opcode, instruction) ||
                       DecodeConversion(opcode, instruction) ||
                       DecodeDataMovement(opcode, instruction) ||
                       DecodeInteger(opcode, instruction) || DecodeFloat(opcode, instruction);
    if (!known || !opcode.suffixes.empty()) {
      throw Failure{CUDA_ERROR_INVALID_PTX,
                    Text("line ", instruction.line, ": the stand-in lacks '", spelling, "'")};
    }
    kernel_.instructions.push_back(instruction);
  }

  bool DecodeControl(Opcode& opcode, Instruction& instruction) {
    if (opcode.name == "exit") {
      instruction.flow = Flow::kExit;
    } else if (opcode.name == "trap") {
      instruction.run = [](const Instruction&, Warp&, Mask) {
        throw Failure{CUDA_ERROR_LAUNCH_FAILED};
      };
    } else if ((opcode.name == "bar" || opcode.name == "barrier") && opcode.Take("sync")) {
      opcode.Take("aligned");
      instruction.flow = opcode.Take("warp") ? Flow::kWarpSync : Flow::kBarrier;
      instruction.members = instruction.operands[0];
      kernel_.has_barrier |= instruction.flow == Flow::kBarrier;
    } else {
      return false;
    }
    return true;
  }

  /// Parses the callee's body in place, with its parameters naming the caller's variables.
  void InlineCall() {
    std::vector<Symbol> arguments;
    const auto parse_list = [&] {
      while (!tokens_.Accept(")")) {
        arguments.push_back(Find(tokens_.Next()));
        tokens_.Accept(",");
      }
    };
    if (tokens_.Accept("(")) {
      parse_list();
      tokens_.Expect(",");
    }
    const std::string_view name = tokens_.Next();
    if (tokens_.Accept(",") && tokens_.Accept("(")) parse_list();
    tokens_.Expect(";");

    const auto callee = module_.functions.find(name);
    if (callee == module_.functions.end() || callee->second.names.size() != arguments.size()) {
      tokens_.Fail(Text("no function '", name, "' takes these arguments"));
    }
    if (++call_depth_ > kMaxCallDepth) tokens_.Fail("the stand-in lacks recursion");
    Scope& parameters = scopes_.emplace_back();
    for (size_t i = 0; i < arguments.size(); ++i)
      parameters[callee->second.names[i]] = arguments[i];
    const size_t resume = tokens_.position();
    tokens_.Seek(callee->second.body);
    ParseBody();
    tokens_.Seek(resume);
    scopes_.pop_back();
    --call_depth_;
  }

  Tokens& tokens_;
  const ModuleScope& module_;
  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::map<uint64_t, Register> constants_;
  int call_depth_ = 0;
};

}  // namespace

Kernel ParseKernel(Tokens& tokens, const ModuleScope& module) {
  return KernelParser(tokens, module).Parse();
}

}  // namespace chorus::stand_in::ptx
