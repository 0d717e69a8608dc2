// Drives a scheduler against the fake model, a step at a time.
#pragma once

#include <atomic>
#include <string>

#include "runtime/draft/draft_model.hpp"
#include "runtime/fake_model.hpp"

namespace ingot {

/// Forbids one token, which depends on the whole reply so far.
struct FakeConstraint : Constraint {
  std::optional<TokenMask> mask(int64_t& steps) override;
  std::vector<TokenMask> masks_after(std::span<const Token> drafts, int64_t& steps) override;
  void accept(Token token) override;

  std::vector<int64_t> costs{1};  // of each mask in turn, round and round
  int masks_left = 1 << 30;       // then `mask` throws
  std::vector<ScoredToken> reply;
  int64_t spent = 0;  // on the next mask
};

std::shared_ptr<FakeConstraint> fake_constraint(std::vector<int64_t> costs = {1});

/// Keeps all that a request is told.
struct Recorder : Listener {
  bool cancelled() const override { return cancel; }
  int unread_tokens() const override { return lags ? static_cast<int>(reply.size() - read) : 0; }
  void on_progress(int done, int total) override;
  void on_prompt(std::vector<ScoredToken> scores) override;
  bool on_token(ReadoutResult result) override;
  void on_finish(FinishReason why, const Usage& counts) override;
  void on_error(const Error& error) override;

  std::vector<Token> prompt;  // with the earlier steps of a session
  Request request;            // without its listener
  std::atomic<bool> cancel = false;
  std::atomic<int> ends = 0;
  bool lags = false;  // it acts as if only `read` tokens of the reply had been read
  size_t read = 0;
  int progress = 0;
  std::vector<ScoredToken> prompt_scores;
  std::vector<ScoredToken> reply;
  FinishReason reason = FinishReason::stop;
  Usage usage;
  std::string failure;
};

/// Gives `request` a recorder, at which an end token ends the reply. `before` are the session's tokens.
std::shared_ptr<Recorder> record(Request& request, std::vector<Token> before = {});

/// How `recorder` differs from its request run alone and without a cache. Empty if it does not.
std::string difference_from_solo(const Recorder& recorder, const SchedulerOptions& options);

/// `count` tokens that depend on `seed`. Shorter runs are prefixes of longer ones.
std::vector<Token> fake_tokens(int count, int seed);

std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second);

/// The model of `options` as its own draft model, except that about one guess in `flaw` is spoilt; none if 0.
std::unique_ptr<Executable> fake_draft(const SchedulerOptions& options, int depth, int flaw);

/// `options` as those of a draft model.
SchedulerOptions without_drafts(SchedulerOptions options);

/// Keeps the disk's tasks until a `Harness` runs them.
struct FakeDiskTasks : DiskTasks {
  void add_reading(Task task) override { readings.push_back(std::move(task)); }
  void add_writing(Task task) override { writings.push_back(std::move(task)); }
  /// One of each kind, and of the readings the newest. False if none ran.
  bool run_some();

  std::deque<Task> readings;
  std::deque<Task> writings;
  bool stalls = false;  // none runs
};

class Harness {
 public:
  /// If `options` have a draft model, it is the `fake_draft` with this `flaw`. A draft layer has it too.
  /// The tasks of a cache on disk must be `FakeDiskTasks`.
  explicit Harness(const SchedulerOptions& options, int depth = 1, int flaw = 0);

  std::shared_ptr<Recorder> add(Request request, std::vector<Token> before = {});
  std::vector<std::shared_ptr<Recorder>> add_group(std::vector<Request> requests);
  /// Runs a stage of the tower if one is due, makes masks, fills the pipeline and commits one step. Each slow
  /// mask gets one slice. False if there was nothing to do.
  bool step();
  /// Throws if work remains after a great many steps, or the scheduler is stuck.
  void drain();
  /// Does what the worker does when a step runs out of memory.
  void run_out_of_memory();

  Scheduler scheduler;
  std::vector<Batch> batches;     // all so far
  int draft_requests = 0;         // likewise
  int stages = 0;                 // likewise
  int rows = 0;                   // likewise
  int transfers = 0;              // likewise
  int draft_transfers = 0;        // likewise
  bool holds_slow_masks = false;  // they get no slices

 private:
  bool make_masks();
  bool serve_disk();

  FakeDiskTasks* disk_tasks_;
  std::vector<std::shared_ptr<MaskSource>> slow_masks_;
  std::unique_ptr<Executable> executable_;
  std::optional<DraftModel> draft_;
  std::deque<Ticket> tickets_;
};

}  // namespace ingot
