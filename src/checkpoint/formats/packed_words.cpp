#include "checkpoint/formats/packed_words.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace ingot {

WeightPtr take_words(TensorStore& store, const std::string& name, const Shape& shape) {
  store.expect_dtype(name, "I32");
  return stored_weight(name, shape, {FloatType::f32}, store.take(name, shape));
}

std::vector<uint8_t> unpack_columns(const Weight& words, const ColumnPacking& packing, int first, int count) {
  const int64_t columns = words.columns();
  const auto top = static_cast<int>(int64_t{first} * packing.bits / 32);
  const auto end = static_cast<int>(ceil_div((int64_t{first} + count) * packing.bits, 32));
  WeightRows stored;
  words.read(top, end - top, stored);
  // A code may go on in the next word, so a row of zeros follows the last.
  std::vector<uint32_t> table((end - top + 1) * columns);
  std::memcpy(table.data(), stored.data.data(), stored.data.size());
  for (uint32_t& word : table) word += packing.bias;

  std::vector<uint8_t> codes(count * columns);
  const uint32_t mask = (1U << packing.bits) - 1;
  for (int64_t row = first; row < first + count; ++row) {
    const int64_t place = packing.evens_first ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row;
    const int64_t bit = place * packing.bits;
    const uint32_t* low = &table[(bit / 32 - top) * columns];
    uint8_t* out = &codes[(row - first) * columns];
    for (int64_t i = 0; i < columns; ++i)
      out[i] = static_cast<uint8_t>((low[i] | uint64_t{low[columns + i]} << 32) >> bit % 32 & mask);
  }
  return codes;
}

RowReader<float> column_zeros(WeightPtr words, const ColumnPacking& packing) {
  return [words = std::move(words), packing](int first, int count) {
    const std::vector<uint8_t> codes = unpack_columns(*words, packing, first, count);
    return std::vector<float>(codes.begin(), codes.end());
  };
}

RowReader<std::byte> row_streams(WeightPtr words) {
  return [words = std::move(words)](int first, int count) {
    WeightRows rows;
    words->read(first, count, rows);
    return std::move(rows.data);
  };
}

std::function<std::vector<int32_t>()> take_column_groups(TensorStore& store, const std::string& name,
                                                         int64_t columns, int groups) {
  store.expect_dtype(name, "I32");
  return [=, tensor = store.take(name, {columns}), origin = store.origin()] {
    std::vector<int32_t> indices(columns);
    tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(indices)));
    if (std::ranges::any_of(indices, [&](int32_t index) { return index < 0 || index >= groups; }))
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} names a group outside its {}", origin, name, groups);
    return indices;
  };
}

GroupValues TurnedTensors::scales(TensorStore& store, const std::string& module, const Shape& shape,
                                  int likely_group) const {
  const std::string name = module + ".scales";
  const Shape& stored = store.find(name).shape;
  const int group = stored.size() == 2 ? block_length(shape[1], stored[0], {&likely_group, 1}) : 0;
  if (group == 0)
    store.refuse(name,
                 fmt::format("has shape {}, which gives no groups of {} inputs", describe(stored), shape[1]));
  const FloatType type = store.float_type(name);
  const Shape expected{stored[0], shape[0]};
  const WeightPtr values =
      scales_.transposed(stored_weight(name, expected, {type}, store.take(name, expected)), 1);
  const auto read = [values](int first, int count) {
    std::vector<float> floats(int64_t{count} * values->columns());
    read_floats(*values, first, count, floats.data());
    return floats;
  };
  return {read, group, type};
}

RowReader<float> TurnedTensors::zeros(TensorStore& store, const std::string& module, const Shape& shape,
                                      int group, const ColumnPacking& packing) const {
  const Shape stored{ceil_div(shape[1], group), ceil_div(shape[0] * packing.bits, 32)};
  return column_zeros(zeros_.transposed(take_words(store, module + ".qzeros", stored), 1), packing);
}

WeightPtr TurnedTensors::codes(TensorStore& store, const std::string& module, const Shape& stored) const {
  return codes_.transposed(take_words(store, module + ".qweight", stored), 1);
}

}  // namespace ingot
