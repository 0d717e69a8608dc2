#include "device/cuda/executable.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "device/cuda/cell_copier.hpp"
#include "device/cuda/graph_cache.hpp"
#include "device/cuda/kernels/memory.hpp"
#include "device/cuda/launcher.hpp"
#include "device/cuda/loaded_program.hpp"
#include "device/cuda/ngram_feed.hpp"

namespace ingot::cuda {
namespace {

/// What a step needs on the host until it has been waited for.
struct Flight {
  struct Wanted {
    int top;
    bool logits;
  };

  Owned<cudaEvent_t> done = make_event();
  Owned<cudaEvent_t> sent = make_event();
  Buffer staged = Buffer::on_host(kInputBytes);
  Buffer input = Buffer::on_device(kInputBytes);
  GraphCache graphs;  // They point into `input` and `ngram_rows`.
  Buffer results;
  Buffer logits;
  Buffer masks;
  Buffer ngram_rows;
  std::vector<Wanted> wanted;  // by each readout
};

void copy_to_host(const float* from, size_t count, float* to) {
  check(cudaMemcpy(to, from, count * sizeof(float), cudaMemcpyDeviceToHost), "fetch a picture's features");
}

/// Queues copies of floats. One that goes on where the last ended, on both sides, joins it.
class CopyJoiner {
 public:
  CopyJoiner(const Queue& queue, const char* action) : queue_(queue), action_(action) {}

  void add(float* to, const float* from, int64_t count) {
    if (to != to_ + count_ || from != from_ + count_) {
      send();
      to_ = to;
      from_ = from;
    }
    count_ += count;
  }

  /// Must follow the last `add`.
  void send() {
    if (count_ == 0) return;
    const size_t bytes = std::exchange(count_, 0) * sizeof(float);
    check(cudaMemcpyAsync(to_, from_, bytes, cudaMemcpyDefault, queue_.stream), action_);
  }

 private:
  const Queue& queue_;
  const char* action_;
  float* to_ = nullptr;
  const float* from_ = nullptr;
  int64_t count_ = 0;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Plan& plan, const ProgramOptions& options, const std::vector<int>& pages,
                 const Monitor& monitor)
      : loaded_(plan, options, pages, monitor),
        ngrams_(program_, options.limits),
        cells_(plan, program_, queue_, ngrams_.states()) {
    for (Flight& flight : flights_) {
      // A thread that spun while it waited would take a core from the experts.
      if (loaded_.cpu) flight.done = make_event(cudaEventDisableTiming | cudaEventBlockingSync);
      flight.results = Buffer::on_host(options.limits.readouts * static_cast<int64_t>(sizeof(SampleResult)));
      flight.ngram_rows = Buffer::on_host(program_.ngram_floats * int64_t{sizeof(float)});
    }
  }

  ~CudaExecutable() override { cudaStreamSynchronize(queue_.stream); }

  int depth() const override { return static_cast<int>(flights_.size()); }

  Ticket submit(const Batch& batch) override {
    sample_masked();
    Flight& flight = flights_[(last_ticket_ + 1) % flights_.size()];
    std::vector<std::function<TokenMask()>> masks;
    for (const Readout& readout : batch.readouts) {
      if (readout.mask) masks.push_back(readout.mask);
    }
    const int64_t mask_bytes = std::ssize(masks) * program_.mask_words() * int64_t{sizeof(uint32_t)};
    if (flight.masks.bytes() < mask_bytes) flight.masks = Buffer::on_host(2 * mask_bytes);
    StepInput input = send_input(batch, flight);
    if (loaded_.cpu) call_on_cpu(input);
    if (!program_.ngrams.empty() && !batch.guesses) {
      ngrams_.look_up(queue_, batch, flight.ngram_rows.data<float>());
      input.ngram_rows = flight.ngram_rows.data<float>();
    }
    if (input.has_images) place_features(batch);
    if (!batch.copies.empty()) {
      copy_pages(queue_, input.copies, static_cast<int>(batch.copies.size()), program_.device_caches,
                 static_cast<int>(program_.caches.size()));
    }
    const auto launch = [&] {
      launcher_.launch(input);
      if (masks.empty()) launcher_.launch_sampler(input);
    };
    if (input.shape.empty()) {
      launch();
    } else {
      input.shape.push_back(masks.empty() ? 1 : 0);
      flight.graphs.launch(queue_, input.shape, input.bucketed ? 0 : 2, launch);
    }
    request_results(batch, flight);
    if (masks.empty()) {
      mark_end(flight);
    } else {
      unsampled_ = {std::move(input), std::move(masks)};
    }
    is_cut_short_ = false;
    return ++last_ticket_;
  }

