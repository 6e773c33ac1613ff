#include "tests/runtime/compile/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <thread>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/host_platform.h"

namespace chorus::testing {
namespace {

// Poisoned memory, between pages that cannot be touched.
class GuardedMemory {
 public:
  explicit GuardedMemory(int64_t size) {
    const int64_t page = sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
    length_ = usable + 2 * page;
    mapping_ = static_cast<std::byte*>(
        mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE);
    std::memset(mapping_ + page, 0xff, usable);
    memory_ = {mapping_ + page + usable - (size + 63) / 64 * 64, size};
  }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory() { munmap(mapping_, length_); }

  DeviceMemory memory() const { return memory_; }
  bool overrun() const {
    const auto* bytes = static_cast<const uint8_t*>(memory_.address);
    for (int64_t i = memory_.size; i % 64 != 0; ++i) {
      if (bytes[i] != 0xff) return true;
    }
    return false;
  }

 private:
  std::byte* mapping_;
  size_t length_;
  DeviceMemory memory_;
};

int32_t* SizesIn(const Shape& shape, DeviceMemory memory) {
  return static_cast<int32_t*>(memory.Slice(shape.AtBounds().device_bytes(), 0).address);
}

void Upload(const Literal& value, const Shape& shape, DeviceMemory memory) {
  auto* bytes = static_cast<uint8_t*>(memory.address);
  const int bits = BitWidth(shape.type());
  if (IsSubByte(shape.type())) {
    std::memset(bytes, 0, shape.AtBounds().device_bytes());
    for (size_t i = 0; i < value.bytes().size(); ++i) {
      bytes[i * bits / 8] |= (static_cast<uint8_t>(value.bytes()[i]) & ((1 << bits) - 1))
                             << (i * bits % 8);
    }
  } else if (!value.bytes().empty()) {
    std::memcpy(bytes, value.bytes().data(), std::min<size_t>(value.bytes().size(), memory.size));
  }
  if (!shape.is_dynamic()) return;
  const std::vector<int32_t> sizes(value.shape().dims().begin(), value.shape().dims().end());
  std::memcpy(static_cast<void*>(SizesIn(shape, memory)), sizes.data(), sizes.size() * 4);
}

Literal Download(const Shape& shape, DeviceMemory memory) {
  if (shape.is_token()) return Literal::Token();
  std::vector<int32_t> sizes(shape.rank());
  if (shape.is_dynamic())
    std::memcpy(sizes.data(), static_cast<void*>(SizesIn(shape, memory)), sizes.size() * 4);
  Literal value = *Literal::Zeros(
      shape.is_dynamic() ? Shape(shape.type(), {sizes.begin(), sizes.end()}) : shape);
  const auto* bytes = static_cast<const uint8_t*>(memory.address);
  const std::span<std::byte> to = value.mutable_bytes();
  const int bits = BitWidth(shape.type());
  for (size_t i = 0; IsSubByte(shape.type()) && i < to.size(); ++i) {
    const auto top = static_cast<uint8_t>(bytes[i * bits / 8] << (8 - bits - i * bits % 8));
    to[i] = static_cast<std::byte>((IsSigned(shape.type()) ? static_cast<int8_t>(top) : top) >>
                                   (8 - bits));
  }
  if (!IsSubByte(shape.type()) && !to.empty()) std::memcpy(to.data(), bytes, to.size());
  return value;
}

}  // namespace

Machine::Machine(MachineOptions options) : options_(std::move(options)) {
  const auto platform = MakeHostPlatform(options_.replicas * options_.threads);
  executors_ = *platform->CreateExecutors(options_.replicas);
  collectives_ = *platform->CreateCollectives(executors_);
}

absl::StatusOr<std::shared_ptr<const Executable>> Machine::Compile(std::string_view text) const {
  return MakeHloCompiler(options_.compiler)
      ->Compile(text, {executors_, options_.replicas, &options_.kernels});
}

absl::StatusOr<Literals> Machine::RunReplica(const Executable& program, int replica,
                                             const Literals& arguments,
                                             Communicator& communicator) {
  std::deque<GuardedMemory> owned;
  const ProgramSignature& signature = program.signature();
  const std::vector<Shape> inputs = Shape::Tuple(signature.parameters).Leaves();
  const std::vector<Shape> outputs = signature.result.Leaves();
  if (arguments.size() != inputs.size()) return InvalidArgument("wrong number of arguments");
  std::vector<DeviceMemory> parameters, results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parameters.push_back(owned.emplace_back(inputs[i].device_bytes()).memory());
    Upload(*arguments[i].RowMajor(), inputs[i], parameters.back());
  }
  for (const Shape& shape : outputs)
    results.push_back(owned.emplace_back(shape.device_bytes()).memory());
  for (const Alias& alias : signature.aliases)
    results[alias.result_leaf] = parameters[alias.parameter_leaf];

