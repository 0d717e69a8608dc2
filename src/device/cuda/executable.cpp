#include "device/cuda/executable.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "device/cuda/kernels/memory.hpp"
#include "device/cuda/launcher.hpp"
#include "device/cuda/loaded_program.hpp"

namespace ingot::cuda {
namespace {

/// What a step needs on the host until it has been waited for.
struct Flight {
  struct Wanted {
    int top;
    bool logits;
  };

  Owned<cudaEvent_t> done = make_event();
  Buffer input = Buffer::on_host(kInputBytes);
  Buffer results;
  Buffer logits;
  std::vector<Wanted> wanted;  // by each readout
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages,
                 const Monitor& monitor)
      : loaded_(plan, options, pages, monitor) {
    for (Flight& flight : flights_) {
      flight.results = Buffer::on_host(options.limits.readouts * static_cast<int64_t>(sizeof(SampleResult)));
    }
  }

  ~CudaExecutable() override { cudaStreamSynchronize(queue_.stream); }

  int depth() const override { return static_cast<int>(flights_.size()); }

  Ticket submit(const Batch& batch) override {
    Flight& flight = flights_[(last_ticket_ + 1) % flights_.size()];
    const StepInput input = send_input(batch, flight);
    if (!batch.copies.empty()) {
      copy_pages(queue_, input.copies, static_cast<int>(batch.copies.size()), program_.device_caches,
                 static_cast<int>(program_.caches.size()));
    }
    if (input.replayable) {
      Owned<cudaGraphExec_t>& graph = graphs_[input.rows];
      if (!graph) graph = capture(queue_, [&] { launcher_.launch(input); });
      check(cudaGraphLaunch(graph.get(), queue_.stream), "launch a step");
    } else {
      launcher_.launch(input);
    }
    request_results(batch, flight);
    return ++last_ticket_;
  }

  StepResult wait(Ticket ticket) override {
    const Flight& flight = flights_[ticket % flights_.size()];
    check(cudaEventSynchronize(flight.done.get()), "run a step");
    StepResult step;
    const SampleResult* result = flight.results.data<SampleResult>();
    const float* logits = flight.logits.data<float>();
    for (const Flight::Wanted& wanted : flight.wanted) {
      const int top = result->token == kNoToken ? 0 : std::clamp(wanted.top, 0, program_.vocabulary);
      const float* logits_end = wanted.logits ? logits + program_.vocabulary : logits;
      step.push_back(
          {{result->token, result->logprob, {result->top, result->top + top}}, {logits, logits_end}});
      logits = logits_end;
      ++result;
    }
    return step;
  }

 private:
  StepInput send_input(const Batch& batch, Flight& flight) {
    const auto encode = [&] {
      return encode_step(batch, program_, flight.results.data<SampleResult>(), input_.data(), bytes_);
    };
    StepInput input = encode();
    if (std::ssize(bytes_) > input_.bytes()) {
      check(cudaStreamSynchronize(queue_.stream), "run a step");
      graphs_.clear();  // They point into the old buffer.
      input_ = Buffer::on_device(2 * std::ssize(bytes_));
      input = encode();
    }
    if (flight.input.bytes() < input_.bytes()) flight.input = Buffer::on_host(input_.bytes());
    std::memcpy(flight.input.data(), bytes_.data(), bytes_.size());
    check(cudaMemcpyAsync(input_.data(), flight.input.data(), bytes_.size(), cudaMemcpyHostToDevice,
                          queue_.stream),
          "send a step's input");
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
    std::byte* to = flight.logits.data();
    for (size_t i = 0; i < flight.wanted.size(); ++i) {
      if (!flight.wanted[i].logits) continue;
      const float* from = program_.logits + i * round_up(program_.vocabulary, kPadding);
      check(cudaMemcpyAsync(to, from, row_bytes, cudaMemcpyDeviceToHost, queue_.stream), "fetch logits");
      to += row_bytes;
    }
    check(cudaEventRecord(flight.done.get(), queue_.stream), "mark a step's end");
  }

  LoadedProgram loaded_;
  const Program& program_ = loaded_.program;
  Owned<cudaStream_t> stream_ = make_stream();
  Queue queue_ = Queue::on(stream_.get());
  Launcher launcher_{program_, queue_};
  Buffer input_ = Buffer::on_device(kInputBytes);
  std::vector<std::byte> bytes_;
  std::map<int, Owned<cudaGraphExec_t>> graphs_;  // by bucket
  std::array<Flight, 2> flights_;
  Ticket last_ticket_ = 0;
};

}  // namespace

std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                    const std::vector<int>& pages, const Monitor& monitor) {
  return std::make_unique<CudaExecutable>(plan, options, pages, monitor);
}

}  // namespace ingot::cuda
