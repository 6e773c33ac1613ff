#include "chorus/runtime/compile/passes/sharding_text.h"

#include <algorithm>
#include <map>
#include <string>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/custom_calls.h"
#include "chorus/runtime/compile/passes/text_attributes.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/scanner.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Scanner;
using Names = std::vector<std::string>;

constexpr int64_t kMaxDevices = 1 << 16;

struct Mesh {
  // The coordinate along `axis` of a row-major position.
  int64_t Coordinate(int64_t position, size_t axis) const {
    return position / Product(std::span(sizes).subspan(axis + 1)) % sizes[axis];
  }

  // The replicas that differ only along `varying`, each group in the order of the mesh.
  std::vector<Dims> Groups(const Names& varying) const {
    std::map<Dims, Dims> by_other_axes;
    for (int64_t position = 0; position < std::ssize(replicas); ++position) {
      Dims others;
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        if (std::ranges::count(varying, axes[axis]) == 0) {
          others.push_back(Coordinate(position, axis));
        }
      }
      by_other_axes[others].push_back(replicas[position]);
    }
    std::vector<Dims> groups;
    groups.reserve(by_other_axes.size());
    for (auto& [others, group] : by_other_axes) groups.push_back(std::move(group));
    return groups;
  }

  Names axes;
  Dims sizes;
  // The replica at each position.
  Dims replicas;
};

// From `<["a"=2, "b"=2]>`, with perhaps `, device_ids=[3, 2, 1, 0]` before its end.
Mesh ReadMesh(Scanner& in) {
  Mesh mesh;
  in.Expect("<");
  in.List("[]", [&] {
    const std::string name = in.String();
    in.Expect("=");
    const int64_t size = in.Integer();
    if (size < 1 || size > kMaxDevices / Product(mesh.sizes)) {
      return in.Fail(Cat("a mesh has from 1 to ", kMaxDevices, " devices"));
    }
    mesh.axes.push_back(name);
    mesh.sizes.push_back(size);
  });
  mesh.replicas = Sequence(Product(mesh.sizes));
  if (in.Accept(",")) {
    in.Expect("device_ids=");
    const Dims ids = in.Integers("[]");
    Dims sorted = ids;
    std::ranges::sort(sorted);
    if (sorted != mesh.replicas) in.Fail("device_ids must list each replica once");
    if (in.ok()) mesh.replicas = ids;
  }
  in.Expect(">");
  return mesh;
}

std::string ReadSymbol(Scanner& in) {
  return in.Peek() == '"' ? in.String() : std::string(in.Name("the name of a mesh"));
}

// From `{first = #sdy.mesh<...>, second = #sdy.mesh<...>}`.
std::optional<Mesh> FindMesh(std::string_view meshes, const std::string& name) {
  Scanner in(meshes);
  in.Expect("{");
  do {
    const bool is_wanted = ReadSymbol(in) == name;
    in.Expect("=");
    in.Expect("#sdy.mesh");
    if (is_wanted) {
      Mesh mesh = ReadMesh(in);
      return in.ok() ? std::optional(std::move(mesh)) : std::nullopt;
    }
    // Another mesh may be of a kind that ReadMesh refuses, such as one for a single device.
    in.Expect("<");
    in.List("[]", [&] { in.RawValue(); });
    if (in.Accept(",") && in.Accept("device_ids=")) in.Integers("[]");
    in.Expect(">");
  } while (in.Accept(","));
  return std::nullopt;
}

// From `{"a", "b"}`. A `?` lets a partitioner add axes, and none runs here.
Names ReadAxes(Scanner& in) {
  Names names;
  in.List("{}", [&] {
    if (in.Accept("?")) return;
    names.push_back(in.String());
    if (in.Peek() == ':') in.Fail("parts of an axis are not supported");
  });
  return names;
}

class DivisionReader {
 public:
  DivisionReader(Scanner& in, std::string_view meshes, const Names& manual)
      : in_(in), meshes_(meshes), manual_(manual) {}

