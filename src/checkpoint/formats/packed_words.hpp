// Tensors of 32-bit words that hold several codes each, and their companions, which AWQ and GPTQ store with
// the inputs first.
#pragma once

#include "checkpoint/formats/scaled_codes.hpp"
#include "checkpoint/views.hpp"

namespace ingot {

/// The words of a tensor, as a matrix of f32 that views can rearrange.
WeightPtr take_words(TensorStore& store, const std::string& name, const Shape& shape);

/// How the codes of consecutive rows lie in a column of words.
struct ColumnPacking {
  int bits = 4;
  bool evens_first = false;  // of each eight rows
  uint32_t bias = 0;         // that each word lacks
};

/// A byte for each code of rows [first, first + count), where `words` packs each column's codes downwards.
std::vector<uint8_t> unpack_columns(const Weight& words, const ColumnPacking& packing, int first, int count);

/// The same as floats.
RowReader<float> column_zeros(WeightPtr words, const ColumnPacking& packing);

/// The bytes of each row of `words`.
RowReader<std::byte> row_streams(WeightPtr words);

/// Reads a tensor that gives the group of each column, and checks that each is one of `groups`.
std::function<std::vector<int32_t>()> take_column_groups(TensorStore& store, const std::string& name,
                                                         int64_t columns, int groups);

/// Takes the tensors of a module that is stored with its inputs first, and turns them round.
class TurnedTensors {
 public:
  /// From "MODULE.scales".
  GroupValues scales(TensorStore& store, const std::string& module, const Shape& shape,
                     int likely_group) const;
  /// From "MODULE.qzeros", [groups, packed outputs].
  RowReader<float> zeros(TensorStore& store, const std::string& module, const Shape& shape, int group,
                         const ColumnPacking& packing) const;
  /// From "MODULE.qweight", whose stored shape is given.
  WeightPtr codes(TensorStore& store, const std::string& module, const Shape& stored) const;

 private:
  // Each kind keeps its own recent matrices.
  Transposer scales_;
  Transposer zeros_;
  Transposer codes_;
};

}  // namespace ingot
