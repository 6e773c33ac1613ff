#include "demo/generate/model.h"

#include <absl/strings/str_replace.h>

#include "chorus/runtime/core/status.h"

namespace demo {
namespace {

// What export.py writes for the length of the cache.
constexpr const char* kContextMark = "1000003";
// Contexts come in few sizes, so that the kernel cache has them. Whole prefill steps fill each.
constexpr int64_t kContextStep = 128;

}  // namespace

absl::StatusOr<Model> Model::Load(chorus::Client& client, const ModelFiles& files, int64_t context,
                                  int clients, const chorus::Control& control) {
  const std::string length =
      chorus::Cat((context + kContextStep - 1) / kContextStep * kContextStep);
  const auto compile = [&](const std::string& name) {
    return client.Call(chorus::LoadProgram{
        .text = absl::StrReplaceAll(files.programs.at(name), {{kContextMark, length}}),
        .control = control});
  };
  CHORUS_ASSIGN_OR_RETURN(const chorus::Program prefill, compile("prefill"));
  CHORUS_ASSIGN_OR_RETURN(
      const std::vector<chorus::NamedHandle> weights,
      client.LoadWeights(prefill, files.weights,
                         {.matching = {.argument = "weights"}, .control = control}));
  CHORUS_ASSIGN_OR_RETURN(const chorus::Program bound,
                          client.Call(chorus::Bind{prefill.id, weights}));
  CHORUS_ASSIGN_OR_RETURN(const int cache, bound.signature.FindParameter("caches.0"));
  CHORUS_ASSIGN_OR_RETURN(const int tokens, bound.signature.FindParameter("tokens"));
  Model model = {.prefill = bound.id,
                 .prefill_tokens = bound.signature.parameters[tokens].element_count(),
                 .cache = bound.signature.parameters[cache]};

  for (int batch = 1; batch / 2 < clients && files.programs.contains(chorus::Cat("decode_", batch));
       batch *= 2) {
    CHORUS_ASSIGN_OR_RETURN(const chorus::Program decoder, compile(chorus::Cat("decode_", batch)));
    CHORUS_ASSIGN_OR_RETURN(const chorus::Program ready,
                            client.Call(chorus::Bind{decoder.id, weights}));
    model.decoders[batch] = ready.id;
  }
  return model;
}

}  // namespace demo
