#include "chorus/runtime/compile/passes/text_attributes.h"

#include "chorus/runtime/hlo/scanner.h"

namespace chorus::compile {
namespace {

std::vector<Shape> ShapesOf(const std::vector<hlo::Instruction*>& instructions) {
  std::vector<Shape> shapes;
  shapes.reserve(instructions.size());
  for (const hlo::Instruction* instruction : instructions) shapes.push_back(instruction->shape());
  return shapes;
}

}  // namespace

std::optional<TextAttributes> FrontendAttributes(const TextAttributes& others) {
  TextAttributes entries;
  hlo::Scanner in(hlo::Find(others, "frontend_attributes"));
  if (in.AtEnd()) return entries;
  in.List("{}", [&] {
    const std::string name(in.Name("a name"));
    in.Expect("=");
    entries.push_back({name, in.Peek() == '"' ? in.String() : std::string(in.RawValue())});
  });
  return in.ok() && in.AtEnd() ? std::optional(entries) : std::nullopt;
}

std::string FrontendAttribute(const TextAttributes& others, std::string_view name) {
  return std::string(hlo::Find(FrontendAttributes(others).value_or(TextAttributes()), name));
}

std::optional<std::vector<Shape>> OperandLayouts(const hlo::Instruction& call) {
  const Shape operands = Shape::Tuple(ShapesOf(call.operands()));
  hlo::Scanner in(hlo::Find(call.attributes().other, "operand_layout_constraints"));
  if (in.AtEnd()) {
    if (!call.parent()->parent()->config().is_scheduled) return operands.WithoutLayout().elements();
    for (const hlo::Instruction* operand : call.operands()) {
      if (operand->attributes().has_opaque_layout) return std::nullopt;
    }
    return operands.elements();
  }
  std::vector<Shape> shapes;
  in.List("{}", [&] { shapes.push_back(in.ReadShape()); });
  const bool fits = in.ok() && in.AtEnd() && in.opaque_layouts() == 0 &&
                    Shape::Tuple(shapes).AtBounds().Compatible(operands.AtBounds());
  return fits ? std::optional(shapes) : std::nullopt;
}

Shape EntryLayout(const hlo::Module& module) {
  std::vector<Shape> own = ShapesOf(module.entry()->parameters()), stated;
  own.push_back(module.entry()->root()->shape());
  hlo::Scanner in(hlo::Find(module.config().other, "entry_computation_layout"));
  in.Expect("{");
  in.List("()", [&] { stated.push_back(in.ReadShape()); });
  in.Expect("->");
  stated.push_back(in.ReadShape());
  return Shape::Tuple(in.ok() && Shape::Tuple(stated).Compatible(Shape::Tuple(own)) ? stated : own);
}

}  // namespace chorus::compile
