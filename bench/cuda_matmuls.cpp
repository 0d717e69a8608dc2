// Times a decoding step of a model's shape on the GPU: with the large matmuls, with the block shapes that
// the device chooses, and with the best that a search finds. It is the evidence behind `choose_shape`.
//
//   cuda_matmuls CONFIG BITS ROWS...     as in: cuda_matmuls config.json 4 1 32      (0 bits leaves the
//   format)
#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "base/fail.hpp"
#include "device/cuda/executable.hpp"
#include "device/cuda/launcher.hpp"
#include "device/cuda/loaded_program.hpp"
#include "model/model.hpp"

namespace ingot::cuda {
namespace {

constexpr int kMostRows = 256;
constexpr int kPosition = 575;
constexpr int kRowPages = kPosition / kPageTokens + 1;

class Search {
 public:
  Search(const Plan& plan, int most_rows)
      : loaded_(plan,
                {{.limits = {kMostRows, kMostRows, kMostRows},
                  .context_tokens = kPosition + 1,
                  .state_slots = most_rows}},
                std::vector(plan.groups.size(), 1 + most_rows * kRowPages), {}) {
    launcher_.shape_of = [this](const Queue& queue, const Matmul& matmul, int rows) {
      const auto [entry, fresh] = choices_.try_emplace({matmul.outputs(), matmul.matrix.columns});
      if (fresh) entry->second = {matmul, choose_shape(queue, matmul, rows)};
      return entry->second.shape;
    };
  }

  void report(int rows) {
    prepare(rows);
    loaded_.program.own_matmul_rows = 0;
    launcher_.launch(input_);
    fmt::print("{} rows: large matmuls {:.0f} us\n", rows, time());
    loaded_.program.own_matmul_rows = kMostRows;
    double best = time();
    print("chosen", best);
    for (int round = 0; round < 2; ++round) {
      for (auto& [size, choice] : choices_) {
        for (const MatmulShape& shape : candidates(choice.matmul, rows)) {
          const MatmulShape before = std::exchange(choice.shape, shape);
          if (const double micros = time(); micros < best * 0.998) {
            best = micros;
          } else {
            choice.shape = before;
          }
        }
      }
    }
    print("best", best);
  }

 private:
  struct Choice {
    Matmul matmul;
    MatmulShape shape;
  };

  void prepare(int rows) {
    Batch batch;
    for (int row = 0; row < rows; ++row) {
      std::vector<PageId> pages(kRowPages);
      std::iota(pages.begin(), pages.end(), 1 + row * kRowPages);
      batch.tokens.push_back(row);
      batch.segments.push_back(
          {row, kPosition, 1, std::vector(loaded_.program.groups.size(), pages), row, row});
      batch.readouts.push_back({row});
    }
    std::vector<std::byte> bytes;
    input_ = encode_step(batch, loaded_.program, {}, block_.data(), bytes);
    copy_to_device(block_.data(), bytes.data(), bytes.size());
    choices_.clear();
  }

  void print(const char* label, double micros) const {
    fmt::print("  {:6} {:.0f} us, tiles/warps/stages/teams:", label, micros);
    for (const auto& [size, choice] : choices_) {
      const MatmulShape& shape = choice.shape;
      fmt::print(" {}x{} {}/{}/{}/{}{};", size.first, size.second, shape.tiles, shape.warps, shape.stages,
                 shape.teams, shape.alone ? " alone" : "");
    }
    fmt::print("\n");
  }

  std::vector<MatmulShape> candidates(const Matmul& matmul, int rows) const {
    std::vector<MatmulShape> shapes;
    if (matmul.sums_experts()) {
      for (int warps = matmul.routing.chosen; warps <= 32; warps += matmul.routing.chosen) {
        for (const int stages : {2, 3, 4, 6}) {
          if (shared_bytes_of(matmul.matrix, rows, {1, warps, stages}) <= queue_.shared_bytes)
            shapes.push_back({1, warps, stages});
        }
      }
      return shapes;
    }
    for (int tiles = matmul.matrix.quantized() || matmul.routed() ? 2 : 1; tiles <= 2; ++tiles) {
      const int even = ceil_div(matmul.outputs() / (tiles * kTileRows), queue_.multiprocessors);
      for (const int warps : {2, 4, 8, 16}) {
        for (const int stages : {2, 3, 4, 6}) {
          for (const MatmulShape& shape :
               {MatmulShape{tiles, warps, stages}, {tiles, warps, stages, even, true}}) {
            if (warps * shape.teams <= most_warps(tiles, rows) &&
                shared_bytes_of(matmul.matrix, rows, shape) <= queue_.shared_bytes)
              shapes.push_back(shape);
          }
        }
      }
    }
    return shapes;
  }

  double time() {
    const auto graph = capture(queue_, [&] { launcher_.launch(input_); });
    return shortest_time(queue_, 3, [&] { check(cudaGraphLaunch(graph.get(), queue_.stream), "launch"); }) *
           1e6;
  }

  LoadedProgram loaded_;
  Buffer block_ = Buffer::on_device(kInputBytes);
  StepInput input_;
  std::map<std::pair<int, int>, Choice> choices_;  // by the rows and columns that a matmul reads
  Owned<cudaStream_t> stream_ = make_stream();
  Queue queue_ = Queue::on(stream_.get());
  Launcher launcher_{loaded_.program, queue_};
};

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) throw std::invalid_argument("usage: cuda_matmuls CONFIG BITS ROWS...");
  const ModelOptions options{.quantize_bits = std::stoi(arguments[1]), .random_weights = true};
  const Plan plan = open_model(*open_checkpoint(arguments[0], /*may_be_config=*/true), options).plan;
  for (const std::string& count : std::span(arguments).subspan(2)) {
    const int rows = std::clamp(std::stoi(count), 1, kMostRows);
    Search(plan, rows).report(rows);
  }
}

}  // namespace
}  // namespace ingot::cuda

int main(int argc, char** argv) try {
  ingot::cuda::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
