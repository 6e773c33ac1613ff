#include "chorus/runtime/core/safetensors.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

using Json = nlohmann::json;

absl::StatusOr<HostBuffer> Map(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot read it");
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about{};
  if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
    return InvalidArgument("it is not a regular file");
  const auto size = static_cast<size_t>(about.st_size);
  if (size == 0) return HostBuffer();
  void* const data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map it");
  return HostBuffer(std::shared_ptr<void>(data, [size](void* mapped) { munmap(mapped, size); }),
                    {static_cast<std::byte*>(data), size});
}

absl::StatusOr<ElementType> TypeOf(const std::string& dtype) {
  using enum ElementType;
  static constexpr std::pair<std::string_view, ElementType> kTypes[] = {
      {"BOOL", kPred},        {"U8", kU8},   {"I8", kS8},          {"U16", kU16},
      {"I16", kS16},          {"U32", kU32}, {"I32", kS32},        {"U64", kU64},
      {"I64", kS64},          {"F16", kF16}, {"BF16", kBF16},      {"F32", kF32},
      {"F64", kF64},          {"C64", kC64}, {"F8_E5M2", kF8E5M2}, {"F8_E4M3", kF8E4M3FN},
      {"F8_E8M0", kF8E8M0FNU}};
  for (const auto& [name, type] : kTypes) {
    if (name == dtype) return type;
  }
  return Unimplemented("its dtype ", dtype, " is not supported");
}

// The sizes or offsets under `key`.
absl::StatusOr<std::vector<int64_t>> Counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  std::vector<int64_t> counts;
  if (list == entry.end() || !list->is_array()) return InvalidArgument("it has no list of ", key);
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > Shape::kMaxBytes)
      return InvalidArgument("its ", key, " is not valid");
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

absl::StatusOr<Literal> ReadArray(const Json& entry, const HostBuffer& data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) return InvalidArgument("it has no dtype");
  CHORUS_ASSIGN_OR_RETURN(const ElementType type, TypeOf(dtype->get<std::string>()));
  CHORUS_ASSIGN_OR_RETURN(const std::vector<int64_t> dims, Counts(entry, "shape"));
  CHORUS_ASSIGN_OR_RETURN(const std::vector<int64_t> range, Counts(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1])
    return InvalidArgument("its data_offsets is not valid");
  if (range[1] > data.size())
    return InvalidArgument("the file is truncated: it ends ", range[1] - data.size(),
                           " bytes before the array does");
  const Literal array(Shape(type, dims), data.Slice(range[0], range[1] - range[0]));
  CHORUS_RETURN_IF_ERROR(array.Validate());
  return array;
}

absl::StatusOr<std::map<std::string, Literal>> ReadArrays(const std::string& path) {
  constexpr uint64_t kMaxHeaderBytes = 100'000'000;
  CHORUS_ASSIGN_OR_RETURN(const HostBuffer file, Map(path));
  uint64_t header_bytes = 0;
  if (file.size() > 8) std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  if (header_bytes == 0 || header_bytes > kMaxHeaderBytes || file.data()[8] != std::byte{'{'})
    return InvalidArgument("it is not a safetensors file");
  const auto data_start = static_cast<int64_t>(8 + header_bytes);
  if (data_start > file.size()) return InvalidArgument("it is truncated within its header");
  const auto* const text = reinterpret_cast<const char*>(file.data());
  const Json header = Json::parse(text + 8, text + data_start, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return InvalidArgument("its header is not valid JSON");
  std::map<std::string, Literal> arrays;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<Literal> array = ReadArray(entry, file.Slice(data_start, file.size()));
    CHORUS_RETURN_IF_ERROR(WithContext(array.status(), "array '", name, "'"));
    arrays.emplace(name, *std::move(array));
  }
  return arrays;
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Open(const std::string& path) {
  auto arrays = ReadArrays(path);
  CHORUS_RETURN_IF_ERROR(WithContext(arrays.status(), path));
  Safetensors file;
  file.path_ = path;
  file.arrays_ = *std::move(arrays);
  return file;
}

absl::StatusOr<Literal> Safetensors::Get(const std::string& name) const {
  auto found = arrays_.lower_bound(name);
  if (found == arrays_.end() || found->first != name) {
    for (int i = 0; i < 2 && found != arrays_.begin(); ++i) --found;
    std::string nearby;
    for (int i = 0; i < 5 && found != arrays_.end(); ++i)
      absl::StrAppend(&nearby, i > 0 ? ", " : ", such as ", (found++)->first);
    return NotFound(path_, " has no array '", name, "'; it has ", arrays_.size(), nearby);
  }
  const Literal& array = found->second;
  // The format does not promise that elements are aligned.
  if (reinterpret_cast<uintptr_t>(array.buffer().data()) % HostByteWidth(array.shape().type()) == 0)
    return array;
  CHORUS_ASSIGN_OR_RETURN(HostBuffer aligned, HostBuffer::CopyOf(array.bytes()));
  return Literal(array.shape(), std::move(aligned));
}

std::map<std::string, Shape> Safetensors::shapes() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, array] : arrays_) shapes.emplace(name, array.shape());
  return shapes;
}

}  // namespace chorus
