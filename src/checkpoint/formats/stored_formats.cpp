#include "checkpoint/formats/stored_formats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>

#include "base/encodings.hpp"

namespace ingot {
namespace {

/// For a mode that has only one size of code and of group.
WeightFormat parse_float_codes(const JsonField& settings, const std::string& mode) {
  for (const WeightFormat& format : {kMxfp4, kNvfp4, kMxfp8}) {
    if (mode != mode_of(format.codec)) continue;
    for (const auto& [key, value] : {std::pair("bits", format.bits), std::pair("group_size", format.group)}) {
      if (settings.integer(key, 0, INT_MAX).value_or(value) == value) continue;
      settings.refuse(ErrorCode::unsupported, key, fmt::format("{} needs {}", mode, value));
    }
    return format;
  }
  settings.refuse(ErrorCode::unsupported, "mode", "only affine, mxfp4, nvfp4 and mxfp8 are supported");
}

/// MLX gives an override's absent keys its own defaults, not those of the level above.
WeightFormat parse_format(const JsonField& settings, FloatType type) {
  if (const std::string mode = settings.text("mode").value_or("affine"); mode != "affine") {
    return parse_float_codes(settings, mode);
  }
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

/// The one format in which rows of `columns` have these codes and scales, if there is one.
std::optional<WeightFormat> infer_format(int64_t columns, const Tensor& codes, const Tensor& scales) {
  if (codes.shape.empty() || scales.shape.empty()) return std::nullopt;
  const int64_t words = codes.shape.back();
  const int64_t groups = scales.shape.back();
  if (words <= 0 || words > columns || groups <= 0 || words * 32 % columns != 0 || columns % groups != 0)
    return std::nullopt;
  const auto bits = static_cast<int>(words * 32 / columns);
  const auto group = static_cast<int>(columns / groups);
  if (const std::optional<FloatType> type = float_type_of(scales)) {
    if (is_affine_bits(bits) && is_affine_group(group)) return WeightFormat{*type, bits, group};
    return std::nullopt;
  }
  for (const WeightFormat& format : {kMxfp4, kNvfp4, kMxfp8}) {
    if (format.bits == bits && format.group == group) return format;
  }
  return std::nullopt;
}

/// mlx-vlm also takes an override that is keyed as in a model without a tower.
std::string override_key(const JsonField& settings, const std::string& module) {
  constexpr std::string_view kNest = "language_model.";
  return module.starts_with(kNest) && !settings.contains(module) ? module.substr(kNest.size()) : module;
}

Importer importer_of(const JsonField& settings, const std::string& method) {
  if (method == "awq") return awq_importer(settings);
  if (method == "gptq") return gptq_importer(settings);
  if (method == "fp8" || method == "fbgemm_fp8") return fp8_importer(settings);
  if (method == "compressed-tensors") return compressed_tensors_importer(settings);
  if (method == "modelopt") return modelopt_importer(settings);
  settings.refuse(
      ErrorCode::unsupported, "quant_method",
      "the supported ones are awq, gptq, fp8, fbgemm_fp8, compressed-tensors, modelopt and mxfp4");
}

}  // namespace

StoredFormats::StoredFormats(const JsonField& config) {
  constexpr std::array kKeys = {"quantization", "quantization_config", "compression_config"};
  const auto* key = std::ranges::find_if(kKeys, [&](const char* name) { return config.enabled(name); });
  if (key == kKeys.end()) return;
  const JsonField settings = config[*key].object();
  const std::string method =
      lower_case(settings.text("quant_method").value_or(settings.contains("quant_algo") ? "modelopt" : ""));
  if (method == "mxfp4") {
    mxfp4_experts_ = true;
  } else if (!method.empty()) {
    importer_ = importer_of(settings, method);
  } else if (settings.contains("bits") && settings.contains("group_size")) {
    parse_format(settings_.emplace(settings), FloatType::bf16);
  } else {
    config.refuse(ErrorCode::unsupported, *key, "it needs a quant_method, or MLX's bits and group_size");
  }
}

std::optional<Imported> StoredFormats::import_matrix(TensorStore& store, const std::string& name,
                                                     const Shape& shape) const {
  if (settings_ || shape.size() < 2) return std::nullopt;
  return importer_ ? importer_(store, name, shape) : import_modelopt(store, name, shape);
}

WeightFormat StoredFormats::format_of(const std::string& module, FloatType type) const {
  if (!settings_)
    return mxfp4_experts_ && module.find(".experts.") != std::string::npos ? kMxfp4 : WeightFormat{type};
  const std::string key = override_key(*settings_, module);
  if ((*settings_)[key].is_object()) return parse_format(*settings_->object(key), type);
  return settings_->flag(key).value_or(true) ? parse_format(*settings_, type) : WeightFormat{type};
}

WeightFormat StoredFormats::format_of(const std::string& module, int64_t columns, const Tensor& codes,
                                      const Tensor& scales) const {
  if (settings_ ? !settings_->contains(module) : mxfp4_experts_) {
    if (const std::optional<WeightFormat> format = infer_format(columns, codes, scales)) return *format;
  }
  return format_of(module, float_type_of(scales).value_or(FloatType::bf16));
}

}  // namespace ingot
