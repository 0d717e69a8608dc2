// FP8 as transformers and vLLM store it: E4M3 codes, and a scale for the matrix, each row or each block.
#include <algorithm>

#include "checkpoint/formats/importers.hpp"
#include "checkpoint/formats/scaled_codes.hpp"

namespace ingot {

Importer fp8_importer(const JsonField& settings) {
  std::vector<int> blocks;
  for (const JsonField& length : settings["weight_block_size"].items())
    blocks.push_back(length.integer(1, INT32_MAX));

  return
      [blocks](TensorStore& store, const std::string& name, const Shape& shape) -> std::optional<Imported> {
        if (!store.contains(name) || store.find(name).dtype != "F8_E4M3") return std::nullopt;
        // Despite its name, this one multiplies too.
        const std::string scales = name + (store.contains(name + "_scale") ? "_scale" : "_scale_inv");
        return Imported{weight_of(take_float_codes(store, name, shape, name,
                                                   take_block_values(store, scales, shape, blocks))),
                        "FP8"};
      };
}

}  // namespace ingot
