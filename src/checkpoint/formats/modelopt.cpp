// NVIDIA's ModelOpt: FP8, or NVFP4 with a second scale for the whole matrix.
#include <algorithm>
#include <array>

#include "checkpoint/formats/importers.hpp"
#include "checkpoint/formats/scaled_codes.hpp"

namespace ingot {

std::optional<Imported> import_modelopt(TensorStore& store, const std::string& name, const Shape& shape) {
  const std::string scales = name + "_scale";
  if (!store.contains(scales)) return std::nullopt;
  ScaledCodes matrix = take_float_codes(store, name, shape, name, take_block_values(store, scales, shape));
  if (matrix.kind == ScaledCodes::Kind::fp8) return Imported{weight_of(std::move(matrix)), "FP8"};
  store.expect_dtype(scales, "F8_E4M3");
  apply_global_scale(
      store, name + "_scale_2", [](float scale) { return scale; }, matrix);
  return Imported{weight_of(std::move(matrix)), "NVFP4"};
}

Importer modelopt_importer(const JsonField& settings) {
  constexpr std::array kAlgorithms = {"NVFP4",     "W4A16_NVFP4",    "FP8", "FP8_PER_CHANNEL_PER_TOKEN",
                                      "FP8_PB_WO", "MIXED_PRECISION"};
  if (std::ranges::count(kAlgorithms, settings.text("quant_algo").value_or("FP8")) == 0)
    settings.refuse(ErrorCode::unsupported, "quant_algo",
                    "only ModelOpt's plain NVFP4 and FP8 are supported");
  return import_modelopt;
}

}  // namespace ingot
