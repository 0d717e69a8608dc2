#include "runtime/draft_model.hpp"

#include <deque>
#include <limits>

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

void DraftModel::run(std::vector<Request> requests) {
  int64_t rows_left = round_rows_;
  for (Request& request : requests) {
    rows_left += request.max_tokens - 1;
    scheduler_.add(std::move(request));
  }
  std::deque<Ticket> tickets;
  for (;;) {
    while (rows_left > 0 && std::ssize(tickets) < executable_->depth()) {
      const std::optional<Batch> batch = scheduler_.schedule();
      if (!batch) break;
      rows_left -= std::ssize(batch->tokens);
      tickets.push_back(executable_->submit(*batch));
    }
    if (tickets.empty()) break;
    scheduler_.commit(executable_->wait(tickets.front()));
    tickets.pop_front();
  }
  scheduler_.cancel();
}

}  // namespace ingot
