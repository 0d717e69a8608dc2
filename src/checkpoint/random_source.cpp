#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

FloatType declared_type(const JsonObject& config) {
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
  explicit RandomSource(const JsonObject& config) : formats_(config), type_(declared_type(config)) {}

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

std::unique_ptr<WeightSource> make_random_source(const JsonObject& config) {
  return std::make_unique<RandomSource>(config);
}

}  // namespace ingot