  StepResult wait(Ticket ticket) override {
    if (ticket == last_ticket_) sample_masked();
    Flight& flight = flights_[ticket % flights_.size()];
    check(cudaEventSynchronize(flight.done.get()), "run a step");
    if (loaded_.cpu && ticket == last_ticket_ && !is_cut_short_) loaded_.cpu->service.set_watching(false);
    StepResult step;
    const SampleResult* result = flight.results.data<SampleResult>();
    const float* logits = flight.logits.data<float>();
    for (const Flight::Wanted& wanted : flight.wanted) {
      const int top = result->token == kNoToken ? 0 : std::clamp(wanted.top, 0, program_.vocabulary);
      const float* logits_end = wanted.logits ? logits + program_.vocabulary : logits;
      step.push_back({ScoredToken{result->token, result->logprob, {result->top, result->top + top}},
                      {logits, logits_end}});
      logits = logits_end;
      ++result;
    }
    return step;
  }

  /// A picture takes milliseconds here, so the last stage does all the work.
  Features encode(const Picture& picture, int stage) override {
    const TowerProgram& tower = program_.tower;
    if (stage < tower.stages - 1) return {};
    check(cudaMemcpyAsync(tower.pixels, picture.pixels.data(), picture.pixels.size(), cudaMemcpyHostToDevice,
                          queue_.stream),
          "send a picture");
    launcher_.launch_tower(grid_of(picture, tower.shape));
    const size_t tokens = tower.shape.tokens(picture);
    const size_t row_bytes = tower.width * sizeof(float);
    const auto buffer = std::make_shared<Buffer>(Buffer::on_device(static_cast<int64_t>(tokens * row_bytes)));
    check(cudaMemcpy2DAsync(buffer->data(), row_bytes, tower.result, padded(tower.width) * sizeof(float),
                            row_bytes, tokens, cudaMemcpyDeviceToDevice, queue_.stream),
          "keep a picture's features");
    check(cudaStreamSynchronize(queue_.stream), "encode a picture");
    return {{buffer, buffer->data<float>()}, tokens * tower.width, copy_to_host};
  }

  void save(const CacheCell& cell, std::span<std::byte> bytes) override { cells_.save(cell, bytes); }
  void restore(const CacheCell& cell, std::span<const std::byte> bytes) override {
    cells_.restore(cell, bytes);
  }

 private:
  /// A step whose sampler waits for its masks.
  struct Unsampled {
    StepInput input;
    std::vector<std::function<TokenMask()>> masks;
  };

  /// Prepares a step that may use the CPU's experts.
  void call_on_cpu(StepInput& input) {
    ExpertService& service = loaded_.cpu->service;
    service.set_watching(true);
    if (std::exchange(is_cut_short_, true)) service.await(queue_);
    const auto is_fetched = [&](const CpuLayer& layer) { return input.rows >= layer.fetch_rows; };
    // A graph could not copy from unpinned memory.
    if (std::ranges::any_of(program_.cpu_layers, is_fetched)) input.shape.clear();
    // Looking up n-grams would spin until the last step is done.
    if (!program_.ngrams.empty())
      check(cudaEventSynchronize(flights_[last_ticket_ % flights_.size()].done.get()), "run a step");
  }

