#include "chorus/runtime/hlo/printer.h"

#include <absl/strings/ascii.h>

#include <unordered_map>
#include <unordered_set>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/attribute_text.h"
#include "chorus/runtime/hlo/literal_text.h"

namespace chorus::hlo {
namespace {

// Gives each thing a name that is legal and that no other in its scope has.
class Namer {
 public:
  const std::string& NameOf(const void* thing, const std::string& wanted) {
    std::string& name = names_[thing];
    if (!name.empty()) return name;
    std::string base = "%";
    for (const char c : wanted) base += absl::ascii_isalnum(c) || c == '.' || c == '-' ? c : '_';
    if (wanted.empty()) base += '_';
    name = base;
    while (!taken_.insert(name).second) name = Cat(base, ".", ++suffix_);
    return name;
  }

 private:
  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  int64_t suffix_ = 0;
};

std::string PathOf(const Shape& shape, int64_t leaf) {
  Dims path;
  for (const Shape* at = &shape; at->is_tuple() && leaf < at->leaf_count();) {
    int64_t index = 0;
    while (leaf >= at->elements()[index].leaf_count()) leaf -= at->elements()[index++].leaf_count();
    path.push_back(index);
    at = &at->elements()[index];
  }
  return Braced(path);
}

// The attributes that name an instruction's callees one by one; none if they form a list.
std::vector<std::string_view> CalleeAttributes(const Instruction& instruction) {
  switch (instruction.opcode()) {
    case Opcode::kWhile:
      return {"condition", "body"};
    case Opcode::kSelectAndScatter:
      return {"select", "scatter"};
    case Opcode::kFusion:
      return {"calls"};
    case Opcode::kConditional:
      if (instruction.operand_count() == 0 ||
          instruction.operand(0)->shape().type() != ElementType::kPred) {
        return {};
      }
      return {"true_computation", "false_computation"};
    case Opcode::kCustomCall:
      return {};
    default:
      return {"to_apply"};
  }
}

class Printer {
 public:
  std::string Take() { return std::move(out_); }

  void Append(const Module& module) {
    const ModuleConfig& config = module.config();
    const std::string name = Namer().NameOf(&module, config.name).substr(1);
    out_ += Cat("HloModule ", name);
    if (config.is_scheduled) out_ += ", is_scheduled=true";
    if (config.replica_count != 0) out_ += Cat(", replica_count=", config.replica_count);
    if (config.num_partitions != 0) out_ += Cat(", num_partitions=", config.num_partitions);
    if (const Computation* entry = module.entry()) {
      AppendAliases("input_output_alias", config.input_output_alias, entry->root()->shape(),
                    entry->parameters());
      AppendList("buffer_donor", config.buffer_donor, [&](const ParameterLeaf& donor) {
        const Shape& shape = entry->parameter(donor.parameter)->shape();
        return Cat("(", donor.parameter, ", ", PathOf(shape, donor.leaf), ")");
      });
    }
    Append(config.other);
    out_ += '\n';
    for (const Computation* computation : module.PostOrder()) {
      out_ += computation == module.entry() ? "\nENTRY " : "\n";
      Append(*computation);
    }
  }

  void Append(const Computation& computation) {
    instruction_names_ = Namer();
    out_ += NameOf(&computation) + " {\n";
    for (const Instruction* instruction : computation.PostOrder()) {
      out_ += instruction->is_root() ? "  ROOT " : "  ";
      Append(*instruction);
      out_ += '\n';
    }
    out_ += "}\n";
  }

  void Append(const Instruction& instruction) {
    out_ += Cat(NameOf(&instruction), " = ", instruction.shape().ToString(), " ",
                instruction.opcode_name(), "(");
    if (instruction.opcode() == Opcode::kParameter) {
      out_ += Cat(instruction.parameter_number());
    } else if (instruction.literal() != nullptr) {
      AppendLiteral(*instruction.literal(), out_);
    } else if (instruction.opcode() == Opcode::kConstant) {
      out_ += "{...}";
    }
    for (int i = 0; i < instruction.operand_count(); ++i) {
      out_ += (i > 0 ? ", " : "") + NameOf(instruction.operand(i));
    }
    out_ += ')';
    if (instruction.opcode() == Opcode::kGetTupleElement) {
      out_ += Cat(", index=", instruction.tuple_index());
    }
    AppendAttributes(instruction.opcode(), instruction.attributes(), out_);
    AppendCallees(instruction);
    AppendAliases("output_to_operand_aliasing", instruction.attributes().aliasing,
                  instruction.shape(), instruction.operands());
    Append(instruction.attributes().other);
    AppendList("control-predecessors", instruction.control_predecessors(),
               [&](const Instruction* each) { return NameOf(each); });
    Append(instruction.metadata());
  }

 private:
  const std::string& NameOf(const Instruction* it) {
    return instruction_names_.NameOf(it, it->name());
  }
  const std::string& NameOf(const Computation* it) {
    return computation_names_.NameOf(it, it->name());
  }

  template <class Item, class Spell>
  void AppendList(std::string_view name, const std::vector<Item>& items, Spell spell) {
    for (const Item& item : items) {
      out_ += &item == items.data() ? Cat(", ", name, "={") : ", ";
      out_ += spell(item);
    }
    if (!items.empty()) out_ += '}';
  }

  void AppendAliases(std::string_view name, const std::vector<LeafAlias>& aliases,
                     const Shape& result, const std::vector<Instruction*>& operands) {
    AppendList(name, aliases, [&](const LeafAlias& alias) {
      return Cat(PathOf(result, alias.result_leaf), ": (", alias.operand, ", ",
                 PathOf(operands[alias.operand]->shape(), alias.operand_leaf), ")");
    });
  }

  void AppendCallees(const Instruction& instruction) {
    const std::vector<Computation*>& callees = instruction.callees();
    const std::vector<std::string_view> names = CalleeAttributes(instruction);
    if (names.size() == callees.size()) {
      for (size_t i = 0; i < names.size(); ++i)
        out_ += Cat(", ", names[i], "=", NameOf(callees[i]));
      return;
    }
    const bool branches = instruction.opcode() == Opcode::kConditional;
    AppendList(branches ? "branch_computations" : "called_computations", callees,
               [&](const Computation* each) { return NameOf(each); });
  }

  void Append(const std::vector<TextAttribute>& attributes) {
    for (const auto& [name, value] : attributes) out_ += Cat(", ", name, "=", value);
  }

  void Append(const Metadata& metadata) {
    std::string fields;
    if (!metadata.op_name.empty()) fields += " op_name=" + Quoted(metadata.op_name);
    if (!metadata.source_file.empty()) fields += " source_file=" + Quoted(metadata.source_file);
    if (metadata.source_line != 0) fields += Cat(" source_line=", metadata.source_line);
    if (!fields.empty()) out_ += Cat(", metadata={", fields.substr(1), "}");
  }

  std::string out_;
  Namer computation_names_, instruction_names_;
};

template <class T>
std::string Printed(const T& thing) {
  Printer printer;
  printer.Append(thing);
  return printer.Take();
}

}  // namespace

std::string Print(const Module& module) { return Printed(module); }
std::string Print(const Computation& computation) { return Printed(computation); }
std::string Print(const Instruction& instruction) { return Printed(instruction); }

}  // namespace chorus::hlo
