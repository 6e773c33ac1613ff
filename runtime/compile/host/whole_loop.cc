#include "chorus/runtime/compile/host/whole_loop.h"

#include <map>

#include "chorus/runtime/compile/host/kernel_emitter.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/passes/loop_counter.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using hlo::Instruction;
using enum hlo::Opcode;

// Longer iterations hide the cost of running steps, and few iterations do not repay the optimiser.
constexpr double kMaxCyclesPerKernel = 150, kMaxSize = 1500;
// A loop of less code is unrolled once.
constexpr double kMaxUnrolledSize = 100;
constexpr int64_t kMinTrips = 128;

using LoopFunction = void(std::byte* const* bases, const std::atomic<bool>* cancelled);

// What a loop is made of.
struct Survey {
  std::map<const Instruction*, const KernelPlan*> kernels;
  /// The position of each allocation among the function's parameters.
  std::map<int, size_t> allocations;
  double size = 0, cycles = 0, steps = 0;

  bool Add(const Instruction& instruction, const plan::Plan& plan, const KernelPlans& plans) {
    for (const plan::Slice& slice : plan.slices(instruction)) {
      allocations.try_emplace(slice.allocation, allocations.size());
    }
    if (plan::IsFree(instruction) || instruction.opcode() == kAfterAll) return true;
    steps += 1;
    if (hlo::IsControlFlow(instruction.opcode())) {
      for (const Computation* callee : instruction.callees()) {
        for (const Instruction* inner : callee->instructions()) {
          if (!Add(*inner, plan, plans)) return false;
        }
      }
      return true;
    }
    if (instruction.opcode() == kCopy) {
      cycles += static_cast<double>(instruction.shape().device_bytes()) / 16;
      return true;
    }
    const KernelPlan* kernel = kernels[&instruction] = plans(instruction);
    if (kernel == nullptr) return false;
    size += kernel->size, cycles += kernel->cycles;
    return kernel->threads == 1;
  }
};

class LoopEmitter {
 public:
  LoopEmitter(Builder& builder, const plan::Plan& plan, const Survey& survey, Values arguments)
      : builder_(builder), plan_(plan), survey_(survey), arguments_(std::move(arguments)) {}

  void Emit(const Instruction& instruction) {
    if (plan::IsFree(instruction) || instruction.opcode() == kAfterAll) return;
    // Each step has a scope, so that no load moves before the store that it follows.
    builder_.Block([&] {
      if (instruction.opcode() == kWhile) return While(instruction);
      if (instruction.opcode() == kConditional) return Conditional(instruction);
      if (instruction.shape().device_bytes() == 0) return;
      std::vector<plan::Slice> slices = OperandSlices(instruction, plan_);
      const size_t inputs = slices.size();
      slices.insert(slices.end(), plan_.slices(instruction).begin(),
                    plan_.slices(instruction).end());
      Values arrays;
      for (const plan::Slice& slice : slices) arrays.push_back(Address(slice));
      if (instruction.opcode() == kFusion) {
        return EmitKernel(builder_, *survey_.kernels.at(&instruction), arrays,
                          builder_.Int(kInt64, 0), builder_.Int(kInt64, 1));
      }
      for (size_t i = 0; i < inputs; ++i) Copy(arrays[i], arrays[inputs + i], slices[i].size);
    });
  }

 private:
  void Emit(const Computation& computation) {
    for (const Instruction* instruction : computation.instructions()) Emit(*instruction);
  }

  Value Address(const plan::Slice& slice) {
    return builder_.Pin(Advance(arguments_[survey_.allocations.at(slice.allocation)], kInt8,
                                builder_.Int(kInt64, slice.offset)));
  }

  void Copy(Value from, Value to, int64_t size) {
    if (size == 0) return;
    if (size == 1 || size == 4 || size == 8) {
      return Store(to, LoadMutable(from, Type::Int(static_cast<int>(size) * 8)));
    }
    const Value arguments[] = {to, from, builder_.Int(kInt64, size), builder_.Int(kBool, 0)};
    builder_.Emit(builder_.scope(), {}, 1, [&](LLVMBuilderRef) {
      LLVMTypeRef pointer = builder_.TypeOf(kPointer);
      return builder_.BuildIntrinsic("llvm.memcpy", {pointer, pointer, builder_.TypeOf(kInt64)},
                                     arguments);
    });
  }

