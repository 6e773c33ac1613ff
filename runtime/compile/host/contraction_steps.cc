#include "chorus/runtime/compile/host/contraction_steps.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <variant>

#include "chorus/runtime/compile/host/gemm.h"
#include "chorus/runtime/compile/host/gemm_callbacks.h"
#include "chorus/runtime/compile/host/narrow_gemm.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/host/padding_repair.h"
#include "chorus/runtime/compile/host/skinny_gemm.h"
#include "chorus/runtime/compile/host/skinny_kernel.h"
#include "chorus/runtime/compile/host/winograd.h"
#include "chorus/runtime/compile/index/access.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Routine = std::variant<Gemm, NarrowGemm, SkinnyGemm, Winograd>;

// Weights up to this many times the size of the second caches are partly there, and the rest is
// near.
constexpr int64_t kCachedLevel2s = 4;

Routine Choose(const OutlinedContraction& outlined, const Processor& processor, int threads) {
  if (outlined.routine == kWinograd) return Winograd(outlined.product, processor, threads);
  if (outlined.routine == kSkinny) return SkinnyGemm(outlined.shape, processor, threads);
  if (!outlined.produced && NarrowGemm::Suits(outlined.shape, processor))
    return NarrowGemm(outlined.shape, processor, threads);
  return Gemm(outlined.shape, processor, threads, outlined.produced);
}

// Where an operand starts, which for a dynamic slice is known only during an execution.
class Origin {
 public:
  Origin(const ContractionLoops::Source& source, const std::vector<plan::Slice>& inputs) {
    if (source.array->opcode() != hlo::Opcode::kParameter) return;
    array_ = inputs[source.array->parameter_number()];
    for (const ContractionLoops::Start& start : source.starts) {
      starts_.push_back(
          {inputs[start.scalar->parameter_number()], start.variable->max,
           source.offset.FactorOf(start.variable) * BitWidth(source.array->shape().type())});
    }
  }

  const plan::Slice& array() const { return array_; }
  const std::byte* In(const Frame& frame) const {
    int64_t bits = 0;
    for (const Start& start : starts_) {
      int32_t value = 0;
      std::memcpy(&value, frame.Address(start.scalar), sizeof value);
      bits += std::clamp<int64_t>(value, 0, start.limit) * start.bits;
    }
    return frame.Address(array_) + bits / 8;
  }

 private:
  struct Start {
    plan::Slice scalar;
    int64_t limit, bits;
  };
  plan::Slice array_;
  std::vector<Start> starts_;
};

struct Functions {
  const Jit::Function *produce = nullptr, *skinny = nullptr, *epilogue = nullptr;
};

class ContractionStep final : public Step {
 public:
  ContractionStep(const Instruction& fusion, const plan::Plan& plan,
                  const OutlinedContraction& outlined, Routine routine, Functions functions)
      : Step("library", fusion.name()),
        routine_(std::move(routine)),
        functions_(functions),
        slices_(OperandSlices(fusion, plan)),
        inputs_(slices_.size()),
        a_(outlined.a, slices_),
        b_(outlined.b, slices_),
        result_(plan.slice(fusion)),
        scratch_(plan.scratch(fusion)) {
    if (const Instruction& product = outlined.product; !product.attributes().padding.empty()) {
      const bool input_is_a = outlined.loops.column_operand() == 1;
      repair_.emplace(outlined.shape, input_is_a,
                      (input_is_a ? outlined.a : outlined.b).array->shape(),
                      product.attributes().padding,
                      (input_is_a ? outlined.b : outlined.a).array->shape().element_count());
    }
    if (outlined.epilogue != nullptr) {
      for (const Instruction* operand : outlined.epilogue->operands()) {
        const bool is_sums = operand == &outlined.sums;
        slices_.push_back(is_sums ? result_ : slices_[operand->parameter_number()]);
        if (!is_sums && slices_.back().size == result_.size) residual_ = slices_.back();
      }
      slices_.push_back(result_);
    }
    // A temporary array may have yet to be written.
    if (plan.allocations()[b_.array().allocation].kind == plan::AllocationKind::kTemporary) return;
    std::visit(
        [&](const auto& x) {
          if constexpr (requires { x.FirstRead(0); }) {
            for (int thread = 0; thread < x.threads(); ++thread)
              first_reads_.push_back(x.FirstRead(thread));
          }
        },
        routine_);
  }

