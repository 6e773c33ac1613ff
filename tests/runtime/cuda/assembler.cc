#include "tests/runtime/cuda/assembler.h"

#include <cstdlib>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/status.h"
#include "tests/support/paths.h"

namespace chorus::testing {

std::string AssemblerComplaints(const std::string& ptx, int architecture) {
  const TemporaryFolder folder;
  if (const absl::Status written = WriteFile(folder / "in.ptx", {ptx}); !written.ok()) {
    return written.ToString();
  }
  const int status = std::system(Cat("cd '", folder.path(),
                                     "' && '" CHORUS_PTXAS "' -O1 --warn-on-spills -arch=sm_",
                                     architecture, " in.ptx -o out.cubin > log 2>&1")
                                     .c_str());
  const std::string log = ReadFile(folder / "log").value_or("no log");
  return status == 0 ? log : Cat("ptxas failed: ", log);
}

}  // namespace chorus::testing
