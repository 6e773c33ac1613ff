#include "tests/support/scripted_compiler.h"

#include <functional>
#include <map>
#include <numeric>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::testing {
namespace {

using Context = ExecutionContext;
using Body = std::function<absl::Status(const Context&)>;

class Script final : public Executable {
 public:
  Script(ProgramSignature signature, ExecutionNeeds needs, Body body)
      : signature_(std::move(signature)), needs_(needs), body_(std::move(body)) {}

  const ProgramSignature& signature() const override { return signature_; }
  const ExecutionNeeds& needs() const override { return needs_; }
  absl::Status Run(const Context& context) const override { return body_(context); }

 private:
  ProgramSignature signature_;
  ExecutionNeeds needs_;
  Body body_;
};

absl::Status CopyThroughScratch(const Context& context) {
  const DeviceMemory scratch = context.scratch[0].Slice(0, context.parameters[0].size);
  CHORUS_RETURN_IF_ERROR(context.queue->Copy(context.parameters[0], scratch));
  return context.queue->Copy(scratch, context.results[0]);
}

absl::Status Fill(const Context& context) { return context.queue->Fill(context.results[0], 7); }

absl::Status FillAndCopy(const Context& context) {
  CHORUS_RETURN_IF_ERROR(Fill(context));
  return context.queue->Copy(context.parameters[1], context.results[1]);
}

absl::Status Sum(const Context& context) {
  std::vector<int> everyone(context.replica_count);
  std::iota(everyone.begin(), everyone.end(), 0);
  const ReduceBuffer buffer = {ElementType::kS32, context.parameters[0], context.results[0]};
  return context.communicator->AllReduce(*context.queue, everyone, Reduction::kSum, {&buffer, 1});
}

absl::Status SumLate(const Context& context) {
  if (context.replica == 1) CHORUS_RETURN_IF_ERROR(context.feeds->Infeed(Quad(), context.results));
  return Sum(context);
}

absl::Status Relay(const Context& context) {
  CHORUS_RETURN_IF_ERROR(context.feeds->Infeed(Quad(), context.results));
  return context.feeds->Outfeed(Quad(), context.results);
}

absl::Status Endless(const Context& context) { return WaitUntilCancelled(*context.cancellation); }

class ScriptedCompiler final : public Compiler {
 public:
  absl::StatusOr<ProgramSignature> Inspect(std::string_view text) const override {
    CHORUS_ASSIGN_OR_RETURN(const auto executable, Compile(text, {}));
    return executable->signature();
  }

  absl::StatusOr<std::shared_ptr<const Executable>> Compile(
      std::string_view text, const CompileTarget& /*target*/) const override {
    const std::string name(text);
    const ProgramSignature plain = {.name = name, .parameters = {Quad()}, .result = Quad()};
    const ProgramSignature donating = {
        .name = name, .parameters = {Quad()}, .result = Quad(), .aliases = {{0, 0}}};
    const ProgramSignature pair = {.name = name,
                                   .parameters = {Quad(), Quad()},
                                   .result = Shape::Tuple({Quad(), Quad()}),
                                   .aliases = {{0, 0}},
                                   .parameter_names = {"target", "source"},
                                   .result_names = {"filled", "copy"}};
    ProgramSignature for_two = plain;
    for_two.replica_count = 2;
    const auto sum_unless = [](const absl::Status& instead) {
      return [instead](const Context& context) {
        return context.replica == 1 ? instead : Sum(context);
      };
    };
    const std::map<std::string, Script> scripts = {
        {"copy", {plain, {.scratch_bytes = {1024}, .brief = true}, CopyThroughScratch}},
        {"fill", {donating, {}, Fill}},
        {"pair", {pair, {}, FillAndCopy}},
        {"sum", {plain, {.collectives = true}, Sum}},
        {"sum-of-two", {for_two, {.collectives = true}, Sum}},
        {"sum-fails", {plain, {.collectives = true}, sum_unless(DataLoss("a scripted fault"))}},
        {"sum-skips", {plain, {.collectives = true}, sum_unless(absl::OkStatus())}},
        {"sum-late", {plain, {.infeed = true, .collectives = true}, SumLate}},
        {"relay", {{.name = name, .result = Quad()}, {.infeed = true, .outfeed = true}, Relay}},
        {"endless", {donating, {}, Endless}}};
    const auto script = scripts.find(name);
    if (script == scripts.end()) return InvalidArgument("there is no script '", name, "'");
    return std::make_shared<Script>(script->second);
  }
};

}  // namespace

std::shared_ptr<Compiler> MakeScriptedCompiler() { return std::make_shared<ScriptedCompiler>(); }

}  // namespace chorus::testing
