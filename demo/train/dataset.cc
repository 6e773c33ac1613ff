#include "demo/train/dataset.h"

#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

namespace demo {
namespace {

// An IDX file of bytes: a magic number that gives the rank, each size as a big-endian word, and
// the data. `item` has the sizes after the first.
absl::StatusOr<std::vector<uint8_t>> ReadIdx(std::string path, const std::vector<uint32_t>& item) {
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen((path + ".gz").c_str(), "rb"), gzclose);
  if (file == nullptr) file.reset(gzopen(path.c_str(), "rb"));
  path += ".gz";
  if (file == nullptr) {
    return absl::NotFoundError(absl::StrCat(
        "the Fashion-MNIST file ", path,
        " is missing; install the package dataset-fashion-mnist, or give its folder with --data"));
  }
  const auto next_word = [&] {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) word = word << 8 | static_cast<uint8_t>(gzgetc(file.get()));
    return word;
  };
  constexpr uint32_t kUnsignedBytes = 0x800;
  constexpr uint64_t kMaxBytes = 1 << 30;
  bool valid = next_word() == kUnsignedBytes + 1 + item.size();
  uint64_t bytes = next_word();
  for (const uint32_t size : item) {
    valid = valid && next_word() == size;
    bytes *= size;
  }
  std::vector<uint8_t> data(valid && bytes <= kMaxBytes ? bytes : 0);
  if (data.empty() || gzread(file.get(), data.data(), data.size()) != std::ssize(data)) {
    return absl::DataLossError(
        absl::StrCat(path, " is damaged, or is not a Fashion-MNIST file; install it again"));
  }
  return data;
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Read(const std::string& folder, const std::string& split) {
  auto pixels = ReadIdx(absl::StrCat(folder, "/", split, "-images-idx3-ubyte"), {28, 28});
  if (!pixels.ok()) return pixels.status();
  auto labels = ReadIdx(absl::StrCat(folder, "/", split, "-labels-idx1-ubyte"), {});
  if (!labels.ok()) return labels.status();
  if (pixels->size() != labels->size() * kPixels) {
    return absl::DataLossError(
        absl::StrCat("the ", split, " images and labels in ", folder, " differ in number"));
  }
  return Dataset{*std::move(pixels), *std::move(labels)};
}

chorus::Literal Dataset::Batch(std::span<const int32_t> indices) const {
  const int64_t count = std::ssize(indices);
  // Should memory run out, the literal is invalid, and the infeed refuses it.
  const chorus::HostBuffer images =
      chorus::HostBuffer::Allocate(count * kPixels).value_or(chorus::HostBuffer());
  std::vector<int32_t> classes;
  for (int64_t i = 0; i * kPixels < images.size(); ++i) {
    // Shuffled images are far apart, so the next one is fetched while this one is copied.
    for (int64_t line = 0; i + 1 < count && line < kPixels; line += 64)
      __builtin_prefetch(&pixels[indices[i + 1] * kPixels + line]);
    std::copy_n(&pixels[indices[i] * kPixels], kPixels,
                reinterpret_cast<uint8_t*>(images.data()) + i * kPixels);
    classes.push_back(labels[indices[i]]);
  }
  return chorus::Literal::Tuple({{chorus::Shape::Of<uint8_t>({count, kPixels}), images},
                                 chorus::Literal::Vector<int32_t>(classes)});
}

}  // namespace demo
