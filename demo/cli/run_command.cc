#include "demo/cli/run_command.h"

#include <cstdio>
#include <optional>

#include "chorus/actors/sharding.h"
#include "chorus/runtime/core/status.h"
#include "demo/cli/program_files.h"
#include "demo/cli/result_folder.h"
#include "demo/cli/stacking.h"

namespace chorus::cli {
namespace {

absl::StatusOr<Literal> AcrossReplicas(const Replicated& arrays) {
  return arrays.size() == 1 ? arrays[0] : Stack(arrays, Shape());
}

absl::Status AddResults(Session& session, const ProgramSignature& signature, Handle result,
                        std::vector<Literal>& outputs) {
  std::vector<Replicated> leaves(signature.result.leaf_count());
  for (int replica = 0; replica < session.replicas(); ++replica) {
    CHORUS_ASSIGN_OR_RETURN(
        const Literal value,
        session.client().Call(
            Download{.handle = result, .replica = replica, .control = session.control()}));
    auto leaf = leaves.begin();
    for (Literal& array : value.Leaves()) (leaf++)->push_back(std::move(array));
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i][0].shape().is_array()) continue;
    const absl::StatusOr<Literal> array = signature.result_shardings.empty()
                                              ? AcrossReplicas(leaves[i])
                                              : Join(leaves[i], signature.result_shardings[i]);
    CHORUS_RETURN_IF_ERROR(WithContext(array.status(), "result ", outputs.size()));
    outputs.push_back(*array);
  }
  return absl::OkStatus();
}

// `streams` has each replica's items.
absl::Status AddOutfeed(Shape item, const std::vector<std::vector<Literal>>& streams,
                        std::vector<Literal>& outputs) {
  if (!streams[0].empty()) item = streams[0][0].shape();
  const std::vector<Shape> shapes = item.Leaves();
  std::vector<Replicated> stacks(shapes.size());
  for (const std::vector<Literal>& stream : streams) {
    std::vector<std::vector<Literal>> columns(shapes.size());
    for (const Literal& value : stream) {
      if (!value.shape().Compatible(item)) {
        return InvalidArgument("the outfeed has items of both ", item.ToString(), " and ",
                               value.shape().ToString(), ", which files cannot hold");
      }
      auto column = columns.begin();
      for (Literal& array : value.Leaves()) (column++)->push_back(std::move(array));
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (!shapes[i].is_array()) continue;
      CHORUS_ASSIGN_OR_RETURN(stacks[i].emplace_back(), Stack(columns[i], shapes[i]));
    }
  }
  for (const Replicated& stack : stacks) {
    if (stack.empty()) continue;
    const absl::StatusOr<Literal> array = AcrossReplicas(stack);
    CHORUS_RETURN_IF_ERROR(WithContext(array.status(), "the replicas' outfeeds"));
    outputs.push_back(*array);
  }
  return absl::OkStatus();
}

absl::StatusOr<Outputs> ExecuteOnce(Session& session, const ProgramFile& file,
                                    std::vector<Replicated> arguments,
                                    std::vector<Enqueue> infeeds) {
  Client& client = session.client();
  const ProgramSignature& signature = file.signature;
  CHORUS_ASSIGN_OR_RETURN(const Program program, file.Load(session, /*use_cache=*/true));
  CHORUS_ASSIGN_OR_RETURN(const std::vector<Handle> handles,
                          file.UploadArguments(session, std::move(arguments)));
  std::vector<Future<Done>> enqueued;
  std::vector<Subscription> readers;
  // A subscription can outlast a return with an error.
  const auto streams = std::make_shared<std::vector<std::vector<Literal>>>(file.replicas);
  for (int replica = 0; replica < file.replicas; ++replica) {
    enqueued.push_back(client.SendToInfeed(replica, std::move(infeeds[replica])));
    client.SendToInfeed(replica, Close());
    if (signature.outfeed_shapes.empty()) continue;
    readers.push_back(client.Subscribe(replica, [streams, replica](Literal item) {
      (*streams)[replica].push_back(std::move(item));
    }));
  }
  const absl::StatusOr<Handles> result = client.Call(Execute{.program = program.id,
                                                             .arguments = handles,
                                                             .keep_tuple = true,
                                                             .reply = ReplyWhen::kDone,
                                                             .control = session.control()});
  for (size_t replica = 0; replica < readers.size(); ++replica)
    client.SendToOutfeed(static_cast<int>(replica), Close());
  if (absl::IsOutOfRange(result.status()) && !signature.infeed_shapes.empty()) {
    for (const Future<Done>& answer : enqueued) {
      if (answer.ready() && absl::IsResourceExhausted(answer.Get().status()))
        return answer.Get().status();
    }
    return WithContext(result.status(), file.path, " needs more items than --infeed gave");
  }
  CHORUS_RETURN_IF_ERROR(result.status());

  Outputs outputs;
  CHORUS_RETURN_IF_ERROR(AddResults(session, signature, result->handles[0], outputs.results));
  for (const Subscription& reader : readers) CHORUS_RETURN_IF_ERROR(reader.ended().Get().status());
  if (!readers.empty())
    CHORUS_RETURN_IF_ERROR(AddOutfeed(signature.outfeed_shapes[0], *streams, outputs.outfeed));
  return outputs;
}

absl::StatusOr<ResultFolder> PrepareFolder(const RunFlags& flags,
                                           const ProgramSignature& signature) {
  std::vector<std::string> inputs = flags.inputs;
  inputs.insert(inputs.end(), flags.infeeds.begin(), flags.infeeds.end());
  const std::vector<Shape>& items = signature.outfeed_shapes;
  return ResultFolder::Prepare(flags.output_dir, inputs, CountArrays(signature.result),
                               items.empty() ? 0 : CountArrays(items[0]));
}

}  // namespace

absl::Status RunProgram(const RunFlags& flags) {
  CHORUS_ASSIGN_OR_RETURN(const ProgramFile file,
                          ProgramFile::Read(flags.module, flags.runtime, flags.weights));
  CHORUS_ASSIGN_OR_RETURN(std::vector<Replicated> arguments, file.ReadArguments(flags.inputs));
  CHORUS_ASSIGN_OR_RETURN(std::vector<Enqueue> infeeds, file.ReadInfeeds(flags.infeeds));
  std::optional<ResultFolder> folder;
  if (!flags.output_dir.empty()) {
    CHORUS_ASSIGN_OR_RETURN(folder, PrepareFolder(flags, file.signature));
  }
  Outputs outputs;
  CHORUS_RETURN_IF_ERROR(
      Session::Run(flags.runtime, file.replicas, file.compiler, [&](Session& session) {
        CHORUS_ASSIGN_OR_RETURN(
            outputs, ExecuteOnce(session, file, std::move(arguments), std::move(infeeds)));
        return absl::OkStatus();
      }));
  if (folder) return folder->Replace(outputs);
  constexpr int64_t kElementsShown = 1000;
  for (const auto& [name, array] : outputs.Named())
    std::printf("%s: %s\n", name.c_str(), array.ToString(kElementsShown).c_str());
  return absl::OkStatus();
}

}  // namespace chorus::cli
