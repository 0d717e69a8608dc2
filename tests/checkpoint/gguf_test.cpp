// GGUF's types of block, against what the gguf library unpacks from a file that llama-quantize wrote.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <set>
#include <span>

#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/gguf/header.hpp"
#include "checkpoint/row_error.hpp"
#include "checkpoint/widening.hpp"
#include "support/required_ggml.hpp"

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

TEST(GgufBlocks, TypesThatGgmlUnpacksAreRoundedToEightBits) {
  const std::filesystem::path folder = "tests/gguf/llama_ggml_types";
  const Tensors tensors = gguf::read_header(folder / "model.gguf").tensors;
  const JsonField rows = JsonField::read(folder / "last_rows.json");
  const std::terminate_handler handler = std::get_terminate();
  std::set<std::string> types;
  for (const std::string& name : rows.keys()) {
    const Tensor& tensor = tensors.at(name);
    WeightPtr weight;
    if (lacks_ggml([&] { weight = gguf::weight_of(name, tensor); })) GTEST_SKIP() << "no libggml-base";
    if (weight->format().bits != 8) continue;
    types.insert(tensor.dtype);
    const std::vector<double> expected = rows[name].numbers();
    std::vector<float> got(weight->columns());
    ASSERT_EQ(got.size(), expected.size());
    read_floats(*weight, weight->rows() - 1, 1, got.data());
    for (size_t i = 0; i < got.size(); ++i) {
      double largest = 0;
      for (const double value : std::span(expected).subspan(i / 32 * 32, 32))
        largest = std::max(largest, std::abs(value));
      // Half a step of its group, whose scale is rounded to bf16.
      ASSERT_NEAR(got[i], expected[i], 0.505 * largest / 127) << name << ", " << tensor.dtype;
    }
  }
  EXPECT_EQ(types.size(), 9);
  EXPECT_EQ(std::get_terminate(), handler);
}

}  // namespace
}  // namespace ingot
