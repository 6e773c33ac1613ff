#include "chorus/runtime/compile/host/kernel_emitter.h"

#include <algorithm>

#include "chorus/runtime/compile/host/kernel_trace.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/ir/prefixes.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

class KernelEmitter {
 public:
  KernelEmitter(Builder& builder, const KernelPlan& plan, const Values& arrays)
      : builder_(builder),
        plan_(plan),
        outputs_(Outputs(*plan.fused)),
        root_(*outputs_[0]),
        results_(arrays.begin() + plan.fused->parameter_count(), arrays.end()),
        emitter_(builder, arrays, plan.inner),
        addressing_(emitter_.addressing()) {}

  void Emit(Value part, Value parts) {
    emitter_.Share(part, parts);
    if (IsSubByte(root_.shape().type())) return Packed();
    if (!IsStoredInPieces(root_)) return Elements();
    if (root_.opcode() == kScatter) return Scatter();
    if (root_.opcode() == kDynamicUpdateSlice) {
      return Piece(*root_.operand(1), emitter_.Starts(root_), plan_.results[0]);
    }
    if (root_.opcode() == kReduceWindow) return RunningFold(*MatchScan(root_));
    Index start(root_.shape().rank());
    const int64_t dim = root_.dimensions()[0];
    for (int i = 0; i < root_.operand_count(); ++i) {
      Piece(*root_.operand(i), start, plan_.results[i]);
      start[dim] = start[dim] + root_.operand(i)->shape().dim(dim);
    }
  }

 private:
  void ForEach(const hlo::Dims& sizes, const LoopNest& nest,
               absl::FunctionRef<void(const Place&)> body) {
    emitter_.ForEach(sizes, nest, builder_.scope(), {}, [&](const Place& place, const Values&) {
      body(place);
      return Values();
    });
  }

  void Elements() {
    struct Pending {
      size_t output;
      Place place;
      Value value;
    };
    const std::vector<Shape> leaves = root_.shape().Leaves();
    const auto store = [&](const Pending& side, Scope* scope) {
      addressing_.StoreElement(results_[leaves.size() + side.output - 1],
                               outputs_[side.output]->shape(), side.place, side.value, scope);
    };
    // A result that may have an operand's memory is written after everything has been read.
    std::vector<Pending> delayed;
    emitter_.Observe([&](const Instruction& instruction, const Place& place, Value value) {
      const size_t k = std::ranges::find(outputs_, &instruction) - outputs_.begin();
      if (k == 0 || k == outputs_.size()) return;
      Scope* scope = addressing_.ScopeOf(place);
      plan_.result_in_step[k] ? delayed.push_back({k, place, value})
                              : store({k, place, value}, scope);
    });
    ForEach(ResultDims(root_), plan_.results[0], [&](const Place& place) {
      const Values values = emitter_.EvaluateAll(root_, place);
      for (size_t i = 0; i < values.size(); ++i) {
        addressing_.StoreElement(results_[i], leaves[i], place, values[i]);
      }
      for (const Pending& side : std::exchange(delayed, {})) store(side, builder_.scope());
    });
  }

  void Packed() {
    const Shape bytes(ElementType::kU8, {root_.shape().device_bytes()});
    ForEach(bytes.dims(), {{.lanes = 8, .shared = plan_.threads > 1}}, [&](const Place& place) {
      addressing_.StoreElement(results_[0], bytes, place, emitter_.PackedBytes(root_, place));
    });
  }

  void Piece(const Instruction& piece, const Index& start, const LoopNest& nest) {
    ForEach(piece.shape().dims(), nest, [&](const Place& place) {
      Place target = place;
      for (size_t d = 0; d < start.size(); ++d) target.index[d] = place.index[d] + start[d];
      addressing_.StoreElement(results_[0], root_.shape(), target, emitter_.Evaluate(piece, place));
    });
  }

  void Scatter() {
    const int arity = ScatterArity(root_);
    if (root_.operand(0)->shape().element_count() == 0) return;
    ForEach(root_.operand(arity + 1)->shape().dims(), plan_.results[0], [&](const Place& place) {
      const Addressing::Guarded target = emitter_.ScatterTarget(root_, place);
      builder_.If(target.exists ? target.exists : builder_.Int(kBool, 1), [&] {
        Values arguments;
        for (int i = 0; i < arity; ++i) {
          arguments.push_back(
              addressing_.LoadElement(results_[i], root_.operand(i)->shape(), target.place, true));
        }
        for (int i = 0; i < arity; ++i) {
          arguments.push_back(emitter_.Evaluate(*root_.operand(arity + 1 + i), place));
        }
        const Values values = Apply(builder_, *root_.callee(), arguments);
        for (int i = 0; i < arity; ++i) {
          addressing_.StoreElement(results_[i], root_.operand(i)->shape(), target.place, values[i]);
        }
      });
    });
  }

  void RunningFold(Scan scan) {
    hlo::Dims others = root_.shape().dims();
    const int64_t length = std::exchange(others[scan.dim], 1);
    ForEach(others, plan_.results[0], [&](const Place& line) {
      const Prefixes prefixes(root_, emitter_.Evaluate(*root_.operand(1), {}));
      emitter_.ForEach(
          {length}, {}, builder_.scope(), prefixes.Start(addressing_.LanesOf(line.index)),
          [&](const Place& step, const Values& state) {
            Place place = line;
            place.index[scan.dim] =
                scan.reversed ? Affine(length - 1) - step.index[0] : step.index[0];
            const Values next = prefixes.Extend(state, emitter_.Evaluate(*root_.operand(0), place),
                                                Equal(addressing_.ValueOf(step.index[0]), 0));
            addressing_.StoreElement(results_[0], root_.shape(), place, prefixes.Result(next));
            return next;
          });
    });
  }

  Builder& builder_;
  const KernelPlan& plan_;
  const std::vector<const Instruction*> outputs_;
  const Instruction& root_;
  const Values results_;
  Emitter emitter_;
  Addressing& addressing_;
};

}  // namespace

Values LoadPointers(Value table, int64_t count) {
  Values pointers;
  for (int64_t i = 0; i < count; ++i) {
    pointers.push_back(Load(Advance(table, kPointer, table.builder().Int(kInt64, i)), kPointer));
  }
  return pointers;
}

void EmitKernel(Builder& builder, const KernelPlan& plan, const Values& arrays, Value part,
                Value parts) {
  KernelEmitter(builder, plan, arrays).Emit(part, parts);
}

void DefineKernel(Builder& builder, const std::string& name, const KernelPlan& plan) {
  const Type parameters[] = {kPointer, kInt64, kInt64};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    const int64_t count = plan.fused->parameter_count() + plan.fused->root()->shape().leaf_count();
    EmitKernel(builder, plan, LoadPointers(arguments[0], count), arguments[1], arguments[2]);
    return Value();
  });
}

}  // namespace chorus::compile
