#include "chorus/runtime/cuda/shared_library.h"

#include <dlfcn.h>

#include "chorus/runtime/core/status.h"

namespace chorus::cuda {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(const std::string& soname) {
  void* handle = dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return Unavailable(dlerror());
  return SharedLibrary(soname, handle);
}

void* SharedLibrary::Find(const char* name) {
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr) status_.Update(Unavailable(soname_, " is too old: it lacks ", name));
  return symbol;
}

}  // namespace chorus::cuda
