#pragma once

#include <memory>
#include <vector>

#include "runtime/pipeline.hpp"
#include "runtime/scheduler.hpp"

namespace ingot {

/// A small model that guesses for a large one. Each round of guesses is an ordinary request to a scheduler
/// of its own, whose prefix cache remembers the sequence from the round before.
class DraftModel {
 public:
  DraftModel(SchedulerOptions options, std::unique_ptr<Executable> executable);

  /// Runs the requests, but cancels them once a step's worth of rows is spent: a long prompt is read over
  /// several rounds, while its stream goes on without guesses.
  void run(std::vector<Request> requests);

  /// These two are as in `Scheduler`, for use between rounds.
  const DiskCache* disk() const { return scheduler_.disk(); }
  void stop_restoring() { scheduler_.stop_restoring(); }
  /// Runs the next transfer of its cache on disk, if there is one, counting those from the device only if it
  /// `saves`.
  bool transfer(bool saves);

 private:
  /// Starts afresh if the last work was cut short. It sets `interrupted_`, which the caller clears at its
  /// end.
  void recover();

  int round_rows_;
  Scheduler scheduler_;
  std::unique_ptr<Executable> executable_;
  Pipeline pipeline_{*executable_};
  bool interrupted_ = false;  // the last round or transfer ended in an exception
};

}  // namespace ingot
