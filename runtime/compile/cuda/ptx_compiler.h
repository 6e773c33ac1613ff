#pragma once

#include <absl/status/statusor.h>
#include <llvm-c/Types.h>

#include <string>

namespace chorus::compile {

/// Names all that the PTX for a device depends on besides its IR, for cache keys.
std::string DescribePtxTarget(int architecture);

/// Optimises `module` in place, with the parts of libdevice that it calls, and gives PTX for
/// devices of `architecture`, such as 86, and newer. Safe on several threads, for other contexts.
absl::StatusOr<std::string> CompileToPtx(LLVMModuleRef module, int architecture);

}  // namespace chorus::compile
