#include "runtime/pipeline.hpp"

#include "base/current_error.hpp"

namespace ingot {

void Pipeline::submit(const Batch& batch) {
  tickets_[count_] = executable_.submit(batch);
  ++count_;
}

StepResult Pipeline::wait() {
  std::rotate(tickets_.begin(), tickets_.begin() + 1, tickets_.begin() + count_);
  return executable_.wait(tickets_[--count_]);
}

void Pipeline::drain() {
  while (!empty()) {
    try {
      wait();
    } catch (...) {
      if (current_error().code() != ErrorCode::out_of_memory) throw;
    }
  }
}

}  // namespace ingot