  // Runs up to `count` iterations, and gives whether the last of those ran.
  Value Iterations(const Instruction& loop, int count) {
    Emit(*loop.while_condition());
    const Value cancelled = LoadMutable(arguments_.back(), kInt8);
    LLVMSetOrdering(cancelled.ref, LLVMAtomicOrderingMonotonic);
    const Value wanted = LoadMutable(Address(plan_.slice(*loop.while_condition()->root())), kInt8);
    return builder_.Choose(
        builder_.scope(), NotEqual(wanted, 0) & Equal(cancelled, 0),
        [&] {
          Emit(*loop.while_body());
          return count > 1 ? Iterations(loop, count - 1) : builder_.Int(kBool, 1);
        },
        [&] { return builder_.Int(kBool, 0); });
  }

  void While(const Instruction& loop) {
    // Storing a counter's start once more lets the optimiser reason about its values.
    const Instruction& initial = *loop.operand(0);
    for (int i = 0; initial.opcode() == kTuple && i < initial.operand_count(); ++i) {
      const Instruction& copy = *initial.operand(i);
      if (copy.opcode() == kCopy && copy.operand(0)->opcode() == kConstant &&
          copy.shape() == Shape(ElementType::kS32)) {
        Store(Address(plan_.slice(copy)), ScalarConstant(builder_, *copy.operand(0)->literal()));
      }
    }
    builder_.Repeat([&] { return Iterations(loop, survey_.size <= kMaxUnrolledSize ? 2 : 1); });
  }

  void Conditional(const Instruction& conditional) {
    const plan::Slice selector = plan_.slice(*conditional.operand(0));
    Value index = LoadMutable(Address(selector), selector.size == 1 ? kInt8 : kInt32);
    if (selector.size == 1) index = Cast(Equal(index, 0), kInt32, false);
    const int64_t last = std::ssize(conditional.callees()) - 1;
    index = Select(UnsignedLess(index, last), index, last);
    for (int64_t k = 0; k <= last; ++k) {
      builder_.If(Equal(index, k), [&] { Emit(*conditional.callee(k)); });
    }
  }

  Builder& builder_;
  const plan::Plan& plan_;
  const Survey& survey_;
  Values arguments_;
};

// The allocations become the parameters of an inner function, to say that they do not overlap.
void DefineLoop(Builder& builder, const std::string& name, const Instruction& loop,
                const plan::Plan& plan, const Survey& survey) {
  const std::vector<Type> pointers(survey.allocations.size() + 1, kPointer);
  builder.Function(name + ".inner", {}, pointers, [&](const Values& arguments) {
    for (size_t i = 0; i + 1 < arguments.size(); ++i) builder.AddParameterAttribute(i, "noalias");
    LoopEmitter(builder, plan, survey, arguments).Emit(loop);
    return Value();
  });
  const Type parameters[] = {kPointer, kPointer};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    Values passed(pointers.size(), arguments[1]);
    for (const auto& [allocation, position] : survey.allocations) {
      passed[position] =
          Load(Advance(arguments[0], kPointer, builder.Int(kInt64, allocation)), kPointer);
    }
    builder.Call(name + ".inner", {}, passed);
    return Value();
  });
}

class WholeLoopStep final : public Step {
 public:
  WholeLoopStep(std::string name, const Jit::Function* function)
      : Step("kernel", std::move(name)), function_(function) {}

  absl::Status Run(const Frame& frame) const override {
    function_->as<LoopFunction>()(frame.bases, frame.context.cancellation->flag());
    return frame.context.cancellation->status();
  }

 private:
  const Jit::Function* function_;
};

}  // namespace

StepPtr MakeWholeLoopStep(const Instruction& loop, const plan::Plan& plan,
                          const KernelPlans& kernels, Jit& jit) {
  if (RecordedTripCount(loop).value_or(kMinTrips) < kMinTrips) return nullptr;
  Survey survey;
  if (!survey.Add(loop, plan, kernels) || survey.size > kMaxSize ||
      survey.cycles > kMaxCyclesPerKernel * survey.steps) {
    return nullptr;
  }
  const Jit::Function* function = jit.Add(
      [&loop, &plan, survey](Builder& builder, const std::string& name) {
        DefineLoop(builder, name, loop, plan, survey);
      },
      survey.size, /*optimize=*/true);
  return std::make_unique<WholeLoopStep>(loop.name(), function);
}

}  // namespace chorus::compile
