#include "checkpoint/gguf/header.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "checkpoint/gguf/blocks.hpp"

namespace ingot::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr int64_t kMaxNameBytes = 1024;
constexpr int64_t kMaxTextBytes = int64_t{64} << 20;
/// Of a list that is not one of the tokenizer's. None that ingot reads is longer, so longer ones are dropped.
constexpr int64_t kMaxKeptItems = 1024;
constexpr int64_t kMaxExtent = 1 << 30;
constexpr uint32_t kMaxAxes = 4;
constexpr int kUsualAlignment = 32;

enum class ValueType : uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, text, list, u64, i64, f64 };

class Parser {
 public:
  explicit Parser(std::shared_ptr<const ByteSource> file) : file_(std::move(file)), size_(file_->size()) {}

  Header parse() {
    constexpr std::string_view kPointer = "version https://git-lfs";
    if (const std::string start(take(kMagic.size())); start != kMagic) {
      const bool is_pointer = size_ >= std::ssize(kPointer) &&
                              start + std::string(take(kPointer.size() - kMagic.size())) == kPointer;
      refuse(is_pointer ? "the file is a Git LFS pointer: run `git lfs pull` in its folder"
                        : "it does not start as a GGUF file does");
    }
    if (const auto version = number<uint32_t>(); version != 2 && version != 3) {
      const bool is_swapped = version != 0 && version % (1 << 24) == 0;
      fail(ErrorCode::unsupported, "{}: only little-endian GGUF of versions 2 and 3 is read, and this is {}",
           file_->path().string(), is_swapped ? "big-endian" : fmt::format("version {}", version));
    }
    const int64_t tensor_count = count(kMaxTensors, "tensors");
    const int64_t key_count = count(kMaxKeys, "keys");
    TokenTables tables;
    JsonField metadata = read_metadata(key_count, tables);
    Tensors tensors = read_tensors(tensor_count);
    const int alignment = metadata.integer("general.alignment", 1, 1 << 20).value_or(kUsualAlignment);
    for (auto& [name, tensor] : tensors) place(name, tensor, round_up(offset_, alignment));
    return {std::move(metadata), std::move(tables), std::move(tensors)};
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    fail(ErrorCode::bad_checkpoint, "{}: {}{}", file_->path().string(), printable(place_), problem);
  }

  /// The next bytes, which last until the next call.
  std::string_view take(int64_t bytes) {
    constexpr int64_t kReadBytes = 1 << 18;
    if (bytes > size_ - offset_) refuse(fmt::format("the file is truncated: it ends after {} bytes", size_));
    if (bytes > kMaxHeaderBytes - offset_)
      refuse(fmt::format("the header passes the limit of {}", format_bytes(kMaxHeaderBytes)));
    if (offset_ + bytes > buffer_offset_ + std::ssize(buffer_)) {
      buffer_offset_ = offset_;
      // Where each read costs a request, it takes as much as all before it did.
      const int64_t ahead = file_->is_remote() ? std::max(kReadBytes, offset_) : kReadBytes;
      buffer_.resize(std::clamp(ahead, bytes, size_ - offset_));
      file_->read(offset_, std::as_writable_bytes(std::span(buffer_)));
    }
    offset_ += bytes;
    return std::string_view(buffer_).substr(offset_ - bytes - buffer_offset_, bytes);
  }

