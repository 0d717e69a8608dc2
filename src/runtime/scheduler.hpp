#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "plan/device.hpp"
#include "runtime/cache/cache.hpp"
#include "runtime/draft/drafting.hpp"
#include "runtime/row_shares.hpp"
#include "runtime/sequence.hpp"

namespace ingot {

struct SchedulerOptions {
  StepLimits limits;
  /// Each pool is at least the `least_pool` of the longest request, so the oldest one can always go on.
  std::vector<GroupLayout> groups;
  int max_waiting = 0;
  StateLayout states;  // no slots, or at least one for each segment
  ImageLayout images;
  DraftOptions drafts;
  int longest_short = 0;  // as in `Plan`
  DiskOptions disk;
};

/// One stage of the tower, for one request's next image.
struct TowerStage {
  uint64_t seniority = 0;  // of its sequence
  std::shared_ptr<const Picture> picture;
  int stage = 0;
};

/// Turns requests into batches, and results into replies. It has no thread and no clock: the same calls
/// always give the same batches.
///
/// A request starts once there is a slot and room for its prompt. Groups share both: the one with the fewest
/// running sequences goes first, and takes the place of a sequence whose group has at least two more. Equal
/// groups take turns, so single requests start in order of arrival. When pages run out, idle ones go first,
/// then those of sessions between steps, and then the youngest sequence of the largest group is preempted.
///
/// An allocation that fails may leave the cache half changed. The scheduler is then `damaged`: it runs
/// nothing until `restart` has replaced the cache, and requests compute their tokens again as they do after a
/// preemption.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  /// Throws if the queue has no room for so many, or the scheduler has failed.
  void check_room(int64_t requests);
  /// Throws as `check_room` does. A session must then be closed.
  void add(Request request) { add_group({&request, 1}); }
  /// Adds all as one group, or throws and adds none. A session's step is a group of its own.
  void add_group(std::span<Request> requests);
  /// Forgets a session, and cancels its step if it has one.
  void close(SessionId session);
  /// Lets another session resume where this one rests, even after it has gone on.
  void share(SessionId session);
  bool between_steps(SessionId session) const { return sessions_.contains(session); }

  /// What the tower should do next, if anything. Only with no step in flight. Features are made shortly
  /// before their rows run, and for no more than a step's rows and one image at a time.
  std::optional<TowerStage> next_stage();
  void commit_stage(const TowerStage& stage, Features features);
  /// Fails the request whose image it was.
  void fail_stage(const TowerStage& stage, const Error& error);

  /// What to ask the draft model before the next step. Only with no step in flight.
  std::vector<Request> draft_requests() { return drafting_.model_requests(running_); }
  /// Likewise for the plan's draft graph.
  std::vector<GuessChain> guess_chains();

  /// Null without a cache on disk. Its tasks' results are taken up by `poll_disk` and `next_transfer`.
  const DiskCache* disk() const { return disk_.get(); }
  /// These two are as in `DiskCache`.
  void poll_disk();
  Transfer next_transfer(bool saves);
  /// For the end of its life: only what is to be written stays due.
  void stop_restoring();

  /// The masks to make before the next step, and before the device asks for those of the step in flight.
  /// Takes up the slow ones that are finished.
  std::vector<std::shared_ptr<MaskSource>> due_masks();
  /// Whether some sequences run, and all of them wait for another thread.
  bool blocked() const;
  /// Whether any would sit out a step that was scheduled now, because its listener is behind.
  bool awaits_listeners() const;

  /// The next step. Empty if there is no work, or none until a step, a stage or a mask is done.
  std::optional<Batch> schedule();
  /// Takes the result of the oldest step in flight.
  void commit(StepResult result);
  /// Ends the requests whose listeners have cancelled them, without waiting for the next step.
  void retire_cancelled();
  /// Cancels every request.
  void cancel();
  /// Fails every request, now and from now on.
  void fail(const Error& error);

  /// For when making, running or committing a step has thrown. Fails the request that was being committed, or
  /// else the youngest, so that the fault cannot recur for ever, and leaves the scheduler damaged.
  void blame(const Error& error);
  bool damaged() const { return damaged_; }
  /// Forgets the cache, and the steps in flight, which the device must have ended.
  void restart();

  /// Whether any request has yet to end, or any step to be committed.
  bool busy() const { return !running_.empty() || !waiting_.empty(); }
  ModelStats stats() const;

 private:
  using Sequences = std::vector<std::unique_ptr<Sequence>>;

  struct Submitted {
    RowShare share;
    int readouts = 0;
  };

  /// Runs a change of the cache for which no request should fail.
  template <class Change>
  void try_to(const Change& change);
  /// Those that run, and then those that wait.
  template <class Visit>
  void for_each_sequence(const Visit& visit);
  void free_all_slots();
  Sequence* find_running(uint64_t seniority) const;
  Sequence* next_to_encode() const;
  void retire_ended();
  bool admit();
  Sequence* next_to_start();
  Sequence* next_to_preempt() const;
  void start(Sequence& sequence);
  bool wait_for_leader(const Sequence& sequence);
  void find_leader(Sequence& sequence) const;
  bool make_room(const Sequence& sequence);
  bool reserve(const RowShare& share);
  bool release_resting(const Sequence* except);
  void preempt(Sequence& sequence);
  Batch submit(const std::vector<RowShare>& shares);

  StepLimits limits_;
  int max_waiting_;
  int longest_short_;
  ImageLayout images_;
  ImageKeys image_keys_;
  Drafting drafting_;
  Cache cache_;
  std::unique_ptr<DiskCache> disk_;
  // Each of the two has the capacity for a sequence to move there.
  Sequences waiting_;                                        // by arrival
  Sequences running_;                                        // by seniority
  std::map<SessionId, std::unique_ptr<Sequence>> sessions_;  // between steps
  std::deque<std::vector<Submitted>> steps_;                 // in flight
  std::vector<int> free_slots_;
  uint64_t events_ = 0;       // numbers arrivals, first starts and turns
  uint64_t crowded_out_ = 0;  // the arrival of a sequence that did not fit, until pages are given back
  bool damaged_ = false;
  Sequence* committing_ = nullptr;
  std::optional<Error> failure_;
  ModelStats totals_;
};

}  // namespace ingot