  // From `<@mesh, [{"a"}, {}]>`, with perhaps `, replicated={"b"}` and `, unreduced=max{"c"}`
  // before its end.
  Division Read() {
    in_.Expect("<");
    ReadMeshOrItsName();
    Division division = {.blocks = std::vector<Dims>(mesh_.replicas.size()),
                         .groups = mesh_.Groups(manual_)};
    in_.Expect(",");
    in_.List("[]", [&] { ReadDimension(division); });
    while (in_.Accept(",")) {
      if (in_.Accept("replicated=")) {
        ReadManualAxes();
      } else if (in_.Accept("unreduced=")) {
        ReadUnreduced(division);
      } else {
        in_.FailExpected("replicated or unreduced");
      }
    }
    in_.Expect(">");
    return division;
  }

 private:
  void ReadMeshOrItsName() {
    if (in_.AcceptWord("mesh")) {
      mesh_ = ReadMesh(in_);
      return;
    }
    in_.Expect("@");
    const std::string name = ReadSymbol(in_);
    const std::optional<Mesh> found = FindMesh(meshes_, name);
    if (!found) return in_.Fail(Cat("the module has no readable mesh called ", name));
    mesh_ = *found;
  }

  // Along the other axes, every replica holds the whole value.
  Names ReadManualAxes() {
    Names names = ReadAxes(in_);
    for (const std::string& name : names) {
      if (std::ranges::count(mesh_.axes, name) == 0) in_.Fail(Cat("the mesh has no axis ", name));
      if (std::ranges::count(seen_, name) > 0) in_.Fail(Cat("the axis ", name, " is used twice"));
      seen_.push_back(name);
    }
    std::erase_if(names, [&](auto& name) { return std::ranges::count(manual_, name) == 0; });
    return in_.ok() ? names : Names();
  }

  void ReadDimension(Division& division) {
    for (Dims& block : division.blocks) block.push_back(0);
    for (const std::string& name : ReadManualAxes()) {
      const size_t axis = std::ranges::find(mesh_.axes, name) - mesh_.axes.begin();
      for (int64_t position = 0; position < std::ssize(mesh_.replicas); ++position) {
        int64_t& number = division.blocks[mesh_.replicas[position]].back();
        number = number * mesh_.sizes[axis] + mesh_.Coordinate(position, axis);
      }
    }
    if (in_.AcceptAdjacent('p')) in_.Integer();  // A priority guides only a partitioner.
  }

  void ReadUnreduced(Division& division) {
    if (in_.AcceptWord("max")) {
      division.reduction = hlo::Opcode::kMaximum;
    } else if (in_.AcceptWord("min")) {
      division.reduction = hlo::Opcode::kMinimum;
    } else {
      in_.AcceptWord("sum");
    }
    const Names axes = ReadManualAxes();
    if (!axes.empty()) division.unreduced_groups = mesh_.Groups(axes);
  }

  Scanner& in_;
  std::string_view meshes_;
  const Names& manual_;
  Mesh mesh_;
  Names seen_;
};

}  // namespace

absl::StatusOr<std::vector<Division>> ParseShardings(const hlo::Module& module,
                                                     const hlo::Instruction& call) {
  const auto unreadable = [&](std::string_view what, const auto& why) {
    return InvalidArgument("line ", call.position().line, ": cannot read the ", what, " of ",
                           call.name(), " (", why, ")");
  };
  const TextAttributes& others = call.attributes().other;
  const std::string manual_text = FrontendAttribute(others, "xla.sdy.manual_axes");
  Scanner axes(manual_text);
  axes.Expect("#sdy<manual_axes");
  const Names manual = ReadAxes(axes);
  if (!axes.ok()) return unreadable("manual axes", axes.status().message());

  const std::string meshes = FrontendAttribute(module.config().other, "xla.sdy.meshes");
  const bool to_local = call.attributes().target == kToLocalTarget;
  const std::string text =
      FrontendAttribute(others, to_local ? "xla.sdy.in_shardings" : "xla.sdy.out_shardings");
  Scanner in(text);
  std::vector<Division> divisions;
  in.Expect("#sdy.sharding_per_value<");
  in.List("[]", [&] { divisions.push_back(DivisionReader(in, meshes, manual).Read()); });
  if (!in.ok()) return unreadable("mesh and sharding", in.status().message());
  if (std::ssize(divisions) != call.operand_count()) {
    return unreadable("mesh and sharding", "there must be one for each operand");
  }
  return divisions;
}

}  // namespace chorus::compile
