#include "model/layers/rope.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace ingot {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kLeastFactor = 1e-3;
constexpr double kMostFactor = 1e6;
constexpr size_t kMaxKeys = 64;

constexpr std::array kKnownKeys = {"rope_type",
                                   "type",
                                   "rope_theta",
                                   "partial_rotary_factor",
                                   "factor",
                                   "original_max_position_embeddings",
                                   "low_freq_factor",
                                   "high_freq_factor",
                                   "attention_factor",
                                   "mscale",
                                   "mscale_all_dim",
                                   "beta_fast",
                                   "beta_slow",
                                   "truncate",
                                   "finetuned",
                                   "max_position_embeddings",
                                   "frequency_divisors"};

float f32(double value) {
  return static_cast<float>(value);
}

double required_factor(const JsonField& scaling, const std::string& key) {
  return scaling[key].number(kLeastFactor, kMostFactor);
}

/// The reciprocal of each pair's unscaled frequency.
std::vector<float> periods_of(double theta, int head_size) {
  std::vector<float> periods;
  for (int i = 0; i < head_size; i += 2) {
    periods.push_back(f32(std::pow(double{f32(theta)}, double{f32(i) / f32(head_size)})));
  }
  return periods;
}

/// Slows the pairs whose wavelength exceeds the trained context, keeps the fast ones, and blends between.
void scale_llama3(Rope& rope, const JsonField& scaling, int trained) {
  const float factor = f32(required_factor(scaling, "factor"));
  const double low = required_factor(scaling, "low_freq_factor");
  const double high = required_factor(scaling, "high_freq_factor");
  if (high < low)
    scaling.refuse(ErrorCode::bad_checkpoint, "high_freq_factor", "it is below low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const float wavelength = 1 / frequency * f32(kTurn);
    if (wavelength > f32(trained / low)) {
      frequency /= factor;
    } else if (wavelength >= f32(trained / high) && high > low) {
      const float smooth = (1 / wavelength * f32(trained) - f32(low)) / f32(high - low);
      frequency = (1 - smooth) * frequency / factor + smooth * frequency;
    }
  }
}

double yarn_growth(double factor, double gain) {
  return factor <= 1 ? 1 : 0.1 * gain * std::log(factor) + 1;
}

double yarn_magnitude(const JsonField& scaling, double factor) {
  if (const auto given = scaling.number("attention_factor", kLeastFactor, kMostFactor)) return *given;
  const double gain = scaling.number("mscale", 0, kMostFactor).value_or(0);
  const double divisor = scaling.number("mscale_all_dim", 0, kMostFactor).value_or(0);
  return gain != 0 && divisor != 0 ? yarn_growth(factor, gain) / yarn_growth(factor, divisor)
                                   : yarn_growth(factor, 1);
}

Rope make_yarn(const JsonField& scaling, double theta, int head_size, int trained, double factor) {
  // The pair that makes so many turns over the trained context.
  const auto pair_of = [&](const char* key, double usual) {
    const double turns = scaling.enabled(key) ? required_factor(scaling, key) : usual;
    return head_size * std::log(trained / (turns * kTurn)) / (2 * std::log(theta));
  };
  double low = pair_of("beta_fast", 32);
  double high = pair_of("beta_slow", 1);
  if (scaling.flag("truncate").value_or(!scaling.contains("truncate"))) {  // Null is false to transformers.
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, head_size - 1.0);
  if (low == high) high += 0.001;
  Rope rope{.magnitude = f32(yarn_magnitude(scaling, factor))};
  for (const float period : periods_of(theta, head_size)) {
    const auto pair = static_cast<float>(rope.frequencies.size());
    const float kept = 1 - std::clamp((pair - f32(low)) / f32(high - low), 0.0F, 1.0F);
    rope.frequencies.push_back(1 / (f32(factor) * period) * (1 - kept) + 1 / period * kept);
  }
  return rope;
}

void refuse_unknown_options(const JsonField& scaling, const RopeTraits& traits) {
  const std::vector<std::string> keys = scaling.keys();
  // Some families read the settings for each layer.
  if (keys.size() > kMaxKeys) {
    scaling.refuse(ErrorCode::bad_checkpoint, keys.back(),
                   fmt::format("RoPE may have {} settings", kMaxKeys));
  }
  for (const std::string& key : keys) {
    if (traits.has_image_axes && (key == "mrope_section" || key == "mrope_interleaved")) continue;
    if (traits.is_long_rope && (key == "short_factor" || key == "long_factor")) continue;
    if (traits.may_scale_queries && key == "llama_4_scaling_beta") continue;
    if (scaling.enabled(key) && std::find(kKnownKeys.begin(), kKnownKeys.end(), key) == kKnownKeys.end()) {
      scaling.refuse(ErrorCode::unsupported, key, "that RoPE option is not supported");
    }
  }
}