  void sample_masked() {
    if (unsampled_.masks.empty()) return;
    const Flight& flight = flights_[last_ticket_ % flights_.size()];
    uint32_t* words = flight.masks.data<uint32_t>();
    for (const auto& make : std::exchange(unsampled_.masks, {})) {
      const TokenMask mask = make();
      words = mask ? std::copy_n(mask->begin(), program_.mask_words(), words)
                   : std::fill_n(words, program_.mask_words(), ~0U);
    }
    launcher_.launch_sampler(unsampled_.input);
    mark_end(flight);
  }

  void mark_end(const Flight& flight) const {
    check(cudaEventRecord(flight.done.get(), queue_.stream), "mark a step's end");
  }

  /// Features may be dropped once this returns, since freeing GPU memory waits for the work that is queued.
  void place_features(const Batch& batch) const {
    const TowerProgram& tower = program_.tower;
    int64_t row = 0;
    CopyJoiner copies(queue_, "place a picture's features");
    for (const Segment& segment : batch.segments) {
      for (const ImageRun& run : segment.images) {
        copies.add(tower.features + (row + run.offset) * tower.width, run.features,
                   int64_t{run.length} * tower.width);
        // Each picture has an allocation of its own, and no copy may span two.
        if (!tower.steps.empty()) copies.send();
      }
      row += segment.length;
    }
    copies.send();
  }

  StepInput send_input(const Batch& batch, Flight& flight) {
    const auto encode = [&] {
      return encode_step(batch, program_,
                         {flight.results.data<SampleResult>(), flight.masks.data<uint32_t>()},
                         flight.input.data(), bytes_);
    };
    StepInput input = encode();
    if (std::ssize(bytes_) > flight.input.bytes()) {
      flight.graphs.clear();
      flight.staged = Buffer::on_host(2 * std::ssize(bytes_));
      flight.input = Buffer::on_device(2 * std::ssize(bytes_));
      input = encode();
    }
    std::memcpy(flight.staged.data(), bytes_.data(), bytes_.size());
    // It travels while the step before still runs.
    const char* action = "send a step's input";
    check(cudaMemcpyAsync(flight.input.data(), flight.staged.data(), bytes_.size(), cudaMemcpyHostToDevice,
                          input_stream_.get()),
          action);
    check(cudaEventRecord(flight.sent.get(), input_stream_.get()), action);
    check(cudaStreamWaitEvent(queue_.stream, flight.sent.get()), action);
    return input;
  }

  void request_results(const Batch& batch, Flight& flight) const {
    flight.wanted.clear();
    const int64_t row_bytes = program_.vocabulary * static_cast<int64_t>(sizeof(float));
    int64_t bytes = 0;
    for (const Readout& readout : batch.readouts) {
      flight.wanted.push_back({readout.top, readout.logits});
      if (readout.logits) bytes += row_bytes;
    }
    if (flight.logits.bytes() < bytes) flight.logits = Buffer::on_host(bytes);
    auto* to = flight.logits.data<float>();
    CopyJoiner copies(queue_, "fetch logits");
    for (size_t i = 0; i < flight.wanted.size(); ++i) {
      if (!flight.wanted[i].logits) continue;
      copies.add(to, program_.logits_of(batch.guesses) + i * padded(program_.vocabulary),
                 program_.vocabulary);
      to += program_.vocabulary;
    }
    copies.send();
  }

  LoadedProgram loaded_;
  const Program& program_ = loaded_.program;
  Owned<cudaStream_t> stream_ = make_stream();
  Queue queue_ = Queue::on(stream_.get());
  Launcher launcher_{program_, queue_, loaded_.cpu.get()};
  Owned<cudaStream_t> input_stream_ = make_stream();
  std::vector<std::byte> bytes_;
  Unsampled unsampled_;
  std::array<Flight, 2> flights_;
  NgramFeed ngrams_;
  CellCopier cells_;
  Ticket last_ticket_ = 0;
  bool is_cut_short_ = false;  // The last `submit` threw, and may have left a request to the CPU open.
};

}  // namespace

std::unique_ptr<Executable> compile(const Plan& plan, const ProgramOptions& options,
                                    const std::vector<int>& pages, const Monitor& monitor) {
  return std::make_unique<CudaExecutable>(plan, options, pages, monitor);
}

}  // namespace ingot::cuda
