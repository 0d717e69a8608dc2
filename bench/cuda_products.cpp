// Times the products of a chain of layers on the GPU: with the block shapes that the device chooses, through
// cuBLASLt, and with the best shapes that a search finds. It is the evidence behind `choose_shape`.
//
//   cuda_products HIDDEN QKV ATTENDED INNER BITS ROWS...     as in: cuda_products 2560 6144 4096 9728 4 1 32
#include <array>
#include <cstdlib>

#include "base/fail.hpp"
#include "checkpoint/random_weight.hpp"
#include "device/cuda/launcher.hpp"
#include "device/cuda/loaded_program.hpp"
#include "plan/builder.hpp"

namespace ingot::cuda {
namespace {

constexpr int kLayers = 8;  // Enough weights that none stays in L2.
constexpr int kMostRows = 512;
using Shapes = std::array<ProductShape, 4>;

Plan make_plan(int hidden, int qkv, int attended, int inner, int bits) {
  const WeightFormat format = bits == 16 ? WeightFormat{} : WeightFormat{FloatType::bf16, bits, 64};
  const auto matrix = [&](int rows, int columns) {
    return Projection{random_weight("matrix", rows, columns, format, {.placeholder = true})};
  };
  const RmsNorm norm{random_weight("norm", 1, hidden, {}, {.mean = 1}), 1e-6F};
  PlanBuilder builder;
  Value x = builder.embed(matrix(64, hidden).weight);
  // Attention is left out: the output projection reads a constant of the same width instead.
  const Value attention = builder.linear(x, {matrix(attended, hidden)});
  for (int layer = 0; layer < kLayers; ++layer) {
    builder.linear(builder.norm(x, norm), {matrix(qkv, hidden)});
    x = builder.add(x, builder.linear(attention, {matrix(hidden, attended)}));
    const Value gated =
        builder.gated_linear(builder.norm(x, norm), matrix(inner, hidden), matrix(inner, hidden), {});
    x = builder.add(x, builder.linear(gated, {matrix(hidden, inner)}));
  }
  return builder.finish(builder.begin_head(x));
}

class Chain {
 public:
  explicit Chain(const Plan& plan) : loaded_(plan, {{kMostRows, 1, 1}, 1}, {}, {}) {
    for (const Step& step : loaded_.program.decoder) {
      if (const auto* product = std::get_if<Product>(&step)) products_.push_back(*product);
    }
    products_.erase(products_.begin());
    loaded_.program.own_product_rows = 0;
  }

  void report(int rows) {
    Shapes shapes;
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = choose_shape(queue_, products_[i].matrix, rows);
    const StepInput input{.rows = rows, .tokens = tokens_.data<Token>()};
    launcher_.launch(input);
    fmt::print("{} rows: cuBLASLt {:.1f} us a layer\n", rows, time([&] { launcher_.launch(input); }));
    double best = time(shapes, rows);
    print("chosen", best, shapes);
    for (size_t turn = 0; turn < 2 * shapes.size(); ++turn) {
      Shapes trial = shapes;
      const size_t index = turn % shapes.size();
      for (const ProductShape& shape : candidates(products_[index].matrix, rows)) {
        trial[index] = shape;
        if (const double micros = time(trial, rows); micros < best - 0.1) {
          best = micros;
          shapes = trial;
        }
      }
    }
    print("best", best, shapes);
  }

 private:
  static void print(const char* label, double micros, const Shapes& shapes) {
    fmt::print("  {:6} {:6.1f} us, tiles/warps/stages:", label, micros);
    for (const ProductShape& shape : shapes) fmt::print(" {}/{}/{}", shape.tiles, shape.warps, shape.stages);
    fmt::print("\n");
  }

  std::vector<ProductShape> candidates(const Matrix& matrix, int rows) const {
    std::vector<ProductShape> shapes;
    for (int tiles = matrix.quantized() ? 2 : 1; tiles <= 2; ++tiles) {
      for (const int warps : {2, 4, 8, 16}) {
        for (const int stages : {2, 3, 4, 6}) {
          const ProductShape shape{tiles, warps, stages};
          if ((warps <= 8 || rows <= 16) && shared_bytes_of(matrix, rows, shape) <= queue_.shared_bytes)
            shapes.push_back(shape);
        }
      }
    }
    return shapes;
  }

  double time(const Shapes& shapes, int rows) const {
    return time([&] {
      for (size_t i = 0; i < products_.size(); ++i)
        multiply(queue_, products_[i], rows, shapes[i % shapes.size()]);
    });
  }

  double time(const std::function<void()>& launch) const {
    const auto graph = capture(queue_, launch);
    return shortest_time(queue_, 3, [&] { check(cudaGraphLaunch(graph.get(), queue_.stream), "launch"); }) *
           1e6 / kLayers;
  }

  LoadedProgram loaded_;
  std::vector<Product> products_;
  Buffer tokens_ = Buffer::on_device(kMostRows * sizeof(Token));
  Owned<cudaStream_t> stream_ = make_stream();
  Queue queue_ = Queue::on(stream_.get());
  Launcher launcher_{loaded_.program, queue_};
};

}  // namespace
}  // namespace ingot::cuda

int main(int argc, char** argv) try {
  std::vector<int> numbers;
  for (int i = 1; i < argc; ++i) numbers.push_back(std::stoi(argv[i]));
  if (numbers.size() < 6)
    throw std::invalid_argument("usage: cuda_products HIDDEN QKV ATTENDED INNER BITS ROWS...");
  ingot::cuda::Chain chain(
      ingot::cuda::make_plan(numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]));
  for (size_t i = 5; i < numbers.size(); ++i) chain.report(std::min(numbers[i], ingot::cuda::kMostRows));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