  absl::Status Run(const Frame& frame) const override {
    auto** arrays = static_cast<std::byte**>(__builtin_alloca(slices_.size() * sizeof(std::byte*)));
    for (size_t i = 0; i < slices_.size(); ++i) arrays[i] = frame.Address(slices_[i]);
    const ContractionOperands operands = {
        .a = a_.In(frame),
        .b = b_.In(frame),
        .c = frame.Address(result_),
        .scratch = frame.Address(scratch_),
        .arrays = arrays,
        .produce = Address<ProduceFunction>(functions_.produce),
        .skinny = Address<SkinnyFunction>(functions_.skinny),
        .epilogue_arrays = arrays + inputs_,
        .epilogue = Address<EpilogueFunction>(functions_.epilogue),
        .residual = residual_ ? frame.Address(*residual_) : nullptr,
        .next =
            next_ == nullptr ? Lookahead() : Lookahead{next_->b_.In(frame), next_->first_reads_},
        .backwards = !runs_.empty() && runs_[frame.device]++ % 2 != 0};
    std::visit([&](const auto& x) { x.Run(operands); }, routine_);
    if (repair_) repair_->Run(operands);
    return absl::OkStatus();
  }
  double cycles() const override {
    return std::visit([](const auto& x) { return x.threads() == 1 ? x.cycles() : kUnbounded; },
                      routine_);
  }

  int64_t weights_bytes() const { return b_.array().size; }
  bool has_first_reads() const { return !first_reads_.empty() && first_reads_[0].bytes > 0; }
  void set_next(const ContractionStep* next) { next_ = next; }
  /// Makes every other run go backwards.
  void Alternate(int devices) { runs_.resize(devices); }

 private:
  template <class Signature>
  static Signature* Address(const Jit::Function* function) {
    return function == nullptr ? nullptr : function->as<Signature>();
  }

  Routine routine_;
  Functions functions_;
  std::optional<PaddingRepair> repair_;
  // The fusion's `inputs_`, and then the epilogue's arrays.
  std::vector<plan::Slice> slices_;
  size_t inputs_;
  Origin a_, b_;
  plan::Slice result_, scratch_;
  std::optional<plan::Slice> residual_;
  std::vector<Stripes> first_reads_;
  const ContractionStep* next_ = nullptr;
  mutable std::vector<uint8_t> runs_;
};

double CodeSize(const hlo::Computation& fused) {
  double size = 0;
  for (const Instruction* x : fused.instructions()) size += IsFold(*x) ? 0 : OperationCost(*x);
  return size;
}

}  // namespace

int64_t ContractionSteps::ScratchBytes(const Instruction& fusion) const {
  AtomPool atoms;
  return std::visit([](const auto& x) { return x.scratch_bytes(); },
                    Choose(OutlinedContraction(atoms, fusion), processor_, threads_));
}

const Jit::Function* ContractionSteps::Generate(const hlo::Computation& fused, int64_t detail,
                                                double size, Jit::Generator generator) {
  const Jit::Function*& function = functions_[{&distinct_.Representative(fused), detail}];
  if (function == nullptr) function = jit_.Add(std::move(generator), size);
  return function;
}

StepPtr ContractionSteps::Make(const Instruction& fusion, const plan::Plan& plan) {
  AtomPool atoms;
  const OutlinedContraction outlined(atoms, fusion);
  const hlo::Computation& fused = *fusion.callee();
  Functions functions;
  if (outlined.routine == kSkinny) {
    functions.skinny = Generate(fused, -1, 40 + 4 * CodeSize(fused),
                                [this, &fusion](Builder& builder, const std::string& name) {
                                  DefineSkinnyKernel(builder, name, fusion, processor_);
                                });
  } else if (outlined.produced) {
    functions.produce =
        Generate(fused, 0, 20, [this, &fusion](Builder& builder, const std::string& name) {
          DefineProducer(builder, name, fusion, processor_);
        });
  }
  if (outlined.epilogue != nullptr) {
    const hlo::Computation& epilogue = *outlined.epilogue->callee();
    const int64_t columns = Size(outlined.shape.columns);
    functions.epilogue =
        Generate(epilogue, columns, 15 + CodeSize(epilogue),
                 [this, &epilogue, columns](Builder& builder, const std::string& name) {
                   DefineEpilogue(builder, name, epilogue, columns, processor_);
                 });
  }
  return std::make_unique<ContractionStep>(fusion, plan, outlined,
                                           Choose(outlined, processor_, threads_), functions);
}

void ContractionSteps::Chain(const Steps& steps) const {
  std::vector<ContractionStep*> contractions;
  int64_t bytes = 0;
  for (const StepPtr& step : steps) {
    auto* contraction = dynamic_cast<ContractionStep*>(step.get());
    if (contraction == nullptr) continue;
    contractions.push_back(contraction);
    bytes += contraction->weights_bytes();
  }
  const bool is_cached = bytes <= kCachedLevel2s * processor_.level2_bytes * threads_;
  const ContractionStep* next = nullptr;
  for (auto it = contractions.rbegin(); it != contractions.rend(); ++it) {
    is_cached ? (*it)->Alternate(devices_) : (*it)->set_next(next);
    if ((*it)->has_first_reads()) next = *it;
  }
}

}  // namespace chorus::compile
