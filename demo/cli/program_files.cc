#include "demo/cli/program_files.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "chorus/actors/discovery.h"
#include "chorus/actors/sharding.h"
#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/status.h"
#include "demo/cli/stacking.h"

namespace chorus::cli {
namespace {

// Whether `array`, after its first `skipped` axes, can be the value of `leaf`.
bool Fits(const Shape& array, int skipped, const Shape& leaf) {
  if (array.type() != leaf.type() || array.rank() != leaf.rank() + skipped) return false;
  for (int i = 0; i < leaf.rank(); ++i) {
    const int64_t size = array.dim(i + skipped);
    if (leaf.is_dynamic_dim(i) ? size > leaf.dim(i) : size != leaf.dim(i)) return false;
  }
  return true;
}

absl::Status Mismatch(const std::string& what, const Shape& expected, const std::string& path,
                      const Shape& found, const std::string& axes) {
  return InvalidArgument(
      what, " is ", expected.ToString(), axes, ", but ", path, " holds ", found.ToString(),
      expected.type() != found.type() ? "; convert it with astype() before saving" : "");
}

// Each replica's part of a file, which has `item_axes` before those of `leaf`.
absl::StatusOr<Replicated> ReadReplicated(const std::string& path, const std::string& what,
                                          const Shape& leaf, int item_axes, int replicas) {
  CHORUS_ASSIGN_OR_RETURN(const Literal array, ReadNpy(path, leaf.type()));
  if (Fits(array.shape(), item_axes, leaf)) return Replicated(replicas, array);
  if (replicas > 1 && Fits(array.shape(), item_axes + 1, leaf) && array.shape().dim(0) == replicas)
    return Unstack(array);
  return Mismatch(
      what, leaf, path, array.shape(),
      Cat(item_axes > 0 ? ", after an axis for the items" : "",
          replicas > 1 ? Cat(", with or without a first axis of ", replicas, " replicas") : ""));
}

absl::StatusOr<Replicated> ReadSharded(const std::string& path, const std::string& what,
                                       const Shape& block, const Sharding& sharding) {
  CHORUS_ASSIGN_OR_RETURN(const Literal array, ReadNpy(path, block.type()));
  if (!array.shape().Compatible(sharding.global))
    return Mismatch(what, sharding.global, path, array.shape(), "");
  return Split(array, sharding, block);
}

// `leaves` has every leaf's literals; this gives the value of `shape` that each index makes.
std::vector<Literal> Assemble(const Shape& shape, const std::vector<std::vector<Literal>>& leaves,
                              size_t count) {
  std::vector<Literal> values;
  for (size_t index = 0; index < count; ++index) {
    std::vector<Literal> parts;
    parts.reserve(leaves.size());
    for (const std::vector<Literal>& leaf : leaves)
      parts.push_back(leaf.empty() ? Literal::Token() : leaf[index]);
    values.push_back(Literal::FromLeaves(shape, parts));
  }
  return values;
}

}  // namespace

size_t CountArrays(const Shape& shape) {
  return std::ranges::count_if(shape.Leaves(), &Shape::is_array);
}

absl::StatusOr<ProgramFile> ProgramFile::Read(const std::string& path, const RuntimeFlags& flags,
                                              const WeightFlags& weights) {
  const int replicas = flags.replicas;
  ProgramFile file = {.path = path, .compiler = MakeHloCompiler({.allow_tf32 = flags.tf32})};
  CHORUS_ASSIGN_OR_RETURN(file.text, ReadFile(path));
  absl::StatusOr<ProgramSignature> signature = Inspect(*file.compiler, file.text);
  if (!signature.ok()) return WithContext(signature.status(), path);
  file.signature = *std::move(signature);
  const int needed = file.signature.replica_count;
  if (needed > 0 && replicas > 0 && needed != replicas) {
    return InvalidArgument(path, " is written for ", needed, " replicas, but --replicas is ",
                           replicas, "; leave the flag out");
  }
  CHORUS_ASSIGN_OR_RETURN(file.weights, WeightFiles::Open(weights, file.signature));
  file.replicas = std::max({needed, replicas, 1});
  return file;
}

absl::StatusOr<std::vector<Replicated>> ProgramFile::ReadArguments(
    const std::vector<std::string>& paths) const {
  size_t needed = 0;
  std::vector<std::string> wanted;
  for (size_t i = 0; i < signature.parameters.size(); ++i) {
    if (weights.Has(i)) continue;
    needed += CountArrays(signature.parameters[i]);
    wanted.push_back(Cat(signature.parameter_names[i], " ", signature.parameters[i].ToString()));
  }
  if (paths.size() != needed) {
    return InvalidArgument(
        path, " takes ", needed, " --input files",
        needed > 0 && wanted.size() <= 12 ? Cat(", for ", absl::StrJoin(wanted, ", ")) : "",
        ", but got ", paths.size());
  }
  std::vector<Replicated> arguments;
  auto next_path = paths.begin();
  size_t leaf_number = 0;
  for (const Shape& parameter : signature.parameters) {
    if (weights.Has(arguments.size())) {
      arguments.emplace_back();
      ++leaf_number;
      continue;
    }
    std::vector<Replicated> leaves;
    for (const Shape& leaf : parameter.Leaves()) {
      const std::string what =
          Cat(parameter.is_tuple() ? Cat("leaf ", leaves.size(), " of ") : "", "parameter ",
              arguments.size(), " ('", signature.parameter_names[arguments.size()], "')");
      Replicated& values = leaves.emplace_back();
      if (leaf.is_array()) {
        CHORUS_ASSIGN_OR_RETURN(values,
                                signature.parameter_shardings.empty()
                                    ? ReadReplicated(*next_path++, what, leaf, 0, replicas)
                                    : ReadSharded(*next_path++, what, leaf,
                                                  signature.parameter_shardings[leaf_number]));
      }
      ++leaf_number;
    }
    arguments.push_back(Assemble(parameter, leaves, replicas));
  }
  return arguments;
}

absl::StatusOr<std::vector<Enqueue>> ProgramFile::ReadInfeeds(
    const std::vector<std::string>& paths) const {
  std::vector<Enqueue> infeeds(replicas);
  if (paths.empty()) return infeeds;
  const std::vector<Shape>& shapes = signature.infeed_shapes;
  if (shapes.empty())
    return InvalidArgument(path, " has no infeed instruction; leave --infeed out");
  if (shapes.size() > 1)
    return Unimplemented(path,
                         " takes items of several shapes from its infeed, which files cannot give");
  const Shape& item = shapes[0];
  if (paths.size() != CountArrays(item)) {
    return InvalidArgument(path, " takes ", CountArrays(item), " --infeed files, for items of ",
                           item.ToString(), ", but got ", paths.size());
  }
  constexpr int64_t kMaxItems = 1 << 24;
  std::vector<std::vector<std::vector<Literal>>> leaves(replicas);  // By replica, leaf and item.
  int64_t count = -1;
  auto next_path = paths.begin();
  for (const Shape& leaf : item.Leaves()) {
    for (auto& replica : leaves) replica.emplace_back();
    if (!leaf.is_array()) continue;
    const std::string& file = *next_path++;
    CHORUS_ASSIGN_OR_RETURN(
        const Replicated stacks,
        ReadReplicated(file, Cat("leaf ", leaves[0].size() - 1, " of an infeed item"), leaf, 1,
                       replicas));
    const int64_t items = stacks[0].shape().dim(0);
    if (items > kMaxItems)
      return ResourceExhausted(file, " has ", items, " items, which is over the limit of ",
                               kMaxItems);
    if (count >= 0 && items != count)
      return InvalidArgument(file, " has ", items, " items, but ", paths[0], " has ", count);
    count = items;
    for (int replica = 0; replica < replicas; ++replica)
      leaves[replica].back() = Unstack(stacks[replica]);
  }
  for (int replica = 0; replica < replicas; ++replica)
    infeeds[replica] = {.items = Assemble(item, leaves[replica], count), .shape = item};
  return infeeds;
}

absl::StatusOr<Program> ProgramFile::Load(Session& session, bool use_cache) const {
  absl::StatusOr<Program> program =
      session.client().Call(LoadProgram{text, use_cache, session.control()});
  if (!program.ok()) return WithContext(program.status(), path);
  return program;
}

absl::StatusOr<std::vector<Handle>> ProgramFile::UploadArguments(
    Session& session, std::vector<Replicated> arguments) const {
  std::vector<Handle> handles(arguments.size());
  CHORUS_RETURN_IF_ERROR(weights.Upload(session, signature, handles));
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (weights.Has(i)) continue;
    CHORUS_ASSIGN_OR_RETURN(handles[i],
                            session.client().Call(Upload{.values = std::move(arguments[i]),
                                                         .shape = signature.parameters[i],
                                                         .tag = signature.parameter_names[i],
                                                         .control = session.control()}));
  }
  return handles;
}

}  // namespace chorus::cli
