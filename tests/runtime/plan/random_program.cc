#include "tests/runtime/plan/random_program.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <random>
#include <stdexcept>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/core/status.h"

namespace chorus::testing {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kVector = "u32[32]";
static_assert(kRandomLength == 32);

// A tuple of `count` vectors, in which all after the first two form a tuple of their own.
std::string BundleShape(int count) {
  if (count > 2) return Cat("(", kVector, ", ", kVector, ", ", BundleShape(count - 2), ")");
  return Cat("(", absl::StrJoin(Names(count, kVector), ", "), ")");
}

class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed) {}

  std::string Program() {
    const int parameters = 1 + Below(4), results = 1 + Below(4);
    Body entry;
    for (int i = 0; i < parameters; ++i)
      entry.vectors.push_back(Emit(entry, kVector, Cat("parameter(", i, ")")));
    Grow(entry, 3 + Below(10), 0);
    Emit(entry, Cat("(", absl::StrJoin(Names(results, kVector), ", "), ")"),
         Cat("tuple(", absl::StrJoin(Some(entry, results), ", "), ")"));
    Names aliases;
    for (int i = 0, shift = Below(parameters); i < std::min(parameters, results); ++i) {
      if (Below(3) > 0) aliases.push_back(Cat("{", i, "}: (", (i + shift) % parameters, ", {})"));
    }
    return Cat("HloModule random, input_output_alias={", absl::StrJoin(aliases, ", "), "}\n", text_,
               "ENTRY main {\n", entry.text, "}\n");
  }

 private:
  struct Body {
    std::string text;
    Names vectors;
  };

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  std::string Emit(Body& body, std::string_view shape, const std::string& operation) {
    std::string name = Cat("v", next_name_++);
    body.text += Cat("  ", name, " = ", shape, " ", operation, "\n");
    return name;
  }

  std::string Define(const Body& body) {
    std::string name = Cat("f", next_name_++);
    text_ += Cat(name, " {\n", body.text, "}\n");
    return name;
  }

  // Recent values are likelier, which makes chains.
  std::string Any(const Body& body) {
    const int count = static_cast<int>(body.vectors.size());
    return body.vectors[count - 1 - Below(Below(2) == 0 ? count : std::min(count, 3))];
  }
  Names Some(const Body& body, int count) {
    Names names(count);
    for (std::string& name : names) name = Any(body);
    return names;
  }

  std::string Bundle(Body& body, Names parts) {
    const std::string shape = BundleShape(static_cast<int>(parts.size()));
    if (parts.size() > 2)
      parts = {parts[0], parts[1], Bundle(body, Names(parts.begin() + 2, parts.end()))};
    return Emit(body, shape, Cat("tuple(", absl::StrJoin(parts, ", "), ")"));
  }
  std::string Element(Body& body, std::string_view shape, const std::string& tuple, int index) {
    return Emit(body, shape, Cat("get-tuple-element(", tuple, "), index=", index));
  }
  void Unbundle(Body& body, const std::string& bundle, int count) {
    for (int i = 0; i < std::min(count, 2); ++i)
      body.vectors.push_back(Element(body, kVector, bundle, i));
    if (count > 2) Unbundle(body, Element(body, BundleShape(count - 2), bundle, 2), count - 2);
  }
  std::string Scalar(Body& body, int value) {
    return Emit(body, "u32[]", Cat("constant(", value, ")"));
  }
  std::string Slice(Body& body, const std::string& from, int start, int size) {
    return Emit(body, Cat("u32[", size, "]"),
                Cat("slice(", from, "), slice={[", start, ":", start + size, "]}"));
  }

  std::string Update(Body& body, const std::string& target) {
    const std::string patch = Slice(body, Any(body), Below(24), 8), at = Scalar(body, Below(24));
    return Emit(body, kVector, Cat("dynamic-update-slice(", target, ", ", patch, ", ", at, ")"));
  }

  // Each result is often the parameter at its place, as it is or updated.
  std::string Results(Body& body, int parameters, int count) {
    Names results = Some(body, count);
    for (int i = 0; i < std::min(parameters, count); ++i) {
      const int choice = Below(4);
      if (choice < 2) results[i] = choice == 0 ? body.vectors[i] : Update(body, body.vectors[i]);
    }
    return Bundle(body, results);
  }

  std::string Function(int parameters, int results, int depth) {
    std::string& known = functions_[{parameters, results}];
    if (!known.empty() && Below(4) == 0) return known;
    Body body;
    Unbundle(body, Emit(body, BundleShape(parameters), "parameter(0)"), parameters);
    Grow(body, Below(4), depth + 1);
    Results(body, parameters, results);
    return known = Define(body);
  }

  void Loop(Body& outer, int count, int depth) {
    const std::string shape = Cat("(u32[], ", BundleShape(count), ")");
    Body condition, body;
    const std::string turn = Element(condition, "u32[]", Emit(condition, shape, "parameter(0)"), 0);
    const std::string turns = Scalar(condition, Below(4));
    Emit(condition, "pred[]", Cat("compare(", turn, ", ", turns, "), direction=LT"));

    const std::string state = Emit(body, shape, "parameter(0)"), one = Scalar(body, 1);
    const std::string next =
        Emit(body, "u32[]", Cat("add(", Element(body, "u32[]", state, 0), ", ", one, ")"));
    Unbundle(body, Element(body, BundleShape(count), state, 1), count);
    Grow(body, Below(5), depth + 1);
    Emit(body, shape, Cat("tuple(", next, ", ", Results(body, count, count), ")"));

    const std::string zero = Scalar(outer, 0), condition_name = Define(condition);
    const std::string start =
        Emit(outer, shape, Cat("tuple(", zero, ", ", Bundle(outer, Some(outer, count)), ")"));
    const std::string end =
        Emit(outer, shape,
             Cat("while(", start, "), condition=", condition_name, ", body=", Define(body)));
    Unbundle(outer, Element(outer, BundleShape(count), end, 1), count);
  }

  void Branch(Body& body, int results, int depth) {
    const std::string element =
        Emit(body, "u32[]", Cat("reshape(", Slice(body, Any(body), 0, 1), ")"));
    const std::string index = Emit(body, "u32[]", Cat("and(", element, ", ", Scalar(body, 3), ")"));
    Names operands = {Emit(body, "s32[]", Cat("convert(", index, ")"))}, branches, arguments;
    for (int left = 2 + Below(2); left > 0; --left) {
      if (arguments.empty() || Below(3) == 0) arguments = Some(body, 1 + Below(4));
      operands.push_back(Bundle(body, arguments));
      branches.push_back(Function(static_cast<int>(arguments.size()), results, depth));
    }
    const std::string operation =
        Cat("conditional(", absl::StrJoin(operands, ", "), "), branch_computations={",
            absl::StrJoin(branches, ", "), "}");
    Unbundle(body, Emit(body, BundleShape(results), operation), results);
  }

  std::string Compute(Body& body) {
    const std::string a = Any(body), b = Any(body);
    switch (Below(8)) {
      case 0:
        return Emit(body, kVector, Cat("reverse(", a, "), dimensions={0}"));
      case 1:
      case 2:
        return Update(body, a);
      case 3: {
        const std::string both =
            Emit(body, "u32[64]", Cat("concatenate(", a, ", ", b, "), dimensions={0}"));
        return Slice(body, both, Below(32), 32);
      }
      case 4: {
        std::vector<int> values(kRandomLength);
        for (int& value : values) value = Below(1000);
        return Emit(body, kVector, Cat("constant({", absl::StrJoin(values, ", "), "})"));
      }
      default:
        return Emit(body, kVector, Cat(Below(2) == 0 ? "add(" : "subtract(", a, ", ", b, ")"));
    }
  }

  void Grow(Body& body, int steps, int depth) {
    for (; steps > 0; --steps) {
      const int count = 1 + Below(4), choice = Below(depth == 0 ? 8 : 12);
      if (choice > 3 || depth >= 3) {
        body.vectors.push_back(Compute(body));
      } else if (choice == 0) {
        Loop(body, count, depth);
      } else if (choice == 1) {
        Branch(body, count, depth);
      } else {
        const int given = choice == 2 ? 1 + Below(4) : count;
        const std::string bundle = Bundle(body, Some(body, given));
        const std::string operation =
            choice == 2 ? Cat("call(", bundle, "), to_apply=", Function(given, count, depth))
                        : Cat("opt-barrier(", bundle, ")");
        Unbundle(body, Emit(body, BundleShape(count), operation), count);
      }
    }
  }

  std::mt19937 random_;
  std::string text_;
  std::map<std::pair<int, int>, std::string> functions_;
  int next_name_ = 0;
};

