#pragma once

#include <string_view>

namespace chorus::compile {

/// The bitcode of NVIDIA's math library, embedded so that running a program needs no toolkit.
std::string_view Libdevice();

}  // namespace chorus::compile
