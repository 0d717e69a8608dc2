#include "checkpoint/formats/scaled_codes.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/fail.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "checkpoint/views.hpp"
#include "checkpoint/widening.hpp"

namespace ingot {
namespace {

int columns_of(const ScaledCodes& matrix) {
  return static_cast<int>(matrix.shape.back());
}

int groups_of(const ScaledCodes& matrix) {
  return ceil_div(columns_of(matrix), matrix.scales.group);
}

/// The same codes. A group that is longer than the devices take repeats its scale.
class AffineCodes final : public Weight {
 public:
  AffineCodes(ScaledCodes matrix, int group)
      : Weight(matrix.name, count_rows(matrix.shape), columns_of(matrix),
               {matrix.scales.type, matrix.bits, group}),
        matrix_(std::move(matrix)) {}

  void read(int first, int count, WeightRows& out) const override {
    out.data = matrix_.codes(first, count);
    const std::vector<float> stored_scales = matrix_.scales.read(first, count);
    const std::vector<float> zeros = matrix_.zeros(first, count);
    std::vector<float> scales;
    std::vector<float> offsets;
    for (int64_t row = 0; row < count; ++row) {
      for (int column = 0; column < columns(); column += format().group) {
        const int64_t stored = row * groups_of(matrix_) + column / matrix_.scales.group;
        scales.push_back(stored_scales[stored]);
        offsets.push_back(-zeros[stored] * stored_scales[stored]);
      }
    }
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(count * scale_bytes());
    from_floats(format().type, scales.data(), std::ssize(scales), out.scales.data());
    from_floats(format().type, offsets.data(), std::ssize(offsets), out.offsets.data());
  }

 private:
  ScaledCodes matrix_;
};

class Nvfp4Codes final : public Weight {
 public:
  explicit Nvfp4Codes(ScaledCodes matrix)
      : Weight(matrix.name, count_rows(matrix.shape), columns_of(matrix), kFactoredNvfp4),
        matrix_(std::move(matrix)) {}

  void read(int first, int count, WeightRows& out) const override {
    out = {.data = matrix_.codes(first, count), .scales = matrix_.scales.as_fp8(first, count)};
    out.factors.resize(count * factor_bytes());
    from_floats(FloatType::f32, matrix_.factors(first, count).data(), count, out.factors.data());
  }

 private:
  ScaledCodes matrix_;
};

std::vector<int32_t> group_by_column(const ScaledCodes& matrix) {
  if (matrix.column_groups) return matrix.column_groups();
  std::vector<int32_t> groups(columns_of(matrix));
  for (int column = 0; column < std::ssize(groups); ++column) groups[column] = column / matrix.scales.group;
  return groups;
}

std::vector<float> decode_rows(const ScaledCodes& matrix, int first, int count) {
  const int columns = columns_of(matrix);
  const WeightFormat floats = matrix.kind == ScaledCodes::Kind::fp4 ? kMxfp4 : kMxfp8;
  const std::array<float, 256> levels =
      levels_of(matrix.kind == ScaledCodes::Kind::integer ? WeightFormat{.bits = matrix.bits} : floats);
  const std::vector<int32_t> groups = group_by_column(matrix);
  const std::vector<float> scales = matrix.scales.read(first, count);
  const std::vector<float> zeros =
      matrix.zeros ? matrix.zeros(first, count) : std::vector<float>(scales.size());
  const std::vector<float> factors =
      matrix.factors ? matrix.factors(first, count) : std::vector<float>(count, 1);
  std::vector<std::byte> stream = matrix.codes(first, count);
  const int64_t stride = std::ssize(stream) / count;
  stream.resize(stream.size() + 8);  // Codes are unpacked eight at a time.

  std::vector<uint8_t> codes(round_up(columns, 8));
  std::vector<float> values(int64_t{count} * columns);
  for (int64_t row = 0; row < count; ++row) {
    unpack_codes(&stream[row * stride], matrix.bits, std::ssize(codes), codes.data());
    const int64_t start = row * groups_of(matrix);
    for (int i = 0; i < columns; ++i) {
      const int64_t group = start + groups[i];
      values[row * columns + i] = (levels[codes[i]] - zeros[group]) * scales[group] * factors[row];
    }
  }
  return values;
}

bool holds_byte_values(const Tensor& tensor) {
  return tensor.dtype == "F8_E4M3" || tensor.dtype == "F8_E8M0" || tensor.dtype == "U8" ||
         tensor.dtype == "I8";
}

std::vector<float> read_values(const Tensor& tensor, int64_t rows, int first, int count) {
  const std::vector<std::byte> bytes = read_rows(tensor, rows, first, count);
  const std::optional<FloatType> type = float_type_of(tensor);
  std::vector<float> values(bytes.size() / (type ? size_of(*type) : 1));
  const auto convert = [&](auto value_of) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = value_of(static_cast<uint8_t>(bytes[i]));
  };
  if (type) {
    to_floats(*type, bytes.data(), std::ssize(values), values.data());
  } else if (tensor.dtype == "F8_E4M3") {
    convert(fp8_to_float);
  } else if (tensor.dtype == "I8") {
    convert([](uint8_t byte) { return static_cast<float>(static_cast<int8_t>(byte)); });
  } else {
    convert(power_of_two);
  }
  return values;
}

RowReader<std::byte> fp8_rows(const Tensor& tensor, int64_t rows) {
  if (tensor.dtype != "F8_E4M3") return nullptr;
  return std::bind_front(read_rows, tensor, rows);
}

/// How many blocks each matrix of a stack has, down and across. Nothing if `stored` is no such grid.
std::optional<std::pair<int64_t, int64_t>> grid_of(Shape stored, const Shape& matrix) {
  if (count_values(stored) == 1) return std::pair<int64_t, int64_t>(1, 1);
  const auto stacked = std::ssize(matrix) - 2;
  if (std::ssize(stored) < stacked || !std::equal(matrix.begin(), matrix.end() - 2, stored.begin()))
    return std::nullopt;
  stored.erase(stored.begin(), stored.begin() + stacked);
  // ModelOpt keeps an axis for the rows within a block, and one for the columns.
  if (stored.size() == 4 && stored[1] == 1 && stored[3] == 1) stored = {stored[0], stored[2]};
  if (stored.size() > 2) return std::nullopt;
  stored.resize(2, 1);
  return std::pair(stored[0], stored[1]);
}

}  // namespace