Vectors Step(const hlo::Instruction& it, const std::vector<const Vectors*>& operands) {
  using enum hlo::Opcode;
  Vectors all;
  for (const Vectors* operand : operands) all.insert(all.end(), operand->begin(), operand->end());
  switch (it.opcode()) {
    case kBitcast:
    case kConvert:
    case kCopy:
    case kOptimizationBarrier:
    case kReshape:
    case kTuple:
      return all;
    case kGetTupleElement: {
      auto first = all.begin();
      for (int i = 0; i < it.tuple_index(); ++i)
        first += it.operand(0)->shape().elements()[i].leaf_count();
      return {first, first + it.shape().leaf_count()};
    }
    case kCall:
      return Evaluate(*it.callee(), all);
    case kConditional: {
      const auto branch = std::min<int64_t>(all[0][0], std::ssize(it.callees()) - 1);
      return Evaluate(*it.callee(branch), *operands[branch + 1]);
    }
    case kWhile:
      while (Evaluate(*it.while_condition(), all)[0][0] != 0) all = Evaluate(*it.while_body(), all);
      return all;
    case kConstant:
      return {std::vector(it.literal()->data<uint32_t>().begin(),
                          it.literal()->data<uint32_t>().end())};
    case kSlice:
      return {std::vector(all[0].begin() + it.attributes().slice[0].start,
                          all[0].begin() + it.attributes().slice[0].limit)};
    case kReverse:
      std::ranges::reverse(all[0]);
      break;
    case kConcatenate:
      all[0].insert(all[0].end(), all[1].begin(), all[1].end());
      break;
    case kDynamicUpdateSlice:
      std::ranges::copy(all[1], all[0].begin() + all[2][0]);
      break;
    case kAdd:
    case kAnd:
    case kCompare:
    case kSubtract:
      for (size_t i = 0; i < all[0].size(); ++i) {
        const uint32_t a = all[0][i], b = all[1][i];
        all[0][i] = it.opcode() == kAdd       ? a + b
                    : it.opcode() == kAnd     ? a & b
                    : it.opcode() == kCompare ? a < b
                                              : a - b;
      }
      break;
    default:
      throw std::logic_error(Cat("a random program has no ", it.opcode_name()));
  }
  return {all[0]};
}

}  // namespace

std::string RandomProgram(uint32_t seed) { return Generator(seed).Program(); }

Vectors RandomArguments(const hlo::Module& module, uint32_t seed) {
  std::mt19937 random(seed);
  Vectors arguments(module.entry()->parameter_count(), std::vector<uint32_t>(kRandomLength));
  for (std::vector<uint32_t>& argument : arguments)
    std::ranges::generate(argument, std::ref(random));
  return arguments;
}

Vectors Evaluate(const hlo::Computation& computation, const Vectors& argument_leaves) {
  std::map<const hlo::Instruction*, Vectors> values;
  auto next = argument_leaves.begin();
  for (const hlo::Instruction* parameter : computation.parameters()) {
    values[parameter].assign(next, next + parameter->shape().leaf_count());
    next += parameter->shape().leaf_count();
  }
  for (const hlo::Instruction* it : computation.PostOrder()) {
    if (it->opcode() == hlo::Opcode::kParameter) continue;
    std::vector<const Vectors*> operands;
    for (const hlo::Instruction* operand : it->operands()) operands.push_back(&values.at(operand));
    values[it] = Step(*it, operands);
  }
  return values.at(computation.root());
}

}  // namespace chorus::testing