  template <class T>
  T number() {
    static_assert(std::endian::native == std::endian::little);
    T value;
    const std::string_view bytes = take(sizeof(T));
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  int64_t count(int64_t most, const char* things) {
    const auto value = number<uint64_t>();
    if (value > static_cast<uint64_t>(most))
      refuse(fmt::format("it has {} {}, but the limit is {}", value, things, most));
    return static_cast<int64_t>(value);
  }

  std::string text(int64_t most_bytes) { return std::string(take(count(most_bytes, "bytes of text"))); }

  Json scalar(ValueType type) {
    switch (type) {
      case ValueType::u8:
        return number<uint8_t>();
      case ValueType::i8:
        return number<int8_t>();
      case ValueType::u16:
        return number<uint16_t>();
      case ValueType::i16:
        return number<int16_t>();
      case ValueType::u32:
        return number<uint32_t>();
      case ValueType::i32:
        return number<int32_t>();
      case ValueType::u64:
        return number<uint64_t>();
      case ValueType::i64:
        return number<int64_t>();
      case ValueType::f32:
        return number<float>();
      case ValueType::f64:
        return number<double>();
      case ValueType::flag:
        return number<uint8_t>() != 0;
      case ValueType::text:
        return text(kMaxTextBytes);
      case ValueType::list:
        break;
    }
    refuse(fmt::format("a value of type {} has no meaning here", static_cast<uint32_t>(type)));
  }

  /// Null if it goes to `tables`, or is too long to be of use.
  Json list(const std::string& key, TokenTables& tables) {
    const auto type = number<ValueType>();
    const int64_t size = count(kMaxListItems, "items");
    auto* texts = key == "tokenizer.ggml.tokens"   ? &tables.tokens
                  : key == "tokenizer.ggml.merges" ? &tables.merges
                                                   : nullptr;
    auto* numbers = key == "tokenizer.ggml.token_type" ? &tables.types
                    : key == "tokenizer.ggml.scores"   ? &tables.scores
                                                       : nullptr;
    const bool is_kept = texts == nullptr && numbers == nullptr && size <= kMaxKeptItems;
    Json items = is_kept ? Json::array() : Json();
    if (texts != nullptr && type != ValueType::text) refuse("its items must be strings");
    for (int64_t i = 0; i < size; ++i) {
      if (texts != nullptr) {
        texts->push_back(text(kMaxTextBytes));
        continue;
      }
      Json item = scalar(type);
      if (numbers != nullptr && !item.is_number()) refuse("its items must be numbers");
      if (numbers != nullptr) numbers->push_back(item.get<double>());
      if (is_kept) items.push_back(std::move(item));
    }
    return items;
  }

  JsonField read_metadata(int64_t keys, TokenTables& tables) {
    std::map<std::string, Json> members;
    for (int64_t i = 0; i < keys; ++i) {
      place_ = fmt::format("key {} of {}: ", i + 1, keys);
      const std::string key = text(kMaxNameBytes);
      place_ = key + ": ";
      if (members.contains(key)) refuse("the key is there twice");
      const auto type = number<ValueType>();
      members[key] = type == ValueType::list ? list(key, tables) : scalar(type);
    }
    return JsonField::parse(dump(to_object(std::move(members))), file_->path().string());
  }

  /// Their offsets count from the end of the header as yet.
  Tensors read_tensors(int64_t size) {
    Tensors tensors;
    for (int64_t i = 0; i < size; ++i) {
      place_ = fmt::format("tensor {} of {}: ", i + 1, size);
      const std::string name = text(kMaxNameBytes);
      place_ = fmt::format("tensor {}: ", name);
      const auto axes = number<uint32_t>();
      if (axes < 1 || axes > kMaxAxes) refuse(fmt::format("it has {} axes, and not 1 to {}", axes, kMaxAxes));
      Tensor tensor{.shape = Shape(axes), .file = file_};
      int64_t rows = 1;
      for (uint32_t axis = 0; axis < axes; ++axis) {
        const int64_t extent = tensor.shape[axes - 1 - axis] = count(kMaxExtent, "values along an axis");
        if (axis > 0) rows *= extent;
        if (extent == 0) refuse("it is empty");
        if (rows > kMaxExtent) refuse(fmt::format("its rows pass the limit of {}", kMaxExtent));
      }
      tensor.dtype = type_name(number<uint32_t>());
      tensor.offset = count(INT64_MAX / 2, "bytes before it");
      if (!tensors.emplace(name, std::move(tensor)).second) refuse("it is there twice");
    }
    return tensors;
  }

  void place(const std::string& name, Tensor& tensor, int64_t data_offset) {
    place_ = fmt::format("tensor {}: ", name);
    const BlockType* type = find_type(tensor.dtype);
    if (type == nullptr) return;
    if (tensor.shape.back() % type->values != 0) {
      refuse(fmt::format("its {} columns do not make {} blocks of {}", tensor.shape.back(), type->name,
                         type->values));
    }
    tensor.offset += data_offset;
    tensor.bytes = count_values(tensor.shape) / type->values * type->bytes;
    if (tensor.bytes > size_ - tensor.offset)
      refuse(fmt::format("the file is truncated: it ends after {} bytes, before this tensor does", size_));
  }

  std::shared_ptr<const ByteSource> file_;
  int64_t size_;
  int64_t offset_ = 0;
  std::string buffer_;
  int64_t buffer_offset_ = 0;
  std::string place_;  // what is being read, for messages
};

}  // namespace

bool is_gguf(const std::filesystem::path& file) {
  if (std::error_code unreadable; !std::filesystem::is_regular_file(file, unreadable)) return false;
  std::string start(kMagic.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kMagic;
}

Header read_header(std::shared_ptr<const ByteSource> file) {
  return Parser(std::move(file)).parse();
}

Header read_header(const std::filesystem::path& file) {
  return read_header(std::make_shared<const File>(file, File::Mode::read));
}

}  // namespace ingot::gguf
