#include "chorus/runtime/compile/cuda/libdevice.h"

// clang-format off
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "chorus_libdevice_begin:\n"
    ".incbin \"" CHORUS_LIBDEVICE "\"\n"
    "chorus_libdevice_end:\n"
    ".popsection\n");
// clang-format on

extern "C" [[gnu::visibility("hidden")]] const char chorus_libdevice_begin[];
extern "C" [[gnu::visibility("hidden")]] const char chorus_libdevice_end[];

namespace chorus::compile {

std::string_view Libdevice() { return {&chorus_libdevice_begin[0], &chorus_libdevice_end[0]}; }

}  // namespace chorus::compile
