#include "checkpoint/stored_formats.hpp"

#include <climits>

namespace ingot {
namespace {

void check_mode(const JsonObject& settings) {
  if (settings.text("mode").value_or("affine") != "affine") {
    settings.refuse(ErrorCode::unsupported, "mode", "only affine quantization is supported");
  }
}

/// MLX gives an override's absent keys its own defaults, not those of the level above.
WeightFormat parse_format(const JsonObject& settings, FloatType type) {
  check_mode(settings);
  const int bits = settings.integer("bits", 0, INT_MAX).value_or(4);
  const int group = settings.integer("group_size", 0, INT_MAX).value_or(64);
  if (!is_affine_bits(bits)) {
    settings.refuse(ErrorCode::unsupported, "bits", "only 2, 3, 4, 5, 6 and 8 are supported");
  }
  if (!is_affine_group(group)) {
    settings.refuse(ErrorCode::unsupported, "group_size", "only 32, 64 and 128 are supported");
  }
  return {type, bits, group};
}

}  // namespace

StoredFormats::StoredFormats(const JsonObject& config) {
  for (const char* key : {"quantization", "quantization_config"}) {
    if (settings_ || !config.enabled(key)) continue;
    settings_ = config.object(key);
    if (settings_->enabled("quant_method")) {
      settings_->refuse(ErrorCode::unsupported, "quant_method",
                        "only float weights and MLX's affine quantization are supported");
    }
    if (!settings_->contains("bits") || !settings_->contains("group_size")) {
      check_mode(*settings_);
      config.refuse(ErrorCode::unsupported, key, "only MLX's form, with bits and group_size, is supported");
    }
    parse_format(*settings_, FloatType::bf16);
  }
}

WeightFormat StoredFormats::format_of(const std::string& module, FloatType type) const {
  if (!settings_) return {type};
  if (settings_->is_object(module)) return parse_format(*settings_->object(module), type);
  return settings_->flag(module).value_or(true) ? parse_format(*settings_, type) : WeightFormat{type};
}

}  // namespace ingot
