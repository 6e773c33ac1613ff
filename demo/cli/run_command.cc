#include "demo/cli/run_command.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <future>

#include "chorus/actors/sharding.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/status.h"
#include "demo/cli/program_files.h"
#include "demo/cli/stacking.h"

namespace chorus::cli {
namespace {

namespace fs = std::filesystem;

struct Output {
  std::string name;
  Literal array;
};

absl::StatusOr<std::vector<Literal>> ReadStream(Client& client, int replica) {
  std::vector<Literal> items;
  while (true) {
    const absl::StatusOr<Items> next =
        client.SendToOutfeed(replica, Dequeue{.max_items = 1024}).Get();
    if (absl::IsOutOfRange(next.status())) return items;
    CHORUS_RETURN_IF_ERROR(next.status());
    items.insert(items.end(), next->items.begin(), next->items.end());
  }
}

absl::StatusOr<Literal> AcrossReplicas(const Replicated& arrays) {
  return arrays.size() == 1 ? arrays[0] : Stack(arrays, Shape());
}

absl::Status AddResults(Session& session, const ProgramSignature& signature, Handle result,
                        std::vector<Output>& outputs) {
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
    outputs.push_back({Cat(outputs.size()), *array});
  }
  return absl::OkStatus();
}

// `streams` has each replica's items.
absl::Status AddOutfeed(Shape item, const std::vector<std::vector<Literal>>& streams,
                        std::vector<Output>& outputs) {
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
  int number = 0;
  for (const Replicated& stack : stacks) {
    if (stack.empty()) continue;
    const absl::StatusOr<Literal> array = AcrossReplicas(stack);
    CHORUS_RETURN_IF_ERROR(WithContext(array.status(), "the replicas' outfeeds"));
    outputs.push_back({Cat("outfeed-", number++), *array});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Output>> ExecuteOnce(Session& session, const ProgramFile& file,
                                                std::vector<Replicated> arguments,
                                                std::vector<Enqueue> infeeds) {
  Client& client = session.client();
  const ProgramSignature& signature = file.signature;
  CHORUS_ASSIGN_OR_RETURN(const Program program, file.Load(session, /*use_cache=*/true));
  CHORUS_ASSIGN_OR_RETURN(const std::vector<Handle> handles,
                          file.UploadArguments(session, std::move(arguments)));
  std::vector<Future<Done>> enqueued;
  std::vector<std::future<absl::StatusOr<std::vector<Literal>>>> readers;
  for (int replica = 0; replica < file.replicas; ++replica) {
    enqueued.push_back(client.SendToInfeed(replica, std::move(infeeds[replica])));
    client.SendToInfeed(replica, Close());
    if (!signature.outfeed_shapes.empty())
      readers.push_back(std::async(std::launch::async, ReadStream, std::ref(client), replica));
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

  std::vector<Output> outputs;
  CHORUS_RETURN_IF_ERROR(AddResults(session, signature, result->handles[0], outputs));
  std::vector<std::vector<Literal>> streams;
  for (auto& reader : readers) {
    CHORUS_ASSIGN_OR_RETURN(streams.emplace_back(), reader.get());
  }
  if (!streams.empty())
    CHORUS_RETURN_IF_ERROR(AddOutfeed(signature.outfeed_shapes[0], streams, outputs));
  return outputs;
}

absl::Status PrepareFolder(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (!error) return absl::OkStatus();
  return PermissionDenied("cannot write to the folder ", folder, ": ", error.message(),
                          "; choose another --output-dir");
}

// No file gets its name until all have been written.
absl::Status WriteAll(const std::string& folder, const std::vector<Output>& outputs) {
  const auto path_of = [&](const Output& output) {
    return (fs::path(folder) / (output.name + ".npy")).string();
  };
  const std::string suffix = Cat(".", getpid(), ".draft");
  absl::Status status;
  std::error_code error;
  for (const Output& output : outputs) {
    if (fs::is_directory(path_of(output), error))
      status.Update(PermissionDenied("cannot write ", path_of(output), ": it is a folder"));
    if (status.ok()) status = WriteNpy(path_of(output) + suffix, output.array);
  }
  for (const Output& output : outputs) {
    if (status.ok()) {
      fs::rename(path_of(output) + suffix, path_of(output), error);
      if (error) status = PermissionDenied("cannot write ", path_of(output), ": ", error.message());
    }
    if (!status.ok()) fs::remove(path_of(output) + suffix, error);
  }
  return status;
}

}  // namespace

absl::Status RunProgram(const RunFlags& flags) {
  CHORUS_ASSIGN_OR_RETURN(const ProgramFile file,
                          ProgramFile::Read(flags.module, flags.runtime.replicas));
  CHORUS_ASSIGN_OR_RETURN(std::vector<Replicated> arguments, file.ReadArguments(flags.inputs));
  CHORUS_ASSIGN_OR_RETURN(std::vector<Enqueue> infeeds, file.ReadInfeeds(flags.infeeds));
  if (!flags.output_dir.empty()) CHORUS_RETURN_IF_ERROR(PrepareFolder(flags.output_dir));
  std::vector<Output> outputs;
  CHORUS_RETURN_IF_ERROR(
      Session::Run(flags.runtime, file.replicas, file.compiler, [&](Session& session) {
        CHORUS_ASSIGN_OR_RETURN(
            outputs, ExecuteOnce(session, file, std::move(arguments), std::move(infeeds)));
        return absl::OkStatus();
      }));
  if (!flags.output_dir.empty()) return WriteAll(flags.output_dir, outputs);
  constexpr int64_t kElementsShown = 1000;
  for (const Output& output : outputs)
    std::printf("%s: %s\n", output.name.c_str(), output.array.ToString(kElementsShown).c_str());
  return absl::OkStatus();
}

}  // namespace chorus::cli
