#include "chorus/runtime/compile/cuda/ptx_compiler.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <string_view>

#include "chorus/runtime/compile/cuda/libdevice.h"
#include "chorus/runtime/compile/memory_guard.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

constexpr char kTriple[] = "nvptx64-nvidia-cuda";
// The first version with room for 4095 parameters.
constexpr char kFeatures[] = "+ptx81";
constexpr int kOldestArchitecture = 70;
// The builder has already hoisted and shared what it can, and the driver's compiler unrolls and
// schedules. What is left is narrowing index arithmetic and proving alignment for vector accesses.
constexpr char kPasses[] =
    "function(nvvm-reflect,nvvm-intr-range),cgscc(inline),globaldce,"
    "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,correlated-propagation,"
    "instcombine<no-verify-fixpoint>,simplifycfg,infer-alignment),cgscc(function-attrs)";

// The driver compiles PTX for any newer device.
std::string Processor(int architecture) {
  return Cat("sm_", architecture >= 90 ? 90 : architecture >= 80 ? 80 : kOldestArchitecture);
}

LLVMTargetRef NvptxTarget() {
  static const LLVMTargetRef target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return LLVMGetTargetFromName("nvptx64");
  }();
  return target;
}

template <class Visit>
void ForEachFunction(LLVMModuleRef module, Visit visit) {
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f != nullptr; f = LLVMGetNextFunction(f))
    visit(f);
}

absl::Status LinkLibdevice(LLVMModuleRef module) {
  bool needed = false;
  ForEachFunction(module, [&](LLVMValueRef function) {
    needed |= LLVMIsDeclaration(function) && LLVMGetIntrinsicID(function) == 0;
  });
  if (!needed) return absl::OkStatus();

  const std::string_view bitcode = Libdevice();
  LLVMModuleRef library = nullptr;
  if (LLVMGetBitcodeModuleInContext2(
          LLVMGetModuleContext(module),
          LLVMCreateMemoryBufferWithMemoryRange(bitcode.data(), bitcode.size(), "libdevice", 0),
          &library)) {
    return Internal("LLVM cannot read libdevice");
  }
  LLVMSetTarget(library, kTriple);
  LLVMSetDataLayout(library, LLVMGetDataLayoutStr(module));
  const auto set_linkage = [](LLVMModuleRef where, LLVMLinkage linkage) {
    ForEachFunction(where, [&](LLVMValueRef function) {
      if (LLVMIsDeclaration(function) || LLVMGetFunctionCallConv(function) == LLVMPTXKernelCallConv)
        return;
      LLVMSetLinkage(function, linkage);
    });
  };
  // With this linkage, only the functions that are called get read.
  set_linkage(library, LLVMLinkOnceODRLinkage);
  if (LLVMLinkModules2(module, library)) return Internal("LLVM cannot link libdevice");
  set_linkage(module, LLVMInternalLinkage);
  return absl::OkStatus();
}

}  // namespace

std::string DescribePtxTarget(int architecture) {
  unsigned major = 0, minor = 0, patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  static const size_t libdevice = std::hash<std::string_view>()(Libdevice());
  return Cat(Processor(architecture), kFeatures, kPasses, major, ".", minor, ".", patch, "/",
             libdevice);
}

absl::StatusOr<std::string> CompileToPtx(LLVMModuleRef module, int architecture) {
  if (architecture < kOldestArchitecture) {
    return Unimplemented("the GPU is sm_", architecture, ", and programs need sm_",
                         kOldestArchitecture, " or newer");
  }
  const Owned<LLVMTargetMachineRef, LLVMDisposeTargetMachine> machine(
      LLVMCreateTargetMachine(NvptxTarget(), kTriple, Processor(architecture).c_str(), kFeatures,
                              LLVMCodeGenLevelDefault, LLVMRelocDefault, LLVMCodeModelDefault));
  const Owned<LLVMTargetDataRef, LLVMDisposeTargetData> layout(
      LLVMCreateTargetDataLayout(machine.get()));
  LLVMSetTarget(module, kTriple);
  LLVMSetModuleDataLayout(module, layout.get());
  CHORUS_RETURN_IF_ERROR(LinkLibdevice(module));

  const Owned<LLVMPassBuilderOptionsRef, LLVMDisposePassBuilderOptions> options(
      LLVMCreatePassBuilderOptions());
  if (LLVMErrorRef error = LLVMRunPasses(module, kPasses, machine.get(), options.get())) {
    const Owned<char*, LLVMDisposeErrorMessage> message(LLVMGetErrorMessage(error));
    return Internal("optimising a kernel: ", message.get());
  }
  char* error = nullptr;
  LLVMMemoryBufferRef text = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module, LLVMAssemblyFile, &error, &text)) {
    const Owned<char*, LLVMDisposeMessage> message(error);
    return Internal("generating PTX: ", message.get());
  }
  const Owned<LLVMMemoryBufferRef, LLVMDisposeMemoryBuffer> owned(text);
  return std::string(LLVMGetBufferStart(text), LLVMGetBufferSize(text));
}

}  // namespace chorus::compile
