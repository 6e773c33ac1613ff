#include "chorus/runtime/compile/host/processor.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace chorus::compile {
namespace {

std::string Take(char* message) {
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

Processor Native() {
  Processor processor{Take(LLVMGetHostCPUName()), Take(LLVMGetHostCPUFeatures())};
  const auto has = [&](const std::string& feature) {
    return (processor.features + ",").find("+" + feature + ",") != std::string::npos;
  };
  if (has("avx2") && has("fma")) processor.vector_bytes = 32;
  if (has("avx512bw") && has("avx512dq") && has("avx512vl")) processor.vector_bytes = 64;
  // Intel's cores have the instruction too, but at half the rate or less.
  processor.multiplies_pairs =
      processor.vector_bytes == 64 && has("avx512bf16") && processor.name.starts_with("znver");
  processor.level2_bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return processor;
}

}  // namespace

Processor Processor::Detect() {
  static const Processor native = Native();  // Asking is slow in a virtual machine.
  const char* variable = std::getenv("CHORUS_MAX_ISA");
  const std::string limit = variable == nullptr ? "" : variable;
  if (limit == "avx2" && native.vector_bytes > 32)
    return {"x86-64-v3", "", 32, native.level2_bytes};
  if (limit == "sse4" && native.vector_bytes > 16)
    return {"x86-64-v2", "", 16, native.level2_bytes};
  return native;
}

}  // namespace chorus::compile
