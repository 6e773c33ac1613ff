// cuDNN in a build without its header.

#include "chorus/runtime/compile/cuda/library.h"
#include "chorus/runtime/cuda/libraries.h"

namespace chorus::compile {
namespace {

class AbsentCudnn final : public Library {
 public:
  void Lower(hlo::Instruction& instruction) override {
    if (instruction.opcode() == hlo::Opcode::kConvolution && IsFloat(instruction.shape().type())) {
      constexpr auto kName = cuda::LibraryName::kCudnn;
      cuda::ReportFallback(kName, cuda::OpenLibrary(kName).status());
    }
  }
  bool Claims(const hlo::Instruction&) const override { return false; }
  int64_t ScratchBytes(const hlo::Instruction&) const override { return 0; }
  StepPtr MakeStep(const hlo::Instruction&, const plan::Plan&) const override { return nullptr; }
};

}  // namespace

std::unique_ptr<Library> MakeCudnn(Gpus, bool) { return std::make_unique<AbsentCudnn>(); }

}  // namespace chorus::compile
