#include "tests/runtime/compile/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <numeric>
#include <thread>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/host_platform.h"

namespace chorus::testing {
namespace {

// Poisoned memory, as close as `alignment` allows to a page that cannot be touched.
class GuardedMemory {
 public:
  explicit GuardedMemory(int64_t size, int64_t alignment = 64, int64_t gap = 0) {
    const int64_t page = sysconf(_SC_PAGESIZE), usable = (size + gap + page - 1) / page * page;
    length_ = usable + 2 * page;
    mapping_ = static_cast<std::byte*>(
        mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE);
    std::memset(mapping_ + page, 0xff, usable);
    memory_ = {mapping_ + page + usable - (size + gap + alignment - 1) / alignment * alignment,
               size};
    first_ = mapping_ + page;
    last_ = first_ + usable;
  }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory() { munmap(mapping_, length_); }

  DeviceMemory memory() const { return memory_; }
  bool overrun() const {
    const auto* start = static_cast<const std::byte*>(memory_.address);
    const auto written = [](std::byte byte) { return byte != std::byte{0xff}; };
    return std::any_of(first_, start, written) || std::any_of(start + memory_.size, last_, written);
  }

 private:
  std::byte* mapping_;
  const std::byte *first_, *last_;  // The ends of the pages that can be touched.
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
      ->Compile(text, {executors_, assumed_replicas.value_or(options_.replicas), &options_.kernels,
                       true, &compile_cancellation});
}

absl::StatusOr<Literals> Machine::RunReplica(const Executable& program, Executor& executor,
                                             const Literals& arguments, ExecutionContext context) {
  std::deque<GuardedMemory> owned;
  const ProgramSignature& signature = program.signature();
  const std::vector<Shape> inputs = Shape::Tuple(signature.parameters).Leaves();
  const std::vector<Shape> outputs = signature.result.Leaves();
  if (arguments.size() != inputs.size()) return InvalidArgument("wrong number of arguments");
  const auto allocate = [&](const Shape& leaf) {
    const int64_t size = leaf.device_bytes(), element = std::max(BitWidth(leaf.type()) / 8, 1);
    const int64_t alignment = std::max(element, program.needs().alignment);
    const bool misalign = options_.placement == Placement::kMisaligned && size % 16 == 0;
    return owned.emplace_back(size, alignment, misalign ? element : 0).memory();
  };
  std::vector<DeviceMemory> parameters, results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parameters.push_back(allocate(inputs[i]));
    Upload(*arguments[i].RowMajor(), inputs[i], parameters.back());
  }
  for (const Shape& shape : outputs) results.push_back(allocate(shape));
  for (const Alias& alias : signature.aliases)
    results[alias.result_leaf] = parameters[alias.parameter_leaf];

  CHORUS_ASSIGN_OR_RETURN(const auto queue, executor.CreateQueue());
  context.parameters = parameters;
  context.results = results;
  for (int kind = 0; kind < kMemoryKinds; ++kind) {
    context.scratch[kind] = owned.emplace_back(program.needs().scratch_bytes[kind]).memory();
  }
  context.queue = queue.get();
  context.feeds = feeds;
  context.observer = observer;
  CHORUS_RETURN_IF_ERROR(program.Run(context));
  for (const GuardedMemory& memory : owned) {
    if (memory.overrun()) return Internal("the program wrote outside a buffer");
  }
  Literals values;
  for (size_t i = 0; i < outputs.size(); ++i) values.push_back(Download(outputs[i], results[i]));
  return values;
}

absl::StatusOr<std::vector<Literals>> Machine::RunAll(const Executable& program,
                                                      const std::vector<Literals>& arguments,
                                                      std::vector<int> replicas) {
  if (replicas.empty()) {
    replicas.resize(options_.replicas);
    std::iota(replicas.begin(), replicas.end(), 0);
  }
  const auto count = static_cast<int>(replicas.size());
  std::vector<Participant> participants(count);
  for (int rank = 0; rank < count; ++rank) participants[rank] = {replicas[rank], replicas[rank]};
  const auto session = collectives_->Begin(++launches_, participants);
  std::vector<Cancellation> of_others(count - 1);
  std::vector<absl::StatusOr<Literals>> results(count);
  const auto run = [&](int rank) {
    const Cancellation& own = rank == 0 ? cancellation : of_others[rank - 1];
    results[rank] = RunReplica(program, *executors_[replicas[rank]]->Clone(), arguments[rank],
                               {.replica = rank,
                                .replica_count = count,
                                .cancellation = &own,
                                .communicator = &session->Join(rank, own)});
    session->Leave(rank, results[rank].ok());
    if (results[rank].ok() || count == 1) return;
    cancellation.Cancel(results[rank].status());
    for (Cancellation& other : of_others) other.Cancel(results[rank].status());
  };
  std::vector<std::jthread> others;
  for (int rank = 1; rank < count; ++rank) others.emplace_back(run, rank);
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
