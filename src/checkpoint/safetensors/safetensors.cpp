#include "checkpoint/safetensors/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json_field.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensors are used in the byte order of the files");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kMaxTensorBytes = int64_t{1} << 60;

/// Zero for a type that the format does not have.
int element_bytes(std::string_view dtype) {
  static constexpr std::array<std::pair<std::string_view, int>, 17> kSizes = {{{"BOOL", 1},
                                                                               {"U8", 1},
                                                                               {"I8", 1},
                                                                               {"F8_E4M3", 1},
                                                                               {"F8_E5M2", 1},
                                                                               {"F8_E8M0", 1},
                                                                               {"U16", 2},
                                                                               {"I16", 2},
                                                                               {"F16", 2},
                                                                               {"BF16", 2},
                                                                               {"U32", 4},
                                                                               {"I32", 4},
                                                                               {"F32", 4},
                                                                               {"U64", 8},
                                                                               {"I64", 8},
                                                                               {"F64", 8},
                                                                               {"C64", 8}}};
  for (const auto& [name, bytes] : kSizes) {
    if (name == dtype) return bytes;
  }
  return 0;
}

std::string read_header(const ByteSource& file) {
  const std::string name = file.path().string();
  const int64_t size = file.size();
  std::array<char, kLengthBytes> start{};
  if (size < kLengthBytes)
    fail(ErrorCode::bad_checkpoint, "{} is truncated: it has only {} bytes", name, size);
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (std::string_view(start.data(), start.size()) == "version ") {
    fail(ErrorCode::bad_checkpoint, "{} is a Git LFS pointer, not the weights: run `git lfs pull`", name);
  }
  const auto length = std::bit_cast<uint64_t>(start);
  if (length > kMaxHeaderBytes) {
    fail(ErrorCode::bad_checkpoint,
         "{} is not a safetensors file: its header claims {} bytes, and the limit is {}", name, length,
         kMaxHeaderBytes);
  }
  if (static_cast<int64_t>(length) > size - kLengthBytes) {
    fail(ErrorCode::bad_checkpoint, "{} is truncated: it has {} bytes, and its header alone needs {}", name,
         size, kLengthBytes + length);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

/// The offset of the result counts from the end of the header.
Tensor parse_entry(const JsonField& entry) {
  Tensor tensor{.dtype = entry["dtype"].string(), .shape = entry["shape"].integers()};
  tensor.bytes = element_bytes(tensor.dtype);
  if (tensor.bytes == 0) entry.refuse(ErrorCode::unsupported, "dtype", "that type is unknown");
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || (extent > 0 && tensor.bytes > kMaxTensorBytes / extent)) {
      entry.refuse(ErrorCode::bad_checkpoint, "shape", "no tensor can have that size");
    }
    tensor.bytes *= extent;
  }
  const std::vector<int64_t> range = entry["data_offsets"].integers();
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] > kMaxTensorBytes) {
    entry.refuse(ErrorCode::bad_checkpoint, "data_offsets", "it must be a start and an end within the file");
  }
  if (range[1] - range[0] != tensor.bytes) {
    entry.refuse(ErrorCode::bad_checkpoint, "data_offsets",
                 fmt::format("{} {} takes {} bytes", tensor.dtype, describe(tensor.shape), tensor.bytes));
  }
  tensor.offset = range[0];
  return tensor;
}

/// The tensors must cover the file from `start` to its end, each byte once.
void check_layout(const Tensors& tensors, const ByteSource& file, int64_t start) {
  using Entry = const Tensors::value_type*;
  std::vector<Entry> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::sort(order.begin(), order.end(), [](Entry a, Entry b) {
    return std::pair(a->second.offset, a->second.bytes) < std::pair(b->second.offset, b->second.bytes);
  });
  const std::string name = file.path().string();
  int64_t end = start;
  for (const Entry entry : order) {
    if (entry->second.offset != end) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} {}: it starts at byte {}, not {}", name,
           printable(entry->first), entry->second.offset < end ? "overlaps another" : "follows a gap",
           entry->second.offset, end);
    }
    end += entry->second.bytes;
  }
  if (const int64_t size = file.size(); size != end) {
    fail(ErrorCode::bad_checkpoint, "{} is {}: it has {} bytes, and its header describes {}", name,
         size < end ? "truncated" : "too long", size, end);
  }
}

}  // namespace

Tensors read_safetensors(const std::shared_ptr<const ByteSource>& file) {
  const std::string text = read_header(*file);
  const int64_t start = kLengthBytes + std::ssize(text);
  const JsonField header = JsonField::parse(text, file->path().string());
  const JsonField metadata = header["__metadata__"];
  const bool from_mlx = metadata.is_object() && metadata["format"].equals(R"("mlx")");
  Tensors tensors;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    Tensor& tensor = tensors[name] = parse_entry(header[name].object());
    tensor.file = file;
    tensor.offset += start;
    tensor.from_mlx = from_mlx;
  }
  check_layout(tensors, *file, start);
  return tensors;
}

Tensors read_safetensors(const fs::path& path) {
  return read_safetensors(std::make_shared<const File>(path, File::Mode::read));
}

}  // namespace ingot
