// GPTQ: codes as [packed inputs, outputs], zero points as [groups, packed outputs], and in `g_idx` the group
// of each input, which `desc_act` scatters.
#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/formats/importers.hpp"
#include "checkpoint/formats/packed_words.hpp"

namespace ingot {
namespace {

/// AutoGPTQ wrote a bias of zeros for each matrix that has none.
void ignore_empty_bias(TensorStore& store, const std::string& name) {
  if (!store.contains(name)) return;
  const Tensor& bias = store.find(name);
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  if (bias.file->is_remote() || std::ranges::all_of(read_rows(bias, 1, 0, 1), is_zero)) store.ignore(name);
}

class GptqImporter {
 public:
  explicit GptqImporter(const JsonField& settings)
      : group_(settings.integer("group_size", -1, INT32_MAX).value_or(128)),
        is_scattered_(settings.enabled("desc_act") && !settings.enabled("static_groups")) {
    const char* key = settings.enabled("checkpoint_format") ? "checkpoint_format" : "format";
    const std::string layout = settings.text(key).value_or("gptq");
    if (layout != "gptq" && layout != "gptq_v2")
      settings.refuse(ErrorCode::unsupported, key, "only gptq and gptq_v2 are supported");
    lowers_zeros_ = layout == "gptq";
    for (const char* other : {"is_marlin_format", "rotation", "adapter"}) {
      if (settings.enabled(other))
        settings.refuse(ErrorCode::unsupported, other, "that setting is not supported");
    }
  }

  std::optional<Imported> operator()(TensorStore& store, const std::string& name, const Shape& shape) const {
    const std::string module = module_of(name);
    if (shape.size() != 2 || !store.contains(module + ".qweight")) return std::nullopt;
    const int bits = bits_of(store, module + ".qweight", shape[1]);
    ScaledCodes matrix{.name = name,
                       .shape = shape,
                       .bits = bits,
                       .codes = row_streams(turned_.codes(store, module, {shape[1] * bits / 32, shape[0]})),
                       .scales = turned_.scales(store, module, shape, group_)};
    matrix.zeros = take_zeros(store, module, matrix);
    take_order(store, module + ".g_idx", matrix);
    ignore_empty_bias(store, module + ".bias");
    const bool is_scattered = static_cast<bool>(matrix.column_groups);
    return Imported{weight_of(std::move(matrix)), is_scattered ? "GPTQ with desc_act" : "GPTQ"};
  }

 private:
  /// The config's patterns may give each module its own width, which its shape tells as well.
  static int bits_of(const TensorStore& store, const std::string& name, int64_t inputs) {
    const Shape& stored = store.find(name).shape;
    for (const int bits : {2, 3, 4, 8}) {
      if (!stored.empty() && inputs * bits % 32 == 0 && stored[0] == inputs * bits / 32) return bits;
    }
    store.refuse(name, fmt::format("has shape {}, which does not hold {} inputs at 2, 3, 4 or 8 bits",
                                   describe(stored), inputs));
  }

  /// The first layout stores each zero point less 1. GPTQModel subtracts from whole words, where a 0 borrows
  /// from its neighbour, except at 3 bits.
  RowReader<float> take_zeros(TensorStore& store, const std::string& module,
                              const ScaledCodes& matrix) const {
    const bool by_word = lowers_zeros_ && matrix.bits != 3;
    const uint32_t ones = by_word ? UINT32_MAX / ((1U << matrix.bits) - 1) : 0;
    RowReader<float> stored =
        turned_.zeros(store, module, matrix.shape, matrix.scales.group, {.bits = matrix.bits, .bias = ones});
    if (by_word || !lowers_zeros_) return stored;
    return [stored = std::move(stored)](int first, int count) {
      std::vector<float> zeros = stored(first, count);
      for (float& zero : zeros) zero = zero == 7 ? 0 : zero + 1;
      return zeros;
    };
  }

  /// The config decides the layout, before any value is read. Reading checks that it was right.
  void take_order(TensorStore& store, const std::string& name, ScaledCodes& matrix) const {
    const int group = matrix.scales.group;
    const auto groups = static_cast<int>(ceil_div(matrix.shape[1], group));
    if (is_scattered_ && groups > 1) {
      matrix.column_groups = take_column_groups(store, name, matrix.shape[1], groups);
    } else if (store.contains(name)) {
      matrix.codes = [=, codes = matrix.codes,
                      order = take_column_groups(store, name, matrix.shape[1], groups),
                      origin = store.origin()](int first, int count) {
        const std::vector<int32_t> indices = order();
        for (int column = 0; column < std::ssize(indices); ++column) {
          if (indices[column] == column / group) continue;
          fail(ErrorCode::bad_checkpoint,
               "{}: tensor {} reorders the inputs, so config.json must have desc_act, and no static_groups",
               origin, name);
        }
        return codes(first, count);
      };
    }
  }

  int group_;
  bool is_scattered_;
  bool lowers_zeros_ = false;
  TurnedTensors turned_;
};

}  // namespace

Importer gptq_importer(const JsonField& settings) {
  return GptqImporter(settings);
}

}  // namespace ingot
