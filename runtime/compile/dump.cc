#include "chorus/runtime/compile/dump.h"

#include <cstdlib>

#include "chorus/runtime/core/file.h"

namespace chorus::compile {
namespace {

const char* Folder() { return std::getenv("CHORUS_DUMP_DIR"); }

}  // namespace

bool Dumping() { return Folder() != nullptr && *Folder() != '\0'; }

void Dump(const std::string& name, std::string_view contents) {
  if (Dumping()) WriteFile(Folder() + ("/" + name), {contents}).IgnoreError();
}

}  // namespace chorus::compile
