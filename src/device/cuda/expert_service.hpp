#pragma once

#include <atomic>
#include <thread>

#include "device/cpu/guest_experts.hpp"
#include "device/cuda/kernels/exchange.hpp"

namespace ingot::cuda {

/// Runs experts on the CPU when the GPU asks. The two meet in pinned memory, and the thread that launches
/// kernels takes no part, so a step that has such layers still replays as one graph.
class ExpertService {
 public:
  using Layers = cpu::GuestExperts::Layers;

  /// `rows` is the most in one request.
  ExpertService(Layers layers, cpu::GuestExperts& experts, int rows);
  ~ExpertService();
  ExpertService(const ExpertService&) = delete;
  ExpertService& operator=(const ExpertService&) = delete;

  static int64_t bytes_for(Layers layers, int rows);

  /// Requests are answered only while this is set, since looking for them takes a core.
  void set_watching(bool watching);

  /// Fills in where the request goes.
  void post(const Queue& queue, Posting posting, int rows) const;
  /// Holds the queue until no request is open. Returns the last one's sums, as [rows, padded width].
  const float* await(const Queue& queue) const;

 private:
  enum class State : uint8_t { resting, watching, stopping };
  struct Widths {
    int input;
    int output;
  };

  void serve();
  void answer(const Mailbox& request);

  cpu::GuestExperts& experts_;
  std::vector<Widths> widths_;  // of each layer
  Buffer mailbox_ = Buffer::on_host(sizeof(Mailbox));
  Buffer rows_;
  Buffer choices_;
  Buffer sums_;
  decltype(&cuStreamWaitValue32) wait_for_value_;
  std::atomic<State> state_ = State::resting;
  std::thread thread_;
};

}  // namespace ingot::cuda
