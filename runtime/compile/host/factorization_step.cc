#include "chorus/runtime/compile/host/factorization_step.h"

#include <algorithm>

#include "chorus/runtime/compile/host/factorizer.h"
#include "chorus/runtime/compile/host/team.h"

namespace chorus::compile {
namespace {

// For a thread with matrices of its own, and for one that shares a matrix.
constexpr double kCyclesPerThread = 10000, kCyclesPerSharingThread = 100000;

struct Batch {
  Batch(const hlo::Instruction& call, int max_threads) : count(call.operand(0)->shape().dim(0)) {
    const Shape& a = call.operand(0)->shape();
    const std::vector<Shape>& results = call.shape().elements();
    shape = {.kind = *FactorizationOf(call), .rows = a.dim(2), .columns = a.dim(1)};
    if (shape.kind == Factorization::kQr) {
      shape.reflectors = results[1].dim(1);
    } else if (shape.kind == Factorization::kReflectors) {
      shape.reflectors = call.operand(1)->shape().dim(1);
      shape.vectors = results[0].dim(1);
    } else {
      shape.vectors = results[1].dim(1);
    }
    cycles = static_cast<double>(a.element_count()) * (static_cast<double>(shape.columns) + 100);
    const double least = count > 1 ? kCyclesPerThread : kCyclesPerSharingThread;
    threads = static_cast<int>(std::clamp<double>(cycles / least, 1, max_threads));
    workers = static_cast<int>(std::min<int64_t>(threads, count));
    worker_bytes = a.type() == ElementType::kF32
                       ? Factorizer<float>(shape, {}, nullptr).scratch_bytes()
                       : Factorizer<double>(shape, {}, nullptr).scratch_bytes();
  }

  FactorizationShape shape;
  int64_t count, worker_bytes;
  double cycles;
  /// In all, and with matrices of their own.
  int threads, workers;
};

template <class T>
class FactorizationStep final : public Step {
 public:
  FactorizationStep(const hlo::Instruction& call, const plan::Plan& plan, int vector_bytes,
                    int threads)
      : Step("library", call.name()),
        batch_(call, threads),
        operations_{vector_bytes, batch_.workers == 1 ? batch_.threads : 1},
        arrays_(OperandSlices(call, plan)),
        scratch_(plan.scratch(call)) {
    arrays_.insert(arrays_.end(), plan.slices(call).begin(), plan.slices(call).end());
  }

  absl::Status Run(const Frame& frame) const override {
    const auto parts = static_cast<int>(std::min<int64_t>(batch_.count, 4 * batch_.workers));
    RunParts(batch_.workers, parts, [&](int part, int thread) {
      Factorizer<T> factorizer(batch_.shape, operations_,
                               frame.Address(scratch_) + thread * batch_.worker_bytes);
      for (int64_t i = batch_.count * part / parts; i < batch_.count * (part + 1) / parts; ++i) {
        Factor(frame, factorizer, i);
      }
    });
    return absl::OkStatus();
  }

  double cycles() const override { return batch_.threads == 1 ? batch_.cycles : kUnbounded; }

 private:
  void Factor(const Frame& frame, Factorizer<T>& factorizer, int64_t matrix) const {
    const auto at = [&](size_t k) {
      return reinterpret_cast<T*>(frame.Address(arrays_[k]) +
                                  arrays_[k].size / batch_.count * matrix);
    };
    switch (batch_.shape.kind) {
      case Factorization::kQr:
        return factorizer.Qr(at(0), at(1), at(2));
      case Factorization::kReflectors:
        return factorizer.MultiplyReflectors(at(0), at(1), at(2));
      case Factorization::kSymmetricEigen:
        return factorizer.SymmetricEigen(at(0), at(1), at(2));
      case Factorization::kSingularValues:
        return factorizer.SingularValues(at(0), at(1), at(2), at(3));
    }
  }

  Batch batch_;
  RowOperations<T> operations_;
  /// The operands, and then the results.
  std::vector<plan::Slice> arrays_;
  plan::Slice scratch_;
};

}  // namespace

int64_t FactorizationScratchBytes(const hlo::Instruction& call, int threads) {
  const Batch batch(call, threads);
  return batch.workers * batch.worker_bytes;
}

StepPtr MakeFactorizationStep(const hlo::Instruction& call, const plan::Plan& plan,
                              const Processor& processor, int threads) {
  if (call.operand(0)->shape().type() == ElementType::kF32) {
    return std::make_unique<FactorizationStep<float>>(call, plan, processor.vector_bytes, threads);
  }
  return std::make_unique<FactorizationStep<double>>(call, plan, processor.vector_bytes, threads);
}

}  // namespace chorus::compile
