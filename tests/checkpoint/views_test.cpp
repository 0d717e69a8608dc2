#include "checkpoint/views.hpp"

#include <atomic>

#include "checkpoint/random_weight.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

using Floats = std::vector<float>;

const std::vector<WeightFormat> kFormats = {{FloatType::bf16},
                                            {FloatType::f32},
                                            {FloatType::f16, 3, 32},
                                            kMxfp4,
                                            kNvfp4,
                                            kFactoredNvfp4,
                                            kMxfp8,
                                            kQ2K,
                                            kQ6K};

Floats rows_of(const Weight& weight, int first, int count) {
  Floats values(static_cast<size_t>(count) * weight.columns());
  read_floats(weight, first, count, values.data());
  return values;
}

/// However it is cut into reads, row i of `view` must be `expected(i)`.
template <class Expected>
void expect_rows(const Weight& view, const Expected& expected) {
  for (const int step : {1, 2, 5, view.rows()}) {
    for (int first = 0; first < view.rows(); first += step) {
      const int count = std::min(step, view.rows() - first);
      Floats wanted;
      for (int row = first; row < first + count; ++row) {
        for (const float value : expected(row)) wanted.push_back(value);
      }
      ASSERT_EQ(rows_of(view, first, count), wanted) << describe(view.format()) << " from row " << first;
    }
  }
}

TEST(Views, SelectRowsOfEveryFormat) {
  for (const WeightFormat& format : kFormats) {
    const WeightPtr source = random_weight("m", 28, 64, format, {.spread = 2, .placeholder = true});
    expect_rows(*select_rows(source, 2, 1, 1), [&](int row) { return rows_of(*source, 2 * row + 1, 1); });
    const WeightPtr runs = select_rows(source, 7, 2, 3);
    EXPECT_EQ(runs->rows(), 12);
    EXPECT_EQ(runs->placeholder_spread(), 2);
    expect_rows(*runs, [&](int row) { return rows_of(*source, row / 3 * 7 + 2 + row % 3, 1); });
  }
}

TEST(Views, StackMatricesOfOneFormat) {
  for (const WeightFormat& format : kFormats) {
    std::vector<WeightPtr> parts;
    for (const char* name : {"a", "b", "c"}) parts.push_back(random_weight(name, 3, 64, format, {}));
    expect_rows(*stack_rows("all", parts), [&](int row) { return rows_of(*parts[row / 3], row % 3, 1); });
    const WeightPtr whole = random_weight("whole", 12, 64, format, {});
    const WeightPtr uneven = stack_rows(
        "uneven", {select_rows(whole, 12, 0, 2), select_rows(whole, 12, 2, 7), select_rows(whole, 12, 9, 3)});
    expect_rows(*uneven, [&](int row) { return rows_of(*whole, row, 1); });
    parts.push_back(random_weight("odd", 3, 64, {FloatType::f16}, {}));
    EXPECT_ERROR(stack_rows("all", parts), ErrorCode::unsupported, "odd is f16");
  }
}

TEST(Views, TransposeEachMatrixOfAStack) {
  for (const FloatType type : {FloatType::bf16, FloatType::f32}) {
    const WeightPtr source = random_weight("m", 6 * 37, 3, {type}, {});
    const Floats all = read_floats(*source);
    expect_rows(*Transposer().transposed(source, 6), [&](int row) {
      Floats column;
      for (int i = 0; i < 37; ++i) column.push_back(all[(row / 3 * 37 + i) * 3 + row % 3]);
      return column;
    });
  }
}

TEST(Views, TransposeWithoutReadingAMatrixTwice) {
  struct Counted : Weight {
    Counted() : Weight("m", 8 * 16, 32, {}) {}
    void read(int /*first*/, int count, WeightRows& out) const override {
      rows_read += count;
      out.data.resize(count * row_bytes());
    }
    mutable std::atomic<int> rows_read = 0;
  };
  const auto source = std::make_shared<Counted>();
  const WeightPtr view = Transposer().transposed(source, 8);
  for (int row = 0; row < view->rows(); ++row) rows_of(*view, row, 1);
  EXPECT_EQ(source->rows_read, source->rows());
}

TEST(Views, ComputeSmallArrays) {
  const auto count = [] { return Floats{0, 1, 2, 3, 4, 5}; };
  EXPECT_EQ(rows_of(*computed("m", 3, 2, FloatType::bf16, count), 1, 1), (Floats{2, 3}));
  const WeightPtr row = computed("m", 1, 6, FloatType::bf16, count);
  EXPECT_EQ(read_floats(*select_columns(row, 3, 1, 2)), (Floats{1, 2, 4, 5}));
  EXPECT_EQ(read_floats(*adjusted(row, 0x1p-12F, 1))[1], 1 + 0x1p-12F);  // more than bf16 holds
  EXPECT_EQ(read_floats(*constant("m", 2, 2, 3)), Floats(4, 3));
}

}  // namespace
}  // namespace ingot
