// GGUF's types of block, against what the gguf library unpacks from a file that llama-quantize wrote.
#include <gtest/gtest.h>

#include <set>

#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/gguf/header.hpp"
#include "checkpoint/row_error.hpp"
#include "checkpoint/widening.hpp"

namespace ingot {
namespace {

TEST(GgufBlocks, EveryTypeHasItsLibrarysValues) {
  const std::filesystem::path folder = "tests/gguf/llama_every_type";
  Tensors tensors = gguf::read_header(folder / "model-00001-of-00002.gguf").tensors;
  tensors.merge(gguf::read_header(folder / "model-00002-of-00002.gguf").tensors);
  const JsonField rows = JsonField::read(folder / "last_rows.json");
  std::set<std::string> types;
  for (const std::string& name : rows.keys()) {
    const Tensor& tensor = tensors.at(name);
    const WeightPtr weight = gguf::weight_of(name, tensor);
    const std::vector<double> expected = rows[name].numbers();
    ASSERT_EQ(std::ssize(expected), weight->columns());
    // A product and an offset, each about twice a value's size, are off by up to 2^-11.
    EXPECT_LT(row_error(*weight, weight->rows() - 1, expected), 4 * 0x1p-11) << name << ", " << tensor.dtype;
    // Half a step of 8 bits.
    const WeightPtr wide = widened(weight);
    const bool is_rounded = wide->format().bits != weight->format().bits;
    EXPECT_LT(row_error(*wide, wide->rows() - 1, expected), is_rounded ? 0.007 : 4 * 0x1p-11)
        << name << ", " << tensor.dtype;
    EXPECT_TRUE(wide->format().affine() ? wide->format().group == 32 : !weight->format().quantized())
        << tensor.dtype;
    types.insert(tensor.dtype);
  }
  EXPECT_EQ(types.size(), 12);
}

}  // namespace
}  // namespace ingot
