#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "checkpoint/formats/scaled_codes.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

/// What packers store to round activations and the cache, which ingot keeps in more bits.
bool is_for_activations(const std::string& name) {
  constexpr std::array kEndings = {".input_scale",
                                   ".input_zero_point",
                                   ".input_global_scale",
                                   ".activation_scale",
                                   ".output_scale",
                                   ".q_scale",
                                   ".k_scale",
                                   ".v_scale",
                                   ".kv_scale",
                                   ".prob_scale",
                                   ".k_zero_point",
                                   ".v_zero_point",
                                   ".k_bias",
                                   ".v_bias"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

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
      : formats_(std::move(formats)), store_(std::move(origin), std::move(tensors)) {}

  bool has(const std::string& name, const Shape& shape) const override {
    if (shape.empty()) return store_.contains(name) || is_packed(name);
    return store_.contains(name) && store_.find(name).shape == shape;
  }

  WeightPtr matrix(const std::string& name, const Shape& shape, float /*spread*/) override {
    if (name.ends_with("_blocks")) return blocks_matrix(name, shape);
    if (WeightPtr shard = fp8_shard(name, shape)) return shard;
    if (std::optional<Imported> imported = formats_.import_matrix(store_, name, shape))
      return adopt(std::move(*imported));
    if (!store_.contains(name) && is_packed(name))
      store_.refuse(name, "is packed, but config.json has no quantization_config that says how");
    // Codes without their scales are refused for lack of those.
    if (name.ends_with(".weight") &&
        (store_.contains(module_of(name) + ".scales") || store_.find(name).dtype == "U32")) {
      return mlx_matrix(name, shape);
    }
    const WeightFormat format{store_.float_type(name)};
    return stored_weight(name, shape, format, store_.take(name, shape));
  }

  WeightPtr vector(const std::string& name, const Shape& shape, float typical) override {
    const WeightFormat format{store_.float_type(name)};
    const Tensor& tensor = store_.take(name, shape);
    // Gemma 4 binds hundreds of single numbers. Each would cost a request, and none changes a size.
    if (tensor.file->is_remote())
      return constant(name, 1, static_cast<int>(count_values(shape)), typical, format.type);
    return stored_weight(name, {count_values(shape)}, format, tensor);
  }

  std::optional<std::vector<int64_t>> integers(const std::string& name, int64_t count) override {
    if (!store_.contains(name)) return std::nullopt;
    store_.expect_dtype(name, "I64");
    const Tensor& tensor = store_.find(name);
    if (tensor.shape != Shape{count}) store_.refuse(name, fmt::format("must hold {} numbers", count));
    store_.ignore(name);  // No weight stands for them, so an export copies them.
    if (tensor.file->is_remote()) return std::nullopt;
    std::vector<int64_t> values(count);
    tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(values)));
    return values;
  }

  bool has_own_values(const std::string& module, const std::string& original) override {
    const std::string name = module + ".weight";
    if (!store_.contains(name)) return is_packed(name);
    if (is_packed(original + ".weight") || !look_alike(store_.find(name), store_.find(original + ".weight")))
      return true;
    for (const char* suffix : {".weight", ".scales", ".biases"}) store_.ignore(module + suffix);
    return false;
  }

  void ignore(const std::string& prefix) override { store_.ignore_prefix(prefix); }

  std::vector<std::string> unused() const override {
    std::vector<std::string> names = store_.unused();
    if (formats_.is_imported() || !stored_types_.empty()) std::erase_if(names, is_for_activations);
    return names;
  }

  Tensors not_handed_out() const override { return store_.not_handed_out(); }
  std::map<std::string, std::string> stored_types() const override { return stored_types_; }

 private:
  /// Whether a packer has stored the matrix under another name.
  bool is_packed(const std::string& name) const {
    return name.ends_with(".weight") &&
           (store_.contains(name + "_packed") || store_.contains(module_of(name) + ".qweight"));
  }

  WeightPtr adopt(Imported imported) {
    stored_types_[imported.weight->name()] = std::move(imported.stored_type);
    return std::move(imported.weight);
  }

  /// The shards of a table in FP8 share one scale, whatever packed the rest. Null for any other matrix.
  WeightPtr fp8_shard(const std::string& name, const Shape& shape) {
    const size_t shard = name.rfind(".shard_");
    if (shard == std::string::npos || !store_.contains(name) || store_.find(name).dtype != "F8_E4M3")
      return nullptr;
    const std::string scale = name.substr(0, shard) + ".weight_scale";
    if (!store_.contains(scale)) return nullptr;
    if (count_values(store_.find(scale).shape) != 1) store_.refuse(scale, "must be a single number");
    return floats_of(take_float_codes(store_, name, shape, name, take_block_values(store_, scale, shape)),
                     FloatType::bf16);
  }

  /// An nvfp4 matrix with a second scale, as mlx-lm names it and as mlx-vlm keeps those of other packers.
  /// Null if it has none.
  WeightPtr globally_scaled_matrix(const std::string& name, const Shape& shape) {
    using Factor = float (*)(float);
    // mlx-lm stores the largest value, for which the largest code and the largest scale stand.
    constexpr std::array<std::pair<const char*, Factor>, 3> kScales = {
        {{".global_scale", [](float largest) { return largest / (6 * 448); }},
         {".weight_scale_2", [](float scale) { return scale; }},
         {".weight_global_scale", [](float scale) { return 1 / scale; }}}};
    const std::string module = module_of(name);
    for (const auto& [suffix, factor] : kScales) {
      if (!store_.contains(module + suffix)) continue;
      Tensor scales = take_scales(module + ".scales", name, shape, kNvfp4);
      scales.dtype = "F8_E4M3";  // which MLX has no type for
      ScaledCodes matrix = take_float_codes(store_, name, shape, name, row_values(scales, kNvfp4.group));
      apply_global_scale(store_, module + suffix, factor, matrix);
      return adopt({weight_of(std::move(matrix)), "NVFP4"});
    }
    return nullptr;
  }

  WeightPtr mlx_matrix(const std::string& name, const Shape& shape) {
    const std::string module = module_of(name);
    const Tensor& stored_scales = store_.find(module + ".scales");
    const WeightFormat format = formats_.format_of(module, shape.back(), store_.find(name), stored_scales);
    if (!format.quantized()) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has scales, but config.json gives no quantization for it",
           store_.origin(), module);
    }
    const Tensor& scales = take_scales(module + ".scales", name, shape, format);
    store_.expect_dtype(name, "U32");
    if (WeightPtr scaled = format == kNvfp4 ? globally_scaled_matrix(name, shape) : nullptr) return scaled;
    const Tensor& codes = store_.take(name, with_columns(shape, shape.back() * format.bits / 32), format);
    const Tensor offsets = format.affine() ? take_scales(module + ".biases", name, shape, format) : Tensor{};
    return stored_weight(name, shape, format, codes, scales, offsets);
  }

  WeightPtr blocks_matrix(const std::string& name, const Shape& shape) {
    const Tensor& scales = take_scales(name.substr(0, name.rfind('_')) + "_scales", name, shape, kMxfp4);
    Shape blocks = scales.shape;
    blocks.push_back(kMxfp4.group / 2);
    store_.expect_dtype(name, "U8");
    return stored_weight(name, shape, kMxfp4, store_.take(name, blocks, kMxfp4), scales);
  }

  /// A tensor with one value for each group of the matrix `owner`.
  const Tensor& take_scales(const std::string& name, const std::string& owner, const Shape& shape,
                            const WeightFormat& format) {
    if (shape.back() % format.group != 0) {
      fail(ErrorCode::bad_checkpoint, "{}: {} has {} columns, which do not make groups of {}",
           store_.origin(), owner, shape.back(), format.group);
    }
    store_.expect_dtype(name, format.affine() ? dtype_of(format.type) : "U8");
    return store_.take(name, with_columns(shape, shape.back() / format.group), format);
  }

  StoredFormats formats_;
  TensorStore store_;
  std::map<std::string, std::string> stored_types_;
};

}  // namespace

std::unique_ptr<WeightSource> make_stored_source(std::string origin, StoredFormats formats, Tensors tensors) {
  return std::make_unique<StoredSource>(std::move(origin), std::move(formats), std::move(tensors));
}

}  // namespace ingot
