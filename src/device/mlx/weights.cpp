#include "device/mlx/weights.hpp"

#include <algorithm>
#include <cstring>
#include <future>

#include "checkpoint/views.hpp"
#include "checkpoint/widening.hpp"
#include "device/mlx/chain.hpp"
#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {
namespace {

constexpr int64_t kChunkBytes = 2 << 20;

std::optional<mx::array> offsets_in(const Arrays& arrays, const WeightFormat& format) {
  return format.affine() ? std::optional(arrays[2]) : std::nullopt;
}

Arrays allocate_stack(const std::vector<WeightPtr>& parts) {
  int rows = 0;
  for (const WeightPtr& part : parts) rows += part->rows();
  const Weight& like = *parts.front();
  const mx::Dtype type = dtype_of(like.format().type);
  if (!like.format().quantized()) return {allocate({rows, like.columns()}, type)};
  Arrays arrays{allocate({rows, static_cast<int>(like.row_bytes() / 4)}, mx::uint32),
                allocate({rows, like.groups_per_row()}, like.format().affine() ? type : mx::uint8)};
  if (like.format().affine()) arrays.push_back(allocate({rows, like.groups_per_row()}, type));
  if (like.format().has_factors) arrays.push_back(allocate({rows}, mx::float32));
  return arrays;
}

/// Rows of a weight, and the row of the stack at which they go.
struct Chunk {
  const Weight* weight;
  int first;
  int count;
  Arrays* stack;
  int row;

  void read() const {
    WeightRows rows;
    weight->read(first, count, rows);
    const std::vector<std::byte>* sources[] = {&rows.data, &rows.scales,
                                               weight->format().has_factors ? &rows.factors : &rows.offsets};
    for (size_t i = 0; i < stack->size(); ++i) {
      mx::array& part = (*stack)[i];
      const size_t row_bytes = part.nbytes() / part.shape(0);
      std::memcpy(part.data<std::byte>() + row * row_bytes, sources[i]->data(), count * row_bytes);
    }
  }
};

void add_chunks(const std::vector<WeightPtr>& parts, Arrays& stack, std::vector<Chunk>& chunks) {
  int row = 0;
  for (const WeightPtr& part : parts) {
    const auto step = static_cast<int>(ceil_div(kChunkBytes, part->row_bytes()));
    for (int first = 0; first < part->rows(); first += step) {
      chunks.push_back({part.get(), first, std::min(step, part->rows() - first), &stack, row + first});
    }
    row += part->rows();
  }
}

void read_chunks(const std::vector<Chunk>& chunks, int threads, const Monitor& monitor) {
  const auto size_of_chunk = [](const Chunk& chunk) {
    return chunk.count * chunk.weight->stored_row_bytes();
  };
  Progress progress{.stage = Progress::Stage::load};
  for (const Chunk& chunk : chunks) progress.total += size_of_chunk(chunk);
  std::deque<std::future<void>> reads;
  auto next = chunks.begin();
  for (const Chunk& chunk : chunks) {
    while (next != chunks.end() && std::ssize(reads) < threads) {
      // Where no thread can be started, this one does the reading.
      reads.push_back(std::async(std::launch::async | std::launch::deferred, &Chunk::read, *next++));
    }
    reads.front().get();
    reads.pop_front();
    progress.done += size_of_chunk(chunk);
    report(monitor, progress);
  }
}

mx::array read_row(const std::vector<Weights::Piece>& pieces, FloatType type) {
  std::vector<float> values;
  for (const Weights::Piece& piece : pieces) {
    const std::vector<float> part =
        piece.weight ? read_floats(*piece.weight) : std::vector<float>(piece.width);
    values.insert(values.end(), part.begin(), part.end());
  }
  mx::array row = with_mlx([&] { return allocate({static_cast<int>(values.size())}, dtype_of(type)); });
  from_floats(type, values.data(), std::ssize(values), row.data<std::byte>());
  with_mlx([&] { move_to_gpu(row); });
  return row;
}

}  // namespace

mx::array Matrix::multiply(const mx::array& x) const {
  return mx::astype(multiply_in(product_type(format), x), x.dtype());
}

