// Each packer's tensors, against what its own library unpacks from them.
#include <gtest/gtest.h>

#include <map>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/row_error.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {
namespace {

TEST(PackedFormats, EveryMatrixHasItsLibrarysValues) {
  std::map<std::string, int> matrices;
  for (const char* packer : {"awq", "gptq", "gptq_desc_act", "fp8", "compressed_tensors", "modelopt"}) {
    const std::filesystem::path folder = std::filesystem::path("tests/packed") / packer;
    const std::unique_ptr<WeightSource> source = open_checkpoint(folder)->weights();
    JsonField::read(folder / "rows.json")
        .for_each_member([&](const std::string& name, const JsonField& sample) {
          SCOPED_TRACE(name + " of " + packer);
          const WeightPtr weight = source->matrix(name, sample["shape"].integers(), 0);
          const std::string type = source->stored_types().at(name);
          ++matrices[type];
          std::vector<float> row(weight->columns());
          read_floats(*weight, weight->rows() - 3, 1, row.data());
          const std::vector<float> all = read_floats(*weight);
          EXPECT_TRUE(std::equal(row.begin(), row.end(), all.end() - 3 * std::ssize(row)));
          // Rounding to 8 bits moves a value by up to half of 1/127 of its group's largest, and by 0.6 of
          // that on average. Otherwise only an offset is rounded, which is some three times the size of a
          // value.
          const bool is_rounded = type.ends_with("FP8") || type.ends_with("desc_act");
          EXPECT_EQ(weight->format() == kFactoredNvfp4, type == "NVFP4");
          const double offset_error = weight->format().type == FloatType::bf16 ? 0x1p-9 : 0x1p-11;
          EXPECT_LT(row_error(*weight, weight->rows() - 3, sample["row"].numbers()),
                    is_rounded ? 0.008 : 3 * offset_error)
              << type;
        });
  }
  for (const char* type :
       {"AWQ", "GPTQ", "GPTQ with desc_act", "FP8", "NVFP4", "MXFP4", "INT3", "INT4", "INT8"})
    EXPECT_GT(matrices[type], 0) << type;
}

}  // namespace
}  // namespace ingot
