// compressed-tensors, which llm-compressor writes. The config's patterns may give each module its own scheme,
// which the types and shapes of its tensors tell as well.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "checkpoint/formats/importers.hpp"
#include "checkpoint/formats/packed_words.hpp"

namespace ingot {
namespace {

void check_compression(const JsonField& settings) {
  constexpr std::array kLayouts = {
      "dense",           "pack-quantized",  "int-quantized",        "float-quantized",
      "naive-quantized", "mixed-precision", "nvfp4-pack-quantized", "mxfp4-pack-quantized"};
  if (std::ranges::count(kLayouts, settings.text("format").value_or("dense")) == 0)
    settings.refuse(ErrorCode::unsupported, "format", "only integers, FP8, NVFP4 and MXFP4 are supported");
}

class CompressedTensorsImporter {
 public:
  explicit CompressedTensorsImporter(const JsonField& settings) {
    check_compression(settings);
    if (settings.enabled("transform_config"))
      settings.refuse(ErrorCode::unsupported, "transform_config", "rotated weights are not supported");
    if (const auto sparsity = settings.object("sparsity_config");
        sparsity && sparsity->text("format").value_or("dense") != "dense")
      sparsity->refuse(ErrorCode::unsupported, "format", "sparse weights are not supported");
    if (!settings.enabled("config_groups")) return;
    settings["config_groups"].for_each_member([&](const std::string& /*name*/, const JsonField& scheme) {
      check_compression(scheme.object());
      const std::optional<JsonField> weights = scheme.object("weights");
      if (!weights) return;
      widths_.push_back((*weights)["num_bits"].integer(1, 8));
      blocks_.push_back(weights->integer("group_size", -1, INT32_MAX).value_or(0));
      for (const JsonField& length : (*weights)["block_structure"].items())
        blocks_.push_back(length.integer(1, INT32_MAX));
    });
  }

  std::optional<Imported> operator()(TensorStore& store, const std::string& name, const Shape& shape) const {
    if (shape.size() != 2 || !store.contains(name + "_scale")) return std::nullopt;
    const std::string codes = store.contains(name + "_packed") ? name + "_packed" : name;
    const std::string& dtype = store.find(codes).dtype;
    store.ignore(name + "_shape");
    if (dtype == "U8" && store.find(name + "_scale").dtype == "U8") return take_mxfp4(store, name, shape);

    GroupValues scales = take_block_values(store, name + "_scale", shape, blocks_);
    const bool is_integer = dtype == "I32" || dtype == "I8";
    ScaledCodes matrix = is_integer ? take_integers(store, name, shape, codes, std::move(scales))
                                    : take_float_codes(store, name, shape, codes, std::move(scales));
    take_zeros(store, matrix);
    if (store.contains(name + "_g_idx")) {
      const auto groups = static_cast<int>(ceil_div(shape[1], matrix.scales.group));
      matrix.column_groups = take_column_groups(store, name + "_g_idx", shape[1], groups);
    }
    const bool is_fp4 = matrix.kind == ScaledCodes::Kind::fp4;
    if (is_fp4)
      apply_global_scale(
          store, name + "_global_scale", [](float scale) { return 1 / scale; }, matrix);
    std::string type = is_integer ? fmt::format("INT{}", matrix.bits) : (is_fp4 ? "NVFP4" : "FP8");
    return Imported{weight_of(std::move(matrix)), std::move(type)};
  }

 private:
  static Imported take_mxfp4(TensorStore& store, const std::string& name, const Shape& shape) {
    if (shape[1] % kMxfp4.group != 0) store.refuse(name + "_packed", "has inputs that make no groups of 32");
    const Tensor& codes = store.take(name + "_packed", {shape[0], shape[1] / 2}, kMxfp4);
    const Tensor& scales = store.take(name + "_scale", {shape[0], shape[1] / kMxfp4.group}, kMxfp4);
    return {stored_weight(name, shape, kMxfp4, codes, scales), "MXFP4"};
  }

  /// Packed codes have half their range added. Whole bytes are signed, and get the same here.
  ScaledCodes take_integers(TensorStore& store, const std::string& name, const Shape& shape,
                            const std::string& codes, GroupValues scales) const {
    ScaledCodes matrix{.name = name, .shape = shape, .bits = 8, .scales = std::move(scales)};
    if (store.find(codes).dtype == "I8") {
      matrix.codes = [tensor = store.take(codes, shape)](int first, int count) {
        std::vector<std::byte> bytes = read_rows(tensor, tensor.shape[0], first, count);
        for (std::byte& byte : bytes) byte ^= std::byte{128};
        return bytes;
      };
      return matrix;
    }
    const auto packed = [&](int bits) { return Shape{shape[0], ceil_div(shape[1] * bits, 32)}; };
    const auto width = std::ranges::find(widths_, store.find(codes).shape, packed);
    if (width == widths_.end()) {
      store.refuse(codes, fmt::format("has shape {}, which is not that of {} at any num_bits of config.json",
                                      describe(store.find(codes).shape), describe(shape)));
    }
    matrix.bits = *width;
    matrix.codes = row_streams(take_words(store, codes, packed(matrix.bits)));
    return matrix;
  }

  /// Zero points are absent, signed, or packed as the codes are but down each column.
  void take_zeros(TensorStore& store, ScaledCodes& matrix) const {
    const std::string name = matrix.name + "_zero_point";
    if (matrix.kind != ScaledCodes::Kind::integer && !store.contains(name)) return;
    const int64_t groups = ceil_div(matrix.shape[1], matrix.scales.group);
    if (store.contains(name) && store.find(name).dtype == "I32") {
      const Shape stored{ceil_div(matrix.shape[0] * matrix.bits, 32), groups};
      matrix.zeros = column_zeros(take_words(store, name, stored), {.bits = matrix.bits});
      return;
    }
    RowReader<float> stored = [groups](int /*first*/, int count) {
      return std::vector<float>(count * groups);
    };
    if (store.contains(name)) {
      GroupValues zeros = take_block_values(store, name, matrix.shape, blocks_);
      if (zeros.group != matrix.scales.group) store.refuse(name, "has other groups than its scales");
      stored = std::move(zeros.read);
    }
    const int middle = matrix.kind == ScaledCodes::Kind::integer ? 1 << (matrix.bits - 1) : 0;
    matrix.zeros = [stored = std::move(stored), middle](int first, int count) {
      std::vector<float> zeros = stored(first, count);
      for (float& zero : zeros) zero += static_cast<float>(middle);
      return zeros;
    };
  }

  std::vector<int> widths_;  // in bits, of all schemes
  std::vector<int> blocks_;  // their lengths of groups and blocks
};

}  // namespace

Importer compressed_tensors_importer(const JsonField& settings) {
  return CompressedTensorsImporter(settings);
}

}  // namespace ingot
