#include "device/cuda/loaded_program.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

constexpr int64_t kPieceValues = 1 << 20;
constexpr unsigned kMostThreads = 16;

struct Piece {
  const Matrix* matrix;
  const Part* part;
  int first;
  int count;

  int64_t bytes() const { return matrix->bytes() / matrix->rows * count; }
};

std::vector<Piece> cut_into_pieces(const Contents& contents) {
  std::vector<Piece> pieces;
  for (const auto& [matrix, parts] : contents.matrices) {
    for (const Part& part : parts) {
      const Weight& weight = *part.weight;
      const int step = weight.placeholder_spread()
                           ? weight.rows()
                           : static_cast<int>(ceil_div(kPieceValues, weight.columns()));
      for (int first = 0; first < weight.rows(); first += step) {
        pieces.push_back({&matrix, &part, first, std::min(step, weight.rows() - first)});
      }
    }
  }
  return pieces;
}

/// One thread's way to the GPU.
class Channel {
 public:
  void send(const Piece& piece) {
    const Weight& weight = *piece.part->weight;
    SourceRows source{weight.format(), piece.first, piece.count, weight.columns()};
    if (const auto spread = weight.placeholder_spread()) {
      source.spread = *spread;
    } else {
      weight.read(piece.first, piece.count, rows_);
      source.data = stage(rows_.data, data_);
      source.scales = stage(rows_.scales, scales_);
      source.offsets = stage(rows_.offsets, offsets_);
      source.factors = stage(rows_.factors, factors_);
    }
    pack_rows(queue_, source, *piece.matrix, piece.part->placement);
    check(cudaStreamSynchronize(queue_.stream), "upload weights");
  }

 private:
  const std::byte* stage(const std::vector<std::byte>& bytes, Buffer& buffer) const {
    if (bytes.empty()) return nullptr;
    if (buffer.bytes() < std::ssize(bytes)) buffer = Buffer::on_device(std::ssize(bytes) * 5 / 4);
    check(cudaMemcpyAsync(buffer.data(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice, queue_.stream),
          "upload weights");
    return buffer.data();
  }

  Owned<cudaStream_t> stream_ = make_stream();
  Queue queue_ = Queue::on(stream_.get());
  WeightRows rows_;
  Buffer data_;
  Buffer scales_;
  Buffer offsets_;
  Buffer factors_;
};

void upload_floats(const Contents::Floats& floats) {
  std::vector<float> values = floats.values;
  for (const Part& part : floats.parts) {
    int index = 0;
    for (const float value : read_floats(*part.weight)) values[part.placement(index++)] = value;
  }
  copy_to_device(floats.to, values.data(), values.size() * sizeof(float));
}

/// Reads weights a few rows at a time, on several threads, and has the GPU pack them into zeroed memory.
void upload(const Contents& contents, const Monitor& monitor) {
  for (const Contents::Floats& floats : contents.floats) upload_floats(floats);
  for (const auto& [to, table] : contents.low_ranks)
    copy_to_device(to, table.data(), table.size() * sizeof(LowRankPart));

  const std::vector<Piece> pieces = cut_into_pieces(contents);
  int64_t total = 0;
  for (const Piece& piece : pieces) total += piece.bytes();
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  const int device = current_device();
  const auto work = [&](bool reports) {
    try {
      select_device(device);
      Channel channel;
      for (size_t index = next++; index < pieces.size(); index = next++) {
        channel.send(pieces[index]);
        done += pieces[index].bytes();
        if (reports) report(monitor, {Progress::Stage::load, done, total});
      }
    } catch (...) {
      next = pieces.size();  // Stops the other threads.
      throw;
    }
  };
  const size_t threads =
      std::min<size_t>(std::min(kMostThreads, std::thread::hardware_concurrency()), total / kPieceValues);
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  report(monitor, {Progress::Stage::load, total, total});
}

/// For work whose progress is the stretch from `first` to `end` of a larger one. `whole` must outlive it.
Monitor part_of(const Monitor& whole, int64_t first, int64_t end, int64_t total) {
  const auto pass_on = [=, &whole](const Progress& part) {
    const double share =
        part.total > 0 ? static_cast<double>(part.done) / static_cast<double>(part.total) : 1;
    report(whole,
           {part.stage, first + static_cast<int64_t>(share * static_cast<double>(end - first)), total});
  };
  return {pass_on, whole.cancel};
}

}  // namespace

LoadedProgram::LoadedProgram(const Plan& plan, const ProgramOptions& options, const std::vector<int>& pages,
                             const Monitor& monitor) {
  // The first lowering only counts.
  Layout sizes;
  lower(plan, options, pages, sizes);
  weights = Buffer::on_device(sizes.weights.used());
  scratch = Buffer::on_device(sizes.scratch.used());
  caches = Buffer::on_device(sizes.caches.used());
  Layout layout{Arena(weights.data()), Arena(scratch.data()), Arena(caches.data())};
  program = lower(plan, options, pages, layout);
  if (program.cpu_layers.empty()) {
    upload(layout.contents, monitor);
  } else {
    const int64_t total = weights.bytes() + CpuShare::bytes_for(plan, program, options.cpu_threads);
    upload(layout.contents, part_of(monitor, 0, weights.bytes(), total));
    cpu = std::make_unique<CpuShare>(plan, program, options.cpu_threads,
                                     part_of(monitor, weights.bytes(), total, total));
  }
  copy_to_device(program.device_caches, program.caches.data(), program.caches.size() * sizeof(PagedCache));
}

Footprint footprint_of(const Plan& plan, const ProgramOptions& options) {
  Layout sizes;
  const Program program = lower(plan, options, std::vector<int>(plan.groups.size()), sizes);
  Footprint footprint{sizes.weights.used(), sizes.scratch.used(),
                      std::vector<PageShape>(plan.groups.size(), {kPageTokens, 0}), program.state_bytes};
  for (const PagedCache& cache : program.caches) footprint.pages[cache.group].bytes += cache.page_bytes();
  footprint.host_bytes = CpuShare::bytes_for(plan, program, options.cpu_threads);
  return footprint;
}

}  // namespace ingot::cuda
