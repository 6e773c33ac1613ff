#include <algorithm>
#include <optional>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;

/// What is done about updates that may have the same target.
enum class Conflicts {
  kImpossible,
  /// The updates replace, and an election among them lets the last one win, as on the host.
  kLastWins,
  /// They are combined atomically, in any order.
  kAtomic,
  /// Their order may matter, or several arrays change at once, so one thread does all.
  kSerial,
};

const Shape& UpdateShape(const Instruction& scatter) { return scatter.operands().back()->shape(); }

Conflicts ConflictsOf(const Instruction& scatter) {
  if (MostUpdatesPerElement(scatter) == 1) return Conflicts::kImpossible;
  const int arity = ScatterArity(scatter);
  bool replaces = UpdateShape(scatter).element_count() >> 32 == 0;
  for (int i = 0; i < arity; ++i)
    replaces &= scatter.callee()->parameter(i)->uses().empty() &&
                !scatter.callee()->parameter(i)->is_root();
  if (replaces) return Conflicts::kLastWins;
  const hlo::Computation& combiner = *scatter.callee();
  const bool commutes = SimpleReducer(combiner) || Subtracts(combiner) ||
                        (arity == 1 && combiner.parameter(1)->uses().empty());
  return commutes ? Conflicts::kAtomic : Conflicts::kSerial;
}

int64_t BallotBytes(const Instruction& scatter) {
  return scatter.operand(0)->shape().element_count() * 4;
}

std::optional<LLVMAtomicRMWBinOp> NativeAtomic(const Instruction& scatter) {
  const ElementType type = scatter.shape().type();
  if (BitWidth(type) < 32) return std::nullopt;
  const std::optional<hlo::Opcode> opcode = SimpleReducer(*scatter.callee());
  if (opcode == hlo::Opcode::kAdd)
    return IsFloat(type) ? LLVMAtomicRMWBinOpFAdd : LLVMAtomicRMWBinOpAdd;
  if (IsFloat(type)) return std::nullopt;
  if (opcode == hlo::Opcode::kMaximum)
    return IsSigned(type) ? LLVMAtomicRMWBinOpMax : LLVMAtomicRMWBinOpUMax;
  if (opcode == hlo::Opcode::kMinimum)
    return IsSigned(type) ? LLVMAtomicRMWBinOpMin : LLVMAtomicRMWBinOpUMin;
  return std::nullopt;
}

/// One element of a scatter's updates.
class Update {
 public:
  Update(const Instruction& scatter, const Parameters& parameters, Value number)
      : scatter_(scatter), parameters_(parameters), emitter_(parameters.builder, parameters.reads) {
    Addressing& addressing = emitter_.addressing();
    const Shape& updates = UpdateShape(scatter);
    place_ = {addressing.atoms().Delinearize(
        addressing.Bind(number, 0, updates.element_count() - 1), updates.dims())};
    target_ = emitter_.ScatterTarget(scatter, place_);
  }

  void IfInBounds(absl::FunctionRef<void()> then) {
    Builder& builder = parameters_.builder;
    builder.If(target_.exists ? target_.exists : builder.Int(kBool, 1), then);
  }

  /// The row-major position of the target.
  Value Offset() {
    Addressing& addressing = emitter_.addressing();
    return addressing.ValueOf(addressing.atoms().Linearize(target_.place.index, ShapeOf(0).dims()));
  }

  void ApplyAlone() {
    Values arguments;
    const int arity = ScatterArity(scatter_);
    for (int i = 0; i < arity; ++i) {
      arguments.push_back(emitter_.addressing().LoadElement(parameters_.writes[i], ShapeOf(i),
                                                            target_.place, true));
    }
    for (int i = 0; i < arity; ++i) arguments.push_back(NewValue(i));
    const Values results = Apply(parameters_.builder, *scatter_.callee(), arguments);
    for (int i = 0; i < arity; ++i) {
      emitter_.addressing().StoreElement(parameters_.writes[i], ShapeOf(i), target_.place,
                                         results[i]);
    }
  }

  void ApplyAtomically() {
    const Value array = parameters_.writes[0];
    const Value value = NewValue(0);
    if (const auto operation = NativeAtomic(scatter_)) {
      return Atomic(*operation, Advance(array, value.type, Offset()), value);
    }
    const ElementType type = ShapeOf(0).type();
    AtomicUpdate(array, Offset(), BitWidth(type), [&](Value bits) {
      return ToBits(
          Apply(parameters_.builder, *scatter_.callee(), {FromBits(bits, type), value})[0], type);
    });
  }

 private:
  const Shape& ShapeOf(int array) const { return scatter_.operand(array)->shape(); }
  Value NewValue(int array) {
    return emitter_.Evaluate(*scatter_.operand(ScatterArity(scatter_) + 1 + array), place_);
  }

  const Instruction& scatter_;
  const Parameters& parameters_;
  Emitter emitter_;
  Place place_;
  Addressing::Guarded target_;
};

}  // namespace

int64_t ScatterScratchBytes(const Instruction& fusion) {
  const Instruction& scatter = HeroOf(fusion);
  return ConflictsOf(scatter) == Conflicts::kLastWins ? BallotBytes(scatter) : 0;
}

void WriteScatter(KernelWriter& writer) {
  const Instruction& scatter = HeroOf(writer.instruction());
  const int64_t count = UpdateShape(scatter).element_count();
  if (count == 0) return;
  Slices writes = writer.results();
  writer.CountTraffic(UpdateShape(scatter).device_bytes());  // The targets are read too.
  const auto for_each_update =
      [&](absl::FunctionRef<void(Update&, const Parameters&, Value)> body) {
        writer.AddItems(count, {writer.operands(), writes}, [&](const Parameters& p, Value number) {
          Update update(scatter, p, number);
          update.IfInBounds([&] { body(update, p, Cast(number, kInt32)); });
        });
      };
  const auto ballot = [](Update& update, const Parameters& p) {
    return Advance(p.writes.back(), kInt32, update.Offset());
  };

  switch (ConflictsOf(scatter)) {
    case Conflicts::kImpossible:
      return for_each_update([](Update& update, const Parameters&, Value) { update.ApplyAlone(); });
    case Conflicts::kAtomic:
      return for_each_update(
          [](Update& update, const Parameters&, Value) { update.ApplyAtomically(); });
    case Conflicts::kLastWins:
      // Only the ballots of targets are touched, so the time does not depend on the array's size.
      writes.push_back(writer.TakeScratch(BallotBytes(scatter)));
      writer.CountTraffic(4 * std::min(4 * count, BallotBytes(scatter)));
      for_each_update([&](Update& update, const Parameters& p, Value) {
        Store(ballot(update, p), p.builder.Int(kInt32, 0));
      });
      for_each_update([&](Update& update, const Parameters& p, Value number) {
        Atomic(LLVMAtomicRMWBinOpUMax, ballot(update, p), number);
      });
      return for_each_update([&](Update& update, const Parameters& p, Value number) {
        p.builder.If(Equal(LoadMutable(ballot(update, p), kInt32), number),
                     [&] { update.ApplyAlone(); });
      });
    case Conflicts::kSerial:
      return writer.AddItems(1, {writer.operands(), writes}, [&](const Parameters& p, Value) {
        Builder& b = p.builder;
        b.Loop(b.scope(), b.Int(kInt64, 0), b.Int(kInt64, count), {},
               [&](Value number, const Values&) {
                 Update update(scatter, p, number);
                 update.IfInBounds([&] { update.ApplyAlone(); });
                 return Values();
               });
      });
  }
}

}  // namespace chorus::compile