  CHORUS_ASSIGN_OR_RETURN(const auto queue, executors_[replica]->CreateQueue());
  ExecutionContext context{replica, options_.replicas, parameters, results};
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    context.scratch[kind] = owned.emplace_back(program.needs().scratch_bytes[kind]).memory();
  }
  context.queue = queue.get();
  context.cancellation = &cancellation;
  context.feeds = feeds;
  context.communicator = &communicator;
  context.observer = observer;
  CHORUS_RETURN_IF_ERROR(program.Run(context));
  for (const GuardedMemory& memory : owned) {
    if (memory.overrun()) return Internal("the program wrote past the end of a buffer");
  }
  Literals values;
  for (size_t i = 0; i < outputs.size(); ++i) values.push_back(Download(outputs[i], results[i]));
  return values;
}

absl::StatusOr<std::vector<Literals>> Machine::RunAll(const Executable& program,
                                                      const std::vector<Literals>& arguments) {
  const auto session = collectives_->Begin(cancellation);
  std::vector<absl::StatusOr<Literals>> results(options_.replicas);
  const auto run = [&](int replica) {
    results[replica] =
        RunReplica(program, replica, arguments[replica], session->communicator(replica));
    session->Leave(replica);
  };
  std::vector<std::jthread> others;
  for (int replica = 1; replica < options_.replicas; ++replica) others.emplace_back(run, replica);
  run(0);
  others.clear();
  std::vector<Literals> values;
  for (auto& result : results) {
    CHORUS_ASSIGN_OR_RETURN(values.emplace_back(), std::move(result));
  }
  return values;
}

absl::StatusOr<Literals> Machine::Run(std::string_view text, const Literals& arguments) {
  CHORUS_ASSIGN_OR_RETURN(const auto program, Compile(text));
  CHORUS_ASSIGN_OR_RETURN(const auto results, RunAll(*program, {arguments}));
  return results[0];
}

std::string Difference(const Literal& got, const Literal& want, double tolerance) {
  const auto both = [&] { return Cat("got ", got.ToString(24), ", want ", want.ToString(24)); };
  if (!got.shape().Compatible(want.shape())) return both();
  if (!IsFloat(want.shape().type())) return got == want ? "" : both();
  if (BitWidth(want.shape().type()) == 16) tolerance = std::max(tolerance, 1e-2);
  double error = 0, norm = 0;
  for (int64_t i = 0; i < want.shape().element_count(); ++i) {
    const double a = got.AsDouble(i), b = want.AsDouble(i);
    if (std::isfinite(b)) {
      error = std::hypot(error, a - b), norm = std::hypot(norm, b);
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return Cat("element ", i, " is ", a, ", not ", b);
    }
  }
  return error <= tolerance * norm + 1e-12 ? "" : Cat("error ", error, " of ", norm, ": ", both());
}

std::string CaseFailure(const std::string& folder, const MachineOptions& options) {
  const auto check = [&]() -> absl::Status {
    CHORUS_ASSIGN_OR_RETURN(const std::string text, ReadFile(folder + "/module.hlo"));
    CHORUS_ASSIGN_OR_RETURN(const std::string settings, ReadFile(folder + "/case.json"));
    const size_t field = settings.find("\"tolerance\":");
    const double tolerance =
        field == std::string::npos ? 1e-4 : std::stod(settings.substr(field + 12));
    Machine machine(options);
    CHORUS_ASSIGN_OR_RETURN(const auto program, machine.Compile(text));
    Literals arguments;
    for (const Shape& shape : Shape::Tuple(program->signature().parameters).Leaves()) {
      const std::string path = Cat(folder, "/inputs/", arguments.size(), ".npy");
      CHORUS_ASSIGN_OR_RETURN(arguments.emplace_back(), ReadNpy(path, shape.type()));
    }
    if (program->needs().infeed || program->needs().outfeed) return Unimplemented("feeds");
    CHORUS_ASSIGN_OR_RETURN(const auto results, machine.RunAll(*program, {arguments}));
    for (size_t k = 0; k < results[0].size(); ++k) {
      const Literal& got = results[0][k];
      CHORUS_ASSIGN_OR_RETURN(const Literal want,
                              ReadNpy(Cat(folder, "/expected/", k, ".npy"), got.shape().type()));
      const std::string difference = Difference(got, *want.RowMajor(), tolerance);
      if (!difference.empty()) return Internal("result ", k, ": ", difference);
    }
    return absl::OkStatus();
  };
  return std::string(check().message());
}

ScopedVariable::ScopedVariable(const char* name, const char* value) : name_(name) {
  setenv(name, value, 1);
}
ScopedVariable::~ScopedVariable() { unsetenv(name_); }

}  // namespace chorus::testing