WeightPtr weight_of(ScaledCodes matrix) {
  const int columns = columns_of(matrix);
  const int group = std::gcd(std::gcd(columns, matrix.scales.group), 128);
  const bool is_affine = matrix.kind == ScaledCodes::Kind::integer && matrix.zeros && !matrix.column_groups;
  if (is_affine && is_affine_bits(matrix.bits) && is_affine_group(group))
    return std::make_shared<AffineCodes>(std::move(matrix), group);
  const bool is_nvfp4 = matrix.kind == ScaledCodes::Kind::fp4 && matrix.scales.as_fp8 && matrix.factors &&
                        matrix.scales.group == kNvfp4.group && !matrix.zeros && !matrix.column_groups;
  if (is_nvfp4 && columns % kNvfp4.group == 0) return std::make_shared<Nvfp4Codes>(std::move(matrix));
  return in_8_bits(floats_of(std::move(matrix), FloatType::f32));
}

WeightPtr floats_of(ScaledCodes matrix, FloatType type) {
  const std::string name = matrix.name;
  const int rows = count_rows(matrix.shape);
  const int columns = columns_of(matrix);
  return computed_rows(name, rows, columns, type, std::bind_front(decode_rows, std::move(matrix)));
}

int block_length(int64_t extent, int64_t count, std::span<const int> likely) {
  if (count == 1) return static_cast<int>(extent);
  for (const int length : likely) {
    if (length > 0 && ceil_div(extent, length) == count) return length;
  }
  for (int64_t length = 1; length < extent; length *= 2) {
    if (ceil_div(extent, length) == count) return static_cast<int>(length);
  }
  return 0;
}

GroupValues row_values(const Tensor& tensor, int group) {
  return {std::bind_front(read_values, tensor, count_rows(tensor.shape)), group, FloatType::f32,
          fp8_rows(tensor, count_rows(tensor.shape))};
}

GroupValues take_block_values(TensorStore& store, const std::string& name, const Shape& matrix,
                              std::span<const int> likely_blocks) {
  const Tensor& tensor = store.take(name, store.find(name).shape);
  const FloatType type = holds_byte_values(tensor) ? FloatType::f32 : store.float_type(name);
  const auto grid = grid_of(tensor.shape, matrix).value_or(std::pair<int64_t, int64_t>(0, 0));
  const int64_t down = grid.first;
  const int64_t across = grid.second;
  const int64_t height = matrix[matrix.size() - 2];
  const int block_rows = block_length(height, down, likely_blocks);
  const int block_columns = block_length(matrix.back(), across, likely_blocks);
  if (block_rows == 0 || block_columns == 0) {
    store.refuse(name, fmt::format("has shape {}, which gives no blocks of a matrix of {}",
                                   describe(tensor.shape), describe(matrix)));
  }
  const int64_t stored_rows = count_values(tensor.shape) / across;
  const auto stored_row = [=](int row) {
    return stored_rows == 1 ? 0 : static_cast<int>(row / height * down + row % height / block_rows);
  };
  const auto read = [=](int first, int count) {
    const int top = stored_row(first);
    const std::vector<float> blocks =
        read_values(tensor, stored_rows, top, stored_row(first + count - 1) - top + 1);
    std::vector<float> values(count * across);
    for (int row = 0; row < count; ++row)
      std::copy_n(&blocks[(stored_row(first + row) - top) * across], across, &values[row * across]);
    return values;
  };
  return {read, block_columns, type,
          stored_rows == count_rows(matrix) ? fp8_rows(tensor, stored_rows) : nullptr};
}

ScaledCodes take_float_codes(TensorStore& store, const std::string& name, const Shape& shape,
                             const std::string& codes, GroupValues scales) {
  const std::string& dtype = store.find(codes).dtype;
  const int codes_per_item = dtype == "U32" ? 8 : (dtype == "U8" ? 2 : 1);
  const bool is_fp8 = codes_per_item == 1;
  if (is_fp8) store.expect_dtype(codes, "F8_E4M3");
  const Tensor& tensor = store.take(codes, with_columns(shape, ceil_div(shape.back(), codes_per_item)));
  return {.name = name,
          .shape = shape,
          .kind = is_fp8 ? ScaledCodes::Kind::fp8 : ScaledCodes::Kind::fp4,
          .bits = is_fp8 ? 8 : 4,
          .codes = std::bind_front(read_rows, tensor, count_rows(shape)),
          .scales = std::move(scales)};
}

void apply_global_scale(TensorStore& store, const std::string& name, float (*factor)(float),
                        ScaledCodes& matrix) {
  store.float_type(name);
  const GroupValues global = take_block_values(store, name, with_columns(matrix.shape, 1));
  matrix.factors = [=](int first, int count) {
    std::vector<float> values = global.read(first, count);
    std::ranges::transform(values, values.begin(), factor);
    return values;
  };
}

}  // namespace ingot
