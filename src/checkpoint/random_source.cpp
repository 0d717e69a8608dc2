#include "checkpoint/quantizer.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/stored_formats.hpp"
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
  RandomSource(const JsonObject& config, QuantizeTo target)
      : formats_(config), type_(declared_type(config)), target_(target) {}

  WeightPtr matrix(const std::string& module, int rows, int columns,
                   const WeightPtr& /*input_gain*/) override {
    const std::string name = module + ".weight";
    WeightFormat format = formats_.format_of(module, type_);
    if (format.quantized() && columns % format.group != 0) format = {type_};
    return random_weight(name, rows, columns, format_after(target_, name, columns, format),
                         {.placeholder = true});
  }

  WeightPtr vector(const std::string& name, int size, float typical) override {
    return random_weight(name, 1, size, {type_}, {.mean = typical, .spread = 0});
  }

  bool has_own_values(const std::string& /*module*/, const std::string& /*original*/) override {
    return false;
  }
  std::vector<std::string> unused() const override { return {}; }

 private:
  StoredFormats formats_;
  FloatType type_;
  QuantizeTo target_;
};

}  // namespace

std::unique_ptr<WeightSource> make_random_source(const JsonObject& config, QuantizeTo target) {
  return std::make_unique<RandomSource>(config, target);
}

}  // namespace ingot