JsonField scaling_of(const JsonField& config, const RopeTraits& traits) {
  const std::optional<JsonField> given =
      config.object(config.enabled("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (!given || !traits.is_scaled) return JsonField::parse(traits.default_scaling, "");
  return traits.layer_type != nullptr ? (*given)[traits.layer_type].object() : *given;
}

std::string type_key_of(const JsonField& scaling) {
  return scaling.enabled("rope_type") ? "rope_type" : "type";
}

double theta_of(const JsonField& config, const JsonField& scaling, const RopeTraits& traits) {
  const auto theta_in = [](const JsonField& level, const char* key) { return level.number(key, 2, 1e15); };
  scaling.refuse_null({"rope_theta"});
  const std::optional<double> own = theta_in(scaling, "rope_theta");
  if (!own) config.refuse_null({traits.theta_key});
  return own.value_or(theta_in(config, traits.theta_key).value_or(traits.default_theta));
}

/// How many channels of a head turn. `usual` is the family's share of them, if it can be less than all.
int turning_channels(const JsonField& config, const JsonField& scaling, int head_size,
                     std::optional<double> usual) {
  const std::string key = "partial_rotary_factor";
  if (!usual) {
    // Here transformers ignores the factor or fails on it, while other engines apply it.
    for (const JsonField* level : {&config, &scaling}) {
      if (level->number(key, 0, 1).value_or(1) != 1)
        level->refuse(ErrorCode::unsupported, key, "this family rotates whole heads");
    }
    return head_size;
  }
  const JsonField& level = scaling.contains(key) ? scaling : config;
  if (*usual != 1) level.refuse_null({key});
  const auto channels = static_cast<int>(head_size * level.number(key, 0, 1).value_or(*usual));
  if (channels == 0 || channels % 2 != 0) {
    level.refuse(ErrorCode::unsupported, key, "it must leave an even number of channels, and not none");
  }
  return channels;
}

/// The pairs and frequencies are those of the whole head, but only the first pairs turn.
Rope make_proportional(const JsonField& scaling, double theta, int head_size, int channels) {
  const float factor = f32(scaling.number("factor", kLeastFactor, kMostFactor).value_or(1));
  Rope rope;
  for (const float period : periods_of(theta, head_size)) rope.frequencies.push_back(1 / period / factor);
  std::fill(rope.frequencies.begin() + channels / 2, rope.frequencies.end(), 0.0F);
  return rope;
}

/// The short factors hold for a sequence that stays within the trained context, and the long ones for any
/// other.
RopeSettings read_long_rope(const JsonField& config, const JsonField& scaling, int head_size,
                            int max_positions, const RopeTraits& traits) {
  const std::string type = scaling[type_key_of(scaling)].string();
  if (type != "longrope" && type != "su" && type != "yarn")
    scaling.refuse(ErrorCode::unsupported, type_key_of(scaling), "this family has only default and longrope");
  refuse_unknown_options(scaling, traits);
  // transformers takes this from the config's top, even where the scaling has one.
  const int trained = config.integer("original_max_position_embeddings", 2, kMaxContextTokens).value_or(4096);
  const double factor =
      scaling.number("factor", kLeastFactor, kMostFactor).value_or(1.0 * max_positions / trained);
  const double usual_magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained));
  Rope rope{.magnitude =
                f32(scaling.number("attention_factor", kLeastFactor, kMostFactor).value_or(usual_magnitude))};
  const std::vector<float> periods =
      periods_of(theta_of(config, scaling, traits),
                 turning_channels(config, scaling, head_size, traits.default_fraction));
  const auto frequencies_by = [&](const JsonField& factors) {
    if (factors.size() != periods.size()) factors.refuse(fmt::format("must have {} items", periods.size()));
    std::vector<float> frequencies;
    for (size_t i = 0; i < periods.size(); ++i)
      frequencies.push_back(1 / (f32(factors.item(i).number(kLeastFactor, kMostFactor)) * periods[i]));
    return frequencies;
  };
  rope.frequencies = frequencies_by(scaling["short_factor"]);
  rope.long_frequencies = frequencies_by(scaling["long_factor"]);
  return {std::move(rope), max_positions, trained};
}

