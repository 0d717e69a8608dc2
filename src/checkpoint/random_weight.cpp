#include "checkpoint/random_weight.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

class RandomWeight final : public Weight {
 public:
  RandomWeight(std::string name, int rows, int columns, WeightFormat format, RandomValues values)
      : Weight(std::move(name), rows, columns, format), values_(values) {
    for (const char letter : this->name()) seed_ = mix_bits(seed_ + static_cast<uint8_t>(letter));
  }

  void read(int first, int count, WeightRows& out) const override {
    out.data.resize(count * row_bytes());
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(format().affine() ? count * scale_bytes() : 0);
    out.factors.resize(count * factor_bytes());
    std::vector<float> floats(format().quantized() ? 2 * groups_per_row() : columns());
    for (int row = 0; row < count; ++row) {
      uint64_t state = mix_bits(seed_ + first + row);
      std::byte* data = out.data.data() + row * row_bytes();
      if (!format().quantized()) {
        for (float& value : floats) value = values_.mean + values_.spread * unit(state);
        from_floats(format().type, floats.data(), columns(), data);
        continue;
      }
      draw_codes(state, data);
      if (format().has_byte_scales()) {
        const float factor = format().has_factors ? 1e-3F * (1 + 0.4F * unit(state)) : 1;
        if (format().has_factors) std::memcpy(&out.factors[row * sizeof factor], &factor, sizeof factor);
        draw_scale_bytes(state, values_.spread / factor, &out.scales[row * scale_bytes()]);
        continue;
      }
      draw_lines(state, floats);
      from_floats(format().type, floats.data(), groups_per_row(), &out.scales[row * scale_bytes()]);
      if (format().affine()) {
        from_floats(format().type, &floats[groups_per_row()], groups_per_row(),
                    &out.offsets[row * scale_bytes()]);
      }
    }
  }

  std::optional<float> placeholder_spread() const override {
    return values_.placeholder ? std::optional(values_.spread) : std::nullopt;
  }

 private:
  static uint64_t next(uint64_t& state) { return mix_bits(state += 0x9e3779b97f4a7c15); }

  /// Uniform, with a mean of 0 and a standard deviation of 1.
  static float unit(uint64_t& state) {
    return static_cast<float>(static_cast<int32_t>(next(state))) * (1.7320508F * 0x1p-31F);
  }

  /// Uniform, except that FP8 codes stay below 2 in size.
  void draw_codes(uint64_t& state, std::byte* data) const {
    const uint32_t mask = format().codec == Codec::mxfp8 ? 0xbfbfbfbf : 0xffffffff;
    for (int64_t i = 0; i < row_bytes(); i += 4) {
      const uint32_t word = static_cast<uint32_t>(next(state)) & mask;
      std::memcpy(data + i, &word, 4);
    }
  }

  /// Each is one of the two that lie around the scale which gives the wanted spread.
  void draw_scale_bytes(uint64_t& state, float spread, std::byte* scales) const {
    const float wanted = spread / (format().bits == 4 ? 2.9F : 0.6F);
    uint8_t below = 1;
    while (below < 125 + (format().codec == Codec::nvfp4 ? 0 : 128) &&
           scale_of(format().codec, below + 1) < wanted)
      ++below;
    for (int g = 0; g < groups_per_row(); ++g) scales[g] = static_cast<std::byte>(below + (next(state) & 1));
    if (format().row_scaled) std::fill_n(scales + 1, groups_per_row() - 1, scales[0]);
  }

  /// Float scales, of either sign, followed by their offsets.
  void draw_lines(uint64_t& state, std::vector<float>& floats) const {
    const auto levels = static_cast<float>(format().codec == Codec::iq4 ? 256 : 1 << format().bits);
    for (int g = 0; g < groups_per_row(); ++g) {
      const float draw = unit(state);
      const float scale = std::copysign(values_.spread * 3.4641F / levels, draw) * (1 + 0.2F * unit(state));
      floats[g] = scale;
      floats[groups_per_row() + g] = values_.mean - scale * (levels - 1) / 2 + 0.05F * values_.spread * draw;
    }
  }

  RandomValues values_;
  uint64_t seed_ = 1;
};

FloatType declared_type(const JsonField& config) {
  const std::string key = config.enabled("dtype") ? "dtype" : "torch_dtype";
  const std::string name = config.text(key).value_or("bfloat16");
  if (name == "float32") return FloatType::f32;
  if (name == "float16") return FloatType::f16;
  if (name != "bfloat16") {
    config.refuse(ErrorCode::unsupported, key, "only bfloat16, float16 and float32 are supported");
  }
  return FloatType::bf16;
}

class RandomSource final : public WeightSource {
 public:
  explicit RandomSource(const JsonField& config) : formats_(config), type_(declared_type(config)) {
    if (formats_.is_imported()) {
      config.refuse(ErrorCode::unsupported, "quantization_config",
                    "random weights have no such format; remove it, and quantize them as they load");
    }
  }

  bool has(const std::string& /*name*/, const Shape& /*shape*/) const override { return true; }

  WeightPtr matrix(const std::string& name, const Shape& shape, float spread) override {
    const auto columns = static_cast<int>(shape.back());
    WeightFormat format = formats_.format_of(module_of(name), type_);
    const bool in_tower = name.find("vision") != std::string::npos;  // which conversions leave in float
    if (format.quantized() && (in_tower || columns % format.group != 0)) format = {type_};
    return random_weight(name, count_rows(shape), columns, format, {.spread = spread, .placeholder = true});
  }

  WeightPtr vector(const std::string& name, const Shape& shape, float typical) override {
    return constant(name, 1, static_cast<int>(count_values(shape)), typical, type_);
  }

  bool has_own_values(const std::string& /*module*/, const std::string& /*original*/) override {
    return false;
  }
  void ignore(const std::string& /*prefix*/) override {}
  std::vector<std::string> unused() const override { return {}; }
  Tensors not_handed_out() const override { return {}; }

 private:
  StoredFormats formats_;
  FloatType type_;
};

}  // namespace

WeightPtr random_weight(std::string name, int rows, int columns, WeightFormat format, RandomValues values) {
  return std::make_shared<RandomWeight>(std::move(name), rows, columns, format, values);
}

std::unique_ptr<WeightSource> make_random_source(const JsonField& config) {
  return std::make_unique<RandomSource>(config);
}

}  // namespace ingot
