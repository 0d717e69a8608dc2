#include "runtime/draft/draft_model.hpp"

#include <limits>
#include <utility>

namespace ingot {
namespace {

SchedulerOptions for_rounds(SchedulerOptions options) {
  options.max_waiting = std::numeric_limits<int>::max();
  for (GroupLayout& group : options.groups) group.spends_tails = true;
  return options;
}

}  // namespace

DraftModel::DraftModel(SchedulerOptions options, std::unique_ptr<Executable> executable)
    : round_rows_(options.limits.rows),
      scheduler_(for_rounds(std::move(options))),
      executable_(std::move(executable)) {}

void DraftModel::recover() {
  if (!std::exchange(interrupted_, true) && !scheduler_.damaged()) return;
  pipeline_.drain();
  scheduler_.restart();
  scheduler_.cancel();
}

bool DraftModel::transfer(bool saves) {
  recover();
  const Transfer next = scheduler_.next_transfer(saves);
  if (next) next(*executable_);
  interrupted_ = false;
  return next != nullptr;
}

void DraftModel::run(std::vector<Request> requests) {
  recover();
  int64_t rows_left = round_rows_;
  for (Request& request : requests) {
    rows_left += request.max_tokens - 1;
    scheduler_.add(std::move(request));
  }
  for (;;) {
    while (rows_left > 0 && !pipeline_.full()) {
      const std::optional<Batch> batch = scheduler_.schedule();
      if (!batch) break;
      rows_left -= std::ssize(batch->tokens);
      pipeline_.submit(*batch);
    }
    if (pipeline_.empty()) break;
    scheduler_.commit(pipeline_.wait());
  }
  scheduler_.cancel();
  interrupted_ = false;
}

}  // namespace ingot