RopeSettings rope_by_type(const JsonField& config, const JsonField& scaling, int head_size, int max_positions,
                          const RopeTraits& traits) {
  const std::string type_key = type_key_of(scaling);
  const std::string type = scaling.text(type_key).value_or("default");
  if (traits.is_long_rope && type != "default")
    return read_long_rope(config, scaling, head_size, max_positions, traits);
  const bool proportional = type == "proportional";
  if (type != "default" && type != "linear" && type != "llama3" && type != "yarn" && !proportional) {
    scaling.refuse(ErrorCode::unsupported, type_key,
                   "only default, linear, llama3, yarn and proportional RoPE are supported");
  }
  refuse_unknown_options(scaling, traits);
  const int channels =
      turning_channels(config, scaling, head_size,
                       proportional ? traits.default_fraction.value_or(1) : traits.default_fraction);
  const auto trained_in = [](const JsonField& level) {
    return level.integer("original_max_position_embeddings", 1, kMaxContextTokens);
  };
  const double theta = theta_of(config, scaling, traits);
  const int trained = trained_in(config).value_or(trained_in(scaling).value_or(max_positions));

  if (proportional) return {make_proportional(scaling, theta, head_size, channels), max_positions};
  if (type == "yarn") {
    const double factor = scaling.contains("factor") && !scaling.number("factor", kLeastFactor, kMostFactor)
                              ? static_cast<double>(max_positions) / trained
                              : required_factor(scaling, "factor");
    const double reach = std::clamp<double>(std::round(trained * factor), max_positions, kMaxContextTokens);
    return {make_yarn(scaling, theta, channels, trained, factor), static_cast<int>(reach)};
  }
  Rope rope;
  const float divisor = type == "linear" ? f32(required_factor(scaling, "factor")) : 1;
  for (const float period : periods_of(theta, channels)) rope.frequencies.push_back(1 / period / divisor);
  if (type == "llama3") scale_llama3(rope, scaling, trained);
  return {std::move(rope), max_positions};
}

}  // namespace

RopeSettings read_rope(const JsonField& config, int head_size, int max_positions, const RopeTraits& traits) {
  const JsonField scaling = scaling_of(config, traits);
  RopeSettings settings = rope_by_type(config, scaling, head_size, max_positions, traits);
  if (scaling.enabled("llama_4_scaling_beta")) {
    settings.growth = {f32(scaling["llama_4_scaling_beta"].number(0, kMostFactor)),
                       scaling["original_max_position_embeddings"].integer(1, kMaxContextTokens)};
  }
  // No key of transformers: GGUF files have such a list in place of some types of scaling.
  if (const JsonField divisors = scaling["frequency_divisors"]) {
    std::vector<float>& frequencies = settings.rope.frequencies;
    if (divisors.size() != frequencies.size())
      divisors.refuse(fmt::format("must have {} items", frequencies.size()));
    for (size_t i = 0; i < frequencies.size(); ++i)
      frequencies[i] /= f32(divisors.item(i).number(kLeastFactor, 1e38));
  }
  return settings;
}

double read_yarn_query_gain(const JsonField& config) {
  const JsonField scaling = scaling_of(config, {});
  const double gain = scaling.number("mscale_all_dim", 0, kMostFactor).value_or(0);
  if (gain == 0 || scaling.text(type_key_of(scaling)).value_or("default") == "default") return 1;
  return std::pow(yarn_growth(required_factor(scaling, "factor"), gain), 2);
}

AxisPairs read_axis_pairs(const JsonField& config, AxisPairs absent) {
  const JsonField scaling = scaling_of(config, {});
  if (!scaling.flag("mrope_interleaved").value_or(true)) {
    scaling.refuse(ErrorCode::unsupported, "mrope_interleaved", "only interleaved axes are supported");
  }
  const std::optional<std::vector<int64_t>> section = scaling.integers("mrope_section");
  if (!section) return absent;
  const auto is_count = [](int64_t pairs) { return pairs >= 0 && pairs <= kMaxContextTokens; };
  if (section->size() != 3 || !std::all_of(section->begin(), section->end(), is_count)) {
    scaling.refuse(ErrorCode::bad_checkpoint, "mrope_section", "it must be three counts");
  }
  return {static_cast<int>((*section)[1]), static_cast<int>((*section)[2])};
}

void interleave_axes(Rope& rope, AxisPairs pairs) {
  rope.axes.clear();
  for (int pair = 0; pair < std::ssize(rope.frequencies); ++pair) {
    const int axis = pair % 3;
    rope.axes.push_back(pair / 3 < (axis == 1 ? pairs.rows : pairs.columns) ? axis : 0);
  }
}

std::vector<float> read_axial_frequencies(const JsonField& config, int head_size, double default_theta) {
  const JsonField scaling = scaling_of(config, {});
  const std::string type_key = type_key_of(scaling);
  if (const std::string type = scaling.text(type_key).value_or("default");
      type != "default" && type != "axial") {
    scaling.refuse(ErrorCode::unsupported, type_key, "only axial RoPE is supported in a tower");
  }
  std::vector<float> frequencies =
      periods_of(theta_of(config, scaling, {.default_theta = default_theta}), head_size / 2);
  for (float& value : frequencies) value = 1 / value;
  return frequencies;
}

}  // namespace ingot
