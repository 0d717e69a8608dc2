#pragma once

#include <optional>
#include <string>

#include "base/json_field.hpp"
#include "checkpoint/formats/importers.hpp"

namespace ingot {

constexpr bool is_affine_bits(int bits) {
  return (bits >= 2 && bits <= 6) || bits == 8;
}

constexpr bool is_affine_group(int group) {
  return group == 32 || group == 64 || group == 128;
}

/// What config.json says about how the weights are stored.
class StoredFormats {
 public:
  /// Refuses a kind of quantization that ingot cannot read.
  explicit StoredFormats(const JsonField& config);

  /// Whether it names a packer, of whose formats only the tensors tell.
  bool is_imported() const { return static_cast<bool>(importer_); }
  /// As an `Importer`.
  std::optional<Imported> import_matrix(TensorStore& store, const std::string& name,
                                        const Shape& shape) const;

  /// The format of a module such as "model.embed_tokens", with floats of `type`. A config can only tell how a
  /// module is quantized if it is: the tensors tell whether.
  WeightFormat format_of(const std::string& module, FloatType type) const;
  /// The format of a module of `columns` that is stored as `codes` and `scales`. As in mlx-lm, their shapes
  /// decide unless the config has an override under that very name.
  WeightFormat format_of(const std::string& module, int64_t columns, const Tensor& codes,
                         const Tensor& scales) const;

 private:
  std::optional<JsonField> settings_;  // MLX's
  bool mxfp4_experts_ = false;
  Importer importer_;
};

}  // namespace ingot
