#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "ingot/model.hpp"
#include "plan/device.hpp"
#include "runtime/encoder/text_queue.hpp"

namespace ingot {

struct EncoderLayout {
  int step_rows = 0;  // that a step is filled to
  int step_texts = 0;
  int page_tokens = 0;
  int max_waiting = 0;
  bool reads_first_row = false;  // of a text, and not the last
  int feature_width = 0;         // 0 if texts are no image runs
  std::vector<float> features;   // [rows, feature_width]
};

/// The thread that compiles, runs and destroys an encoder's executable. A step holds whole texts of any
/// requests, end to end, and nothing is kept from one to the next. Any thread may call it. If memory runs
/// out, the requests of that step fail. Any other exception from the device stops the model.
class EncoderWorker {
 public:
  using Compile = std::function<std::unique_ptr<Executable>(const Monitor&)>;

  /// Returns when `compile` has, and throws what it threw. `monitor` is called on this thread.
  EncoderWorker(EncoderLayout layout, const Compile& compile, const Monitor& monitor);
  /// Requests that have not ended are cancelled.
  ~EncoderWorker();

  /// Throws if the queue is full, or the model has stopped.
  void add(EncoderRequest request);
  /// It counts requests: as many as a step has texts count as running.
  ModelStats stats() const;

 private:
  void run(Executable& executable);
  void run_step(Executable& executable, std::unique_lock<std::mutex>& lock);
  Batch lay_out(std::span<TextQueue::Choice> chosen);

  const EncoderLayout layout_;
  const Error cancelled_{ErrorCode::cancelled, "cancelled"};
  std::vector<float> step_features_;
  mutable std::mutex mutex_;  // guards what follows, but not the entries that a step has chosen
  std::condition_variable changed_;
  TextQueue queue_;
  int64_t steps_ = 0;
  int64_t tokens_ = 0;
  std::optional<Error> failure_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ingot
