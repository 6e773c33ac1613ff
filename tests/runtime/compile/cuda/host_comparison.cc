#include "tests/runtime/compile/cuda/host_comparison.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/core/half.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

uint64_t BitsOf(int value, ElementType type) {
  using enum ElementType;
  switch (type) {
    case kPred:
      return value & 1;
    case kF16:
      return FloatToF16(value);
    case kBF16:
      return FloatToBF16(value);
    case kF32:
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    case kF64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    default:
      return IsSigned(type) ? value : std::abs(value);
  }
}

// The first element that differs by more than the two math libraries may, or nothing.
std::string Difference(const Literal& actual, const Literal& expected) {
  if (actual.shape() != expected.shape()) return "the shape is " + actual.shape().ToString();
  if (actual == expected) return "";
  const double tolerance = expected.shape().type() == ElementType::kF64 ? 1e-14 : 1e-6;
  for (int64_t i = 0; i < expected.shape().element_count(); ++i) {
    const double a = actual.AsDouble(i), b = expected.AsDouble(i);
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (std::isfinite(b) && std::abs(a - b) <= tolerance * std::abs(b)) continue;
    return Cat("element ", i, " is ", a, ", not ", b);
  }
  return "";
}

}  // namespace

std::unique_ptr<Runtime> StartCheckingRuntime(const std::string& platform) {
  return Unwrap(Runtime::Start(
      {.platform = platform,
       .compiler = MakeHloCompiler({.cache_folder = "", .poison_dead_buffers = true})}));
}

std::vector<Literal> SmallArguments(const ProgramSignature& signature) {
  std::mt19937 engine(1);
  std::vector<Literal> arguments;
  for (const Shape& shape : signature.parameters) {
    Literal& array = arguments.emplace_back(Unwrap(Literal::Uninitialized(shape)));
    const std::span<std::byte> bytes = array.mutable_bytes();
    const int width = HostByteWidth(shape.type());
    for (size_t offset = 0; offset < bytes.size(); offset += width) {
      const uint64_t bits = BitsOf(static_cast<int>(engine() % 7) - 3, shape.type());
      std::memcpy(&bytes[offset], &bits, width);
    }
  }
  return arguments;
}

void CheckAgainstHost(Client& client, const std::string& module, int runs) {
  INFO(module);
  const std::unique_ptr<Runtime> host = StartCheckingRuntime("host");
  Client reference(*host);
  const Program on_host = Unwrap(reference.Call(LoadProgram{.text = module}));
  const std::vector<Literal> arguments = SmallArguments(on_host.signature);
  const std::vector<Literal> expected = Unwrap(reference.Run(on_host, arguments));

  const Program program = Unwrap(client.Call(LoadProgram{.text = module}));
  while (runs-- > 0) {
    const std::vector<Literal> actual = Unwrap(client.Run(program, arguments));
    REQUIRE(actual.size() == expected.size());
    for (size_t i = 0; i < actual.size(); ++i) CHECK(Difference(actual[i], expected[i]) == "");
  }
  REQUIRE_OK(client.Call(Unload{program.id}));
}

}  // namespace chorus::testing
