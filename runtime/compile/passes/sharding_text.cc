#include "chorus/runtime/compile/passes/sharding_text.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <string>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

using std::string_view;

constexpr int64_t kMaxDevices = 1 << 16;

// What lies between the next `open` and the `close` after it, which `text` then starts behind.
std::optional<string_view> TakeBetween(string_view& text, string_view open, char close) {
  const size_t start = text.find(open);
  if (start == string_view::npos) return std::nullopt;
  const size_t end = text.find(close, start + open.size());
  if (end == string_view::npos) return std::nullopt;
  const string_view inside = text.substr(start + open.size(), end - start - open.size());
  text.remove_prefix(end + 1);
  return inside;
}

// The next number, or -1.
int64_t TakeNumber(string_view& text) {
  text.remove_prefix(std::min(text.find_first_of("0123456789"), text.size()));
  int64_t number = -1;
  text.remove_prefix(std::from_chars(text.begin(), text.end(), number).ptr - text.begin());
  return number;
}

std::string FrontendAttributes(const std::vector<hlo::TextAttribute>& attributes) {
  std::string text(hlo::Find(attributes, "frontend_attributes"));
  std::erase_if(text, [](char c) { return c == '\\' || c == ' '; });
  return text;
}

struct Mesh {
  std::vector<std::string> axes;
  hlo::Dims sizes;
  // The replica at each position, in row-major order.
  hlo::Dims replicas;
};

// From `["a"=2,"b"=2]`, with perhaps `,device_ids=[3,2,1,0]`.
std::optional<Mesh> ParseMesh(string_view text) {
  Mesh mesh;
  string_view axes = TakeBetween(text, "[", ']').value_or("");
  int64_t count = 1;
  while (const auto name = TakeBetween(axes, "\"", '"')) {
    mesh.axes.emplace_back(*name);
    mesh.sizes.push_back(TakeNumber(axes));
    if (mesh.sizes.back() < 1 || mesh.sizes.back() > kMaxDevices / count) return std::nullopt;
    count *= mesh.sizes.back();
  }
  mesh.replicas = Sequence(count);
  if (auto ids = TakeBetween(text, "device_ids=[", ']')) {
    for (int64_t& replica : mesh.replicas) replica = TakeNumber(*ids);
    if (!std::ranges::is_permutation(mesh.replicas, Sequence(count))) return std::nullopt;
  }
  return mesh;
}

bool Lists(string_view names, string_view name) {
  return names.find(Cat("\"", name, "\"")) != string_view::npos;
}

std::vector<hlo::Dims> Groups(const Mesh& mesh, string_view manual) {
  std::map<int64_t, hlo::Dims> by_other_axes;
  for (int64_t position = 0; position < std::ssize(mesh.replicas); ++position) {
    int64_t others = 0, stride = 1;
    for (size_t axis = mesh.axes.size(); axis-- > 0; stride *= mesh.sizes[axis]) {
      if (!Lists(manual, mesh.axes[axis])) others += position / stride % mesh.sizes[axis] * stride;
    }
    by_other_axes[others].push_back(mesh.replicas[position]);
  }
  std::vector<hlo::Dims> groups;
  groups.reserve(by_other_axes.size());
  for (auto& [others, group] : by_other_axes) groups.push_back(std::move(group));
  return groups;
}

// From `{"a"},{},{"b","c"}`. Axes that are not `manual` leave the array whole.
std::optional<std::vector<hlo::Dims>> ParseBlocks(string_view dims, const Mesh& mesh,
                                                  string_view manual) {
  std::vector<hlo::Dims> blocks(mesh.replicas.size());
  while (auto names = TakeBetween(dims, "{", '}')) {
    for (hlo::Dims& block : blocks) block.push_back(0);
    while (const auto name = TakeBetween(*names, "\"", '"')) {
      const size_t axis = std::ranges::find(mesh.axes, *name) - mesh.axes.begin();
      if (axis == mesh.axes.size() || names->starts_with(':')) return std::nullopt;
      if (!Lists(manual, *name)) continue;
      const int64_t stride = Product(std::span(mesh.sizes).subspan(axis + 1));
      for (size_t position = 0; position < blocks.size(); ++position) {
        int64_t& number = blocks[mesh.replicas[position]].back();
        if (number > kMaxDevices) return std::nullopt;
        number = number * mesh.sizes[axis] + position / stride % mesh.sizes[axis];
      }
    }
  }
  return blocks;
}

}  // namespace

absl::StatusOr<std::vector<Division>> ParseShardings(const hlo::Module& module,
                                                     const hlo::Instruction& call) {
  const std::string meshes = FrontendAttributes(module.config().other);
  const std::string attributes = FrontendAttributes(call.attributes().other);
  string_view text = attributes;
  const string_view manual = TakeBetween(text, "manual_axes{", '}').value_or("");
  text = attributes;
  TakeBetween(text, "sharding_per_value<", '[');

  std::vector<Division> shardings;
  while (text.starts_with('<')) {
    std::optional<string_view> mesh_text;
    if (text.starts_with("<mesh<")) {
      mesh_text = TakeBetween(text, "<mesh<", '>');
    } else if (const auto name = TakeBetween(text, "<@", ',')) {
      for (const char* before : {"{", ","}) {
        string_view all = meshes;
        if (!mesh_text) mesh_text = TakeBetween(all, Cat(before, *name, "=#sdy.mesh<"), '>');
      }
    }
    const auto mesh = mesh_text ? ParseMesh(*mesh_text) : std::nullopt;
    const auto dims = TakeBetween(text, "[", ']');
    const auto blocks = mesh && dims ? ParseBlocks(*dims, *mesh, manual) : std::nullopt;
    if (!blocks || !TakeBetween(text, "", '>')) break;
    shardings.push_back({*blocks, Groups(*mesh, manual)});
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  if (static_cast<int>(shardings.size()) != call.operand_count()) {
    return InvalidArgument("line ", call.position().line, ": cannot read the mesh and sharding of ",
                           "operand ", shardings.size(), " of ", call.name());
  }
  return shardings;
}

}  // namespace chorus::compile
