// Client::Run, which needs nothing but the client's other calls.

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <numeric>

#include "chorus/actors/client.h"
#include "chorus/actors/sharding.h"
#include "chorus/actors/support/time_limit.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// `shardings` starts at the parameter's first leaf, and is empty without a mesh.
absl::StatusOr<std::vector<Literal>> PerReplica(const Literal& argument, const Shape& parameter,
                                                std::span<const Sharding> shardings) {
  if (shardings.empty()) return std::vector{argument};
  const std::vector<Literal> leaves = argument.Leaves();
  const std::vector<Shape> blocks = parameter.Leaves();
  if (leaves.size() != blocks.size()) {
    return InvalidArgument("expected ", blocks.size(), " leaves, but got ",
                           argument.shape().ToString());
  }
  std::vector<std::vector<Literal>> replicas(shardings[0].origins.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(const std::vector<Literal> parts,
                            Split(leaves[i], shardings[i], blocks[i]));
    for (size_t replica = 0; replica < replicas.size(); ++replica)
      replicas[replica].push_back(parts[replica]);
  }
  std::vector<Literal> values;
  values.reserve(replicas.size());
  for (const std::vector<Literal>& parts : replicas)
    values.push_back(Literal::FromLeaves(parameter, parts));
  return values;
}

absl::StatusOr<Literal> Collect(Client& client, const ProgramSignature& signature, Handle result,
                                const TimeLimit& limit) {
  const std::vector<Sharding>& shardings = signature.result_shardings;
  if (shardings.empty()) return limit.Call(client, Download{.handle = result});
  std::vector<std::vector<Literal>> blocks(shardings.size());
  for (int replica = 0; replica < signature.replica_count; ++replica) {
    CHORUS_ASSIGN_OR_RETURN(const Literal value,
                            limit.Call(client, Download{.handle = result, .replica = replica}));
    const std::vector<Literal> leaves = value.Leaves();
    for (size_t i = 0; i < blocks.size(); ++i) blocks[i].push_back(leaves[i]);
  }
  std::vector<Literal> leaves(blocks.size());
  for (size_t i = 0; i < blocks.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(leaves[i], Join(blocks[i], shardings[i]));
  }
  return Literal::FromLeaves(signature.result, leaves);
}

}  // namespace

absl::StatusOr<std::vector<Literal>> Client::Run(const Program& program,
                                                 const std::vector<Literal>& arguments,
                                                 const Control& control) {
  const ProgramSignature& signature = program.signature;
  CHORUS_RETURN_IF_ERROR(signature.CheckArgumentCount(arguments.size()));
  const TimeLimit limit(control);
  // A program for fewer replicas than the runtime has runs on the first ones.
  std::vector<int> replicas;
  if (signature.replica_count < replica_count()) {
    replicas.resize(signature.replica_count);
    std::iota(replicas.begin(), replicas.end(), 0);
  }
  std::vector<Handle> handles;
  // Those that were donated are already gone, which Release reports but is not stopped by.
  const absl::Cleanup release = [&] { Send(Release{handles}); };
  std::span<const Sharding> shardings = signature.parameter_shardings;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Shape& parameter = signature.parameters[i];
    absl::StatusOr<std::vector<Literal>> values = PerReplica(arguments[i], parameter, shardings);
    const absl::StatusOr<Handle> handle =
        values.ok()
            ? limit.Call(
                  *this,
                  Upload{.values = *std::move(values), .shape = parameter, .replicas = replicas})
            : values.status();
    CHORUS_RETURN_IF_ERROR(
        WithContext(handle.status(), "argument ", signature.DescribeParameter(i)));
    handles.push_back(*handle);
    if (!shardings.empty()) shardings = shardings.subspan(parameter.leaf_count());
  }
  CHORUS_ASSIGN_OR_RETURN(const Handles results,
                          limit.Call(*this, Execute{.program = program.id,
                                                    .arguments = handles,
                                                    .keep_tuple = true,
                                                    .reply = ReplyWhen::kDone,
                                                    .replicas = replicas}));
  handles.push_back(results.handles[0]);
  CHORUS_ASSIGN_OR_RETURN(const Literal result, Collect(*this, signature, handles.back(), limit));
  return result.shape().is_tuple() ? result.elements() : std::vector{result};
}

}  // namespace chorus
