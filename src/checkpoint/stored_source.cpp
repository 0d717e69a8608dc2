#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

class StoredWeight final : public Weight {
 public:
  /// `scales` and `offsets` are empty where the format has none.
  StoredWeight(std::string name, const Shape& shape, WeightFormat format, Tensor data, Tensor scales = {},
               Tensor offsets = {})
      : Weight(std::move(name), count_rows(shape), static_cast<int>(shape.back()), format),
        data_(std::move(data)),
        scales_(std::move(scales)),
        offsets_(std::move(offsets)) {}

  void read(int first, int count, WeightRows& out) const override {
    read_rows(data_, first, count, out.data);
    read_rows(scales_, first, count, out.scales);
    read_rows(offsets_, first, count, out.offsets);
  }

 private:
  void read_rows(const Tensor& tensor, int first, int count, std::vector<std::byte>& out) const {
    const int64_t stride = tensor.bytes / rows();
    out.resize(count * stride);
    if (tensor.file) tensor.file->read(tensor.offset + first * stride, out);
  }

  Tensor data_;
  Tensor scales_;
  Tensor offsets_;
};

/// Compares pieces from all over the two, which is enough to tell a copy from a matrix trained apart. Where
/// each costs a request, the one in the middle has to do.
bool look_alike(const Tensor& a, const Tensor& b) {
  constexpr int64_t kPieces = 32;
  constexpr int64_t kPieceBytes = 4096;
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  const int64_t size = std::min(a.bytes, kPieceBytes);
  std::vector<std::byte> left(size);
  std::vector<std::byte> right(size);
  const auto agree = [&](int64_t piece) {
    const int64_t offset = (a.bytes - size) * piece / kPieces;
    a.file->read(a.offset + offset, left);
    b.file->read(b.offset + offset, right);
    return left == right;
  };
  if (a.file->is_remote() || b.file->is_remote()) {
    try {
      return agree(kPieces / 2);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      return true;  // The piece is out of reach, so the config is believed.
    }
  }
  for (int64_t piece = 0; piece <= kPieces; ++piece) {
    if (!agree(piece)) return false;
  }
  return true;
}

class StoredSource final : public WeightSource {
 public:
  StoredSource(std::string origin, StoredFormats formats, Tensors tensors)
      : origin_(std::move(origin)),
        formats_(std::move(formats)),
        tensors_(std::move(tensors)),
        unused_(tensors_) {}

  bool has(const std::string& name, const Shape& shape) const override {
    return tensors_.contains(name) && (shape.empty() || find(name).shape == shape);
  }

  WeightPtr matrix(const std::string& name, const Shape& shape, float /*spread*/) override {
    if (name.ends_with("_blocks")) return blocks_matrix(name, shape);
    // Codes without their scales are refused for lack of those.
    if (name.ends_with(".weight") &&
        (tensors_.contains(module_of(name) + ".scales") || find(name).dtype == "U32")) {
      return mlx_matrix(name, shape);
    }
    const WeightFormat format{float_type(name)};
    return std::make_shared<StoredWeight>(name, shape, format, take(name, shape));
  }

  WeightPtr vector(const std::string& name, const Shape& shape, float typical) override {
    const WeightFormat format{float_type(name)};
    const Tensor& tensor = take(name, shape);
    // Gemma 4 binds hundreds of single numbers. Each would cost a request, and none changes a size.
    if (tensor.file->is_remote())
      return constant(name, 1, static_cast<int>(count_values(shape)), typical, format.type);
    return std::make_shared<StoredWeight>(name, Shape{count_values(shape)}, format, tensor);
  }

  bool has_own_values(const std::string& module, const std::string& original) override {
    const std::string name = module + ".weight";
    if (!tensors_.contains(name)) return false;
    if (!look_alike(find(name), find(original + ".weight"))) return true;
    for (const char* suffix : {".weight", ".scales", ".biases"}) unused_.erase(module + suffix);
    return false;
  }

