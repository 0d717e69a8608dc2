#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/quantizer.hpp"
#include "checkpoint/safetensors.hpp"
#include "checkpoint/stored_formats.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

class StoredWeight final : public Weight {
 public:
  /// `scales` and `offsets` are empty for floats.
  StoredWeight(std::string name, int rows, int columns, WeightFormat format, Tensor data, Tensor scales = {},
               Tensor offsets = {})
      : Weight(std::move(name), rows, columns, format),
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

/// Compares pieces from all over the two, which is enough to tell a copy from a matrix trained apart.
bool look_alike(const Tensor& a, const Tensor& b) {
  constexpr int64_t kPieces = 32;
  constexpr int64_t kPieceBytes = 4096;
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  const int64_t size = std::min(a.bytes, kPieceBytes);
  std::vector<std::byte> left(size);
  std::vector<std::byte> right(size);
  for (int64_t piece = 0; piece <= kPieces; ++piece) {
    const int64_t offset = (a.bytes - size) * piece / kPieces;
    a.file->read(a.offset + offset, left);
    b.file->read(b.offset + offset, right);
    if (left != right) return false;
  }
  return true;
}

class StoredSource final : public WeightSource {
 public:
  StoredSource(const std::filesystem::path& folder, const JsonObject& config, QuantizeTo target)
      : folder_(folder.string()),
        formats_(config),
        tensors_(read_safetensors_folder(folder)),
        unused_(tensors_),
        target_(target) {}

  WeightPtr matrix(const std::string& module, int rows, int columns, const WeightPtr& input_gain) override {
    const bool affine = tensors_.contains(module + ".scales");
    return quantized(affine ? affine_matrix(module, rows, columns) : float_matrix(module, rows, columns),
                     target_, input_gain);
  }

  WeightPtr vector(const std::string& name, int size, float /*typical*/) override {
    const WeightFormat format{float_type(name)};
    return std::make_shared<StoredWeight>(name, 1, size, format, take(name, {size}));
  }

  bool has_own_values(const std::string& module, const std::string& original) override {
    const std::string name = module + ".weight";
    if (!tensors_.contains(name)) return false;
    if (!look_alike(find(name), find(original + ".weight"))) return true;
    for (const char* suffix : {".weight", ".scales", ".biases"}) unused_.erase(module + suffix);
    return false;
  }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : unused_) names.push_back(name);
    return names;
  }

 private:
  WeightPtr float_matrix(const std::string& module, int rows, int columns) {
    const std::string name = module + ".weight";
    if (find(name).dtype == "U32") find(module + ".scales");  // These are codes, so name what they lack.
    const WeightFormat format{float_type(name)};
    return std::make_shared<StoredWeight>(name, rows, columns, format, take(name, {rows, columns}));
  }

  WeightPtr affine_matrix(const std::string& module, int rows, int columns) {
    const std::string name = module + ".weight";
    const WeightFormat format = formats_.format_of(module, float_type(module + ".scales"));
    if (!format.quantized()) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has scales, but config.json gives no quantization for it",
           folder_, module);
    }
    if (columns % format.group != 0) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has {} columns, which do not make groups of {}", folder_, name,
           columns, format.group);
    }
    expect_dtype(name, "U32");
    expect_dtype(module + ".biases", dtype_of(format.type));
    const std::string note = " (" + describe(format) + ")";
    const Tensor& codes = take(name, {rows, int64_t{columns} * format.bits / 32}, note);
    const Tensor& scales = take(module + ".scales", {rows, columns / format.group}, note);
    const Tensor& offsets = take(module + ".biases", scales.shape, note);
    return std::make_shared<StoredWeight>(name, rows, columns, format, codes, scales, offsets);
  }

  const Tensor& find(const std::string& name) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) fail(ErrorCode::bad_checkpoint, "{}: tensor {} is missing", folder_, name);
    return found->second;
  }

  const Tensor& take(const std::string& name, const Shape& shape, const std::string& note = "") {
    const Tensor& tensor = find(name);
    if (tensor.shape != shape) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} has shape {}, but config.json implies {}{}", folder_,
           name, describe(tensor.shape), describe(shape), note);
    }
    unused_.erase(name);
    return tensor;
  }

  FloatType float_type(const std::string& name) const {
    const std::optional<FloatType> type = float_type_of(find(name));
    if (!type) {
      fail(ErrorCode::unsupported, "{}: tensor {} has dtype {}, but only BF16, F16 and F32 are supported",
           folder_, name, find(name).dtype);
    }
    return *type;
  }

  void expect_dtype(const std::string& name, const char* dtype) const {
    if (find(name).dtype == dtype) return;
    fail(ErrorCode::bad_checkpoint, "{}: tensor {} has dtype {}, expected {}", folder_, name,
         find(name).dtype, dtype);
  }

  std::string folder_;
  StoredFormats formats_;
  Tensors tensors_;
  Tensors unused_;
  QuantizeTo target_;
};

}  // namespace

std::unique_ptr<WeightSource> open_checkpoint(const std::filesystem::path& folder, const JsonObject& config,
                                              QuantizeTo target) {
  return std::make_unique<StoredSource>(folder, config, target);
}

}  // namespace ingot
