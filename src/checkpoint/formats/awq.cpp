// AWQ: 4-bit codes and zero points, [inputs, outputs / 8]. A word holds those of eight outputs, the even ones
// first.
#include "base/encodings.hpp"
#include "checkpoint/formats/importers.hpp"
#include "checkpoint/formats/packed_words.hpp"

namespace ingot {
namespace {

constexpr ColumnPacking kAwqPacking{.bits = 4, .evens_first = true};

std::vector<std::byte> read_awq_codes(const WeightPtr& words, int first, int count) {
  const std::vector<uint8_t> codes = unpack_columns(*words, kAwqPacking, first, count);
  std::vector<std::byte> stream(codes.size() / 2);
  for (size_t i = 0; i < stream.size(); ++i)
    stream[i] = static_cast<std::byte>(codes[2 * i] | codes[2 * i + 1] << 4);
  return stream;
}

}  // namespace

Importer awq_importer(const JsonField& settings) {
  for (const char* key : {"version", "format"}) {
    if (lower_case(settings.text(key).value_or("gemm")) != "gemm")
      settings.refuse(ErrorCode::unsupported, key, "only AWQ's gemm layout is supported");
  }
  if (settings.text("backend") == "llm-awq")
    settings.refuse(ErrorCode::unsupported, "backend", "only AutoAWQ's layout is supported");
  if (settings.integer("bits", 0, INT32_MAX).value_or(4) != 4)
    settings.refuse(ErrorCode::unsupported, "bits", "AWQ is supported at 4 bits only");
  const int group = settings.integer("group_size", -1, INT32_MAX).value_or(128);

  return [group, turned = TurnedTensors()](TensorStore& store, const std::string& name,
                                           const Shape& shape) -> std::optional<Imported> {
    const std::string module = module_of(name);
    if (shape.size() != 2 || !store.contains(module + ".qweight")) return std::nullopt;
    if (shape[1] % 2 != 0) store.refuse(module + ".qweight", "has an odd number of inputs");
    const WeightPtr words = turned.codes(store, module, {shape[1], ceil_div(shape[0], 8)});
    ScaledCodes matrix{.name = name,
                       .shape = shape,
                       .bits = 4,
                       .codes = std::bind_front(read_awq_codes, words),
                       .scales = turned.scales(store, module, shape, group)};
    matrix.zeros = turned.zeros(store, module, shape, matrix.scales.group, kAwqPacking);
    return Imported{weight_of(std::move(matrix)), "AWQ"};
  };
}

}  // namespace ingot