mx::array Matrix::multiply_in(FloatType type, const mx::array& x) const {
  const mx::array input = mx::astype(x, dtype_of(type));
  if (!format.quantized()) return mx::matmul(input, mx::transpose(arrays[0]));
  // On Hopper, MLX has a kernel of its own for rows of one group, and its results are wrong.
  if (on_cuda() && format.affine() && arrays[1].shape(1) == 1)
    return mx::matmul(
        input, mx::transpose(mx::dequantize(arrays[0], arrays[1], arrays[2], format.group, format.bits)));
  const mx::array product = mx::quantized_matmul(input, arrays[0], arrays[1], offsets_in(arrays, format),
                                                 true, format.group, format.bits, mode_of(format.codec));
  return format.has_factors ? scaled(product, arrays[2]) : product;
}

mx::array Matrix::multiply_by_experts(const mx::array& x, const mx::array& experts, int count,
                                      bool sorted) const {
  const mx::array input = mx::astype(x, dtype_of(product_type(format, true)));
  Arrays each;
  for (const mx::array& array : arrays) each.push_back(mx::unflatten(array, 0, {count, -1}));
  const mx::array product =
      format.quantized()
          ? mx::gather_qmm(input, each[0], each[1], offsets_in(each, format), std::nullopt, experts, true,
                           format.group, format.bits, mode_of(format.codec), std::nullopt, sorted)
          : mx::gather_mm(input, mx::swapaxes(each[0], 1, 2), std::nullopt, experts, sorted);
  if (!format.has_factors) return mx::astype(product, x.dtype());
  return mx::astype(scaled(product, mx::take(mx::expand_dims(each[2], 1), experts, 0)), x.dtype());
}

mx::array Matrix::rows(const mx::array& indices) const {
  Arrays chosen;
  for (const mx::array& array : arrays) chosen.push_back(mx::take(array, indices, 0));
  if (!format.quantized()) return chosen[0];
  const mx::array values = mx::dequantize(chosen[0], chosen[1], offsets_in(chosen, format), format.group,
                                          format.bits, mode_of(format.codec));
  return format.has_factors ? scaled(values, mx::expand_dims(chosen[2], 1)) : values;
}

const Matrix* Weights::matrix(const std::vector<WeightPtr>& parts) {
  const Matrix*& known = known_[parts];
  if (known != nullptr) return known;
  std::vector<WeightPtr> own = parts;
  for (WeightPtr& part : own) {
    part = widened(part);
    // A product in f16 could overflow where the activations do not.
    if (activations_ == FloatType::bf16 && part->format().type == FloatType::f16)
      part = retyped(part, activations_);
  }
  known = &stacks_.emplace_back(Stack{own, Matrix{own.front()->format()}}).matrix;
  return known;
}

const Vector* Weights::vector(std::vector<Piece> pieces, std::optional<FloatType> type) {
  if (std::none_of(pieces.begin(), pieces.end(), [](const Piece& piece) { return piece.weight; }))
    pieces.clear();
  rows_.push_back({std::move(pieces), type.value_or(activations_)});
  return &rows_.back().vector;
}

int64_t Weights::bytes() const {
  int64_t bytes = 0;
  for (const Stack& stack : stacks_) {
    for (const WeightPtr& part : stack.parts) bytes += part->rows() * part->stored_row_bytes();
  }
  for (const Row& row : rows_) {
    for (const Piece& piece : row.pieces) bytes += int64_t{piece.width} * size_of(row.type);
  }
  return bytes;
}

void Weights::load(int threads, const Monitor& monitor) {
  for (Row& row : rows_) {
    if (!row.pieces.empty()) row.vector = read_row(row.pieces, row.type);
    row.pieces.clear();
  }
  std::vector<Chunk> chunks;
  for (Stack& stack : stacks_) {
    stack.matrix.arrays = with_mlx([&] { return allocate_stack(stack.parts); });
    add_chunks(stack.parts, stack.matrix.arrays, chunks);
  }
  read_chunks(chunks, threads, monitor);
  for (Stack& stack : stacks_) {
    for (mx::array& array : stack.matrix.arrays) with_mlx([&] { move_to_gpu(array); });
  }
  // The weights keep the checkpoint's files open.
  for (Stack& stack : stacks_) stack.parts.clear();
  known_.clear();
}

}  // namespace ingot::mlx_device