  void ignore(const std::string& prefix) override {
    auto entry = unused_.lower_bound(prefix);
    while (entry != unused_.end() && entry->first.starts_with(prefix)) entry = unused_.erase(entry);
  }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : unused_) names.push_back(name);
    return names;
  }

  Tensors not_handed_out() const override {
    Tensors rest;
    for (const auto& [name, tensor] : tensors_) {
      if (!taken_.contains(&tensor)) rest.emplace(name, tensor);
    }
    return rest;
  }

 private:
  WeightPtr mlx_matrix(const std::string& name, const Shape& shape) {
    const std::string module = module_of(name);
    const Tensor& stored_scales = find(module + ".scales");
    const WeightFormat format = formats_.format_of(module, shape.back(), find(name), stored_scales);
    if (!format.quantized()) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has scales, but config.json gives no quantization for it",
           origin_, module);
    }
    const Tensor& scales = take_scales(module + ".scales", name, shape, format);
    expect_dtype(name, "U32");
    const Tensor& codes = take(name, with_columns(shape, shape.back() * format.bits / 32), format);
    const Tensor offsets = format.affine() ? take_scales(module + ".biases", name, shape, format) : Tensor{};
    return std::make_shared<StoredWeight>(name, shape, format, codes, scales, offsets);
  }

  WeightPtr blocks_matrix(const std::string& name, const Shape& shape) {
    const Tensor& scales = take_scales(name.substr(0, name.rfind('_')) + "_scales", name, shape, kMxfp4);
    Shape blocks = scales.shape;
    blocks.push_back(kMxfp4.group / 2);
    expect_dtype(name, "U8");
    return std::make_shared<StoredWeight>(name, shape, kMxfp4, take(name, blocks, kMxfp4), scales);
  }

  /// A tensor with one value for each group of the matrix `owner`.
  const Tensor& take_scales(const std::string& name, const std::string& owner, const Shape& shape,
                            const WeightFormat& format) {
    if (shape.back() % format.group != 0) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has {} columns, which do not make groups of {}", origin_, owner,
           shape.back(), format.group);
    }
    expect_dtype(name, format.affine() ? dtype_of(format.type) : "U8");
    return take(name, with_columns(shape, shape.back() / format.group), format);
  }

  const Tensor& find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail(ErrorCode::bad_checkpoint, "{}: tensor {} is missing", origin_, name);
    return found->second;
  }

  const Tensor& take(const std::string& name, const Shape& shape, const WeightFormat& format = {}) {
    const Tensor& tensor = find(name);
    if (tensor.shape != shape) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} has shape {}, but config.json implies {}{}", origin_,
           name, describe(tensor.shape), describe(shape),
           format.quantized() ? " (" + describe(format) + ")" : "");
    }
    unused_.erase(name);
    taken_.insert(&tensor);
    return tensor;
  }

  FloatType float_type(const std::string& name) const {
    const std::optional<FloatType> type = float_type_of(find(name));
    if (!type) {
      fail(ErrorCode::unsupported, "{}: tensor {} has dtype {}, but only BF16, F16 and F32 are supported",
           origin_, name, find(name).dtype);
    }
    return *type;
  }

  void expect_dtype(const std::string& name, const char* dtype) const {
    if (find(name).dtype == dtype) return;
    fail(ErrorCode::bad_checkpoint, "{}: tensor {} has dtype {}, expected {}", origin_, name,
         find(name).dtype, dtype);
  }

  std::string origin_;
  StoredFormats formats_;
  Tensors tensors_;
  Tensors unused_;
  std::set<const Tensor*> taken_;  // of `tensors_`
};

}  // namespace

std::unique_ptr<WeightSource> make_stored_source(std::string origin, StoredFormats formats, Tensors tensors) {
  return std::make_unique<StoredSource>(std::move(origin), std::move(formats), std::move(tensors));
}

}  // namespace ingot
