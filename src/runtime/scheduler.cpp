#include "runtime/scheduler.hpp"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "base/fail.hpp"

namespace ingot {
namespace {

/// A request starts only if every sequence can then grow by this much, or it would soon be preempted.
constexpr int kHeadroomTokens = 16;

/// How far a reply that may stop on its text runs ahead of its listener: one step with all its drafts. Where
/// the cache cannot rewind, it waits for every token instead, or the next turn could not resume at its end.
constexpr int kMostUnreadTokens = 16;

constexpr auto kIsLive = [](const auto& sequence) { return !sequence->ended(); };
constexpr auto kByArrival = [](const auto& sequence) { return sequence->arrival(); };
constexpr auto kBySeniority = [](const auto& sequence) { return sequence->seniority; };

/// Moves a sequence from one list to its place in another, which is ordered by `key`.
template <class Sequences, class Key>
void transfer(const Sequence& sequence, Sequences& from, Sequences& to, const Key& key) {
  const auto held = std::ranges::find(from, &sequence, [](const auto& one) { return one.get(); });
  to.insert(std::ranges::lower_bound(to, key(&sequence), {}, key), std::move(*held));
  from.erase(held);
}

/// Removes the sequences that have moved out, however its scope ends.
struct CloseGaps {
  std::vector<std::unique_ptr<Sequence>>& sequences;
  ~CloseGaps() { std::erase(sequences, nullptr); }
};

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options)
    : limits_(options.limits),
      max_waiting_(options.max_waiting),
      longest_short_(options.longest_short),
      images_(options.images),
      drafting_(options.drafts, limits_),
      cache_(options.groups, options.states, limits_.rows) {
  if (options.disk.folder)
    disk_ = std::make_unique<DiskCache>(options.disk, options.groups, options.states, limits_.segments);
  running_.reserve(limits_.segments);
  free_all_slots();
}

template <class Change>
void Scheduler::try_to(const Change& change) {
  try {
    if (!damaged_) change();
  } catch (const std::bad_alloc&) {
    damaged_ = true;
  }
}

template <class Visit>
void Scheduler::for_each_sequence(const Visit& visit) {
  for (const auto& sequence : running_) visit(*sequence);
  for (const auto& sequence : waiting_) visit(*sequence);
}

void Scheduler::check_room(int64_t requests) {
  if (failure_) throw Error(*failure_);
  const auto full = [&] {
    const int64_t total = std::ranges::count_if(running_, kIsLive) + std::ssize(waiting_) + requests;
    return total - limits_.segments > max_waiting_;
  };
  if (full()) retire_cancelled();  // some may have been cancelled since the last step
  if (full()) {
    ingot::fail(ErrorCode::overloaded, "the queue is full: {} requests may run and {} may wait",
                limits_.segments, max_waiting_);
  }
}

void Scheduler::add_group(std::span<Request> requests) {
  check_room(std::ssize(requests));
  waiting_.reserve(std::bit_ceil(waiting_.size() + running_.size() + requests.size()));
  const auto group = std::make_shared<SequenceGroup>(SequenceGroup{.turn = ++events_});
  Sequences made;
  for (Request& request : requests) {
    Sequence& added =
        *made.emplace_back(std::make_unique<Sequence>(std::move(request), ++events_, images_, image_keys_));
    added.group = group;
    added.longest_short = longest_short_;
    added.disk = disk_.get();
    added.most_unread = cache_.rewinds() ? kMostUnreadTokens : 0;
    if (added.masks) added.masks->group = group->turn;
    drafting_.equip(added);
  }
  // A session's step goes on from its last one.
  Sequence& sequence = *made.front();
  const auto previous = sessions_.find(sequence.session());
  if (previous != sessions_.end()) sequence.follow(*previous->second);
  std::ranges::move(made, std::back_inserter(waiting_));
  if (previous == sessions_.end()) return;
  sessions_.erase(previous);
  try_to([&] {
    if (sequence.ready_rows() > 1) cache_.keep(sequence.tables, sequence.written());  // it may be cancelled
    if (sequence.ready_rows() > kWorthSharing) sequence.release(cache_);  // the cache may know more
  });
}

void Scheduler::close(SessionId session) {
  if (const auto resting = sessions_.extract(session))
    return try_to([&] { resting.mapped()->release(cache_); });
  for_each_sequence([&](Sequence& sequence) {
    if (sequence.session() == session) sequence.finish(FinishReason::cancelled);
  });
  retire_cancelled();
}

void Scheduler::share(SessionId session) {
  const auto resting = sessions_.find(session);
  if (resting == sessions_.end()) return;
  try_to([&] { cache_.keep(resting->second->tables, resting->second->written()); });
}

std::optional<TowerStage> Scheduler::next_stage() {
  if (images_.stages == 0 || damaged_) return std::nullopt;
  retire_ended();
  admit();
  const Sequence* sequence = next_to_encode();
  if (sequence == nullptr) return std::nullopt;
  const PromptImages& images = sequence->images();
  return TowerStage{sequence->seniority, images.next_picture(sequence->scheduled()), images.stage()};
}

void Scheduler::commit_stage(const TowerStage& stage, Features features) {
  if (Sequence* sequence = find_running(stage.seniority))
    sequence->commit_stage(std::move(features), totals_);
}

void Scheduler::fail_stage(const TowerStage& stage, const Error& error) {
  if (Sequence* sequence = find_running(stage.seniority)) sequence->fail(error);
}

std::vector<GuessChain> Scheduler::guess_chains() {
  if (damaged_ || !drafting_.has_layer()) return {};
  retire_ended();
  return drafting_.chains(running_, cache_);
}

void Scheduler::poll_disk() {
  if (!disk_) return;
  try_to([&] {
    disk_->poll(cache_);
    for (const auto& sequence : running_) {
      if (!sequence->ended()) sequence->settle_restore(cache_, totals_);
    }
  });
}

Transfer Scheduler::next_transfer(bool saves) {
  Transfer transfer;
  if (disk_) try_to([&] { transfer = disk_->next_transfer(cache_, saves); });
  return transfer;
}

void Scheduler::stop_restoring() {
  if (disk_) disk_->drop_restores();
}

std::vector<std::shared_ptr<MaskSource>> Scheduler::due_masks() {
  if (damaged_) return {};
  retire_ended();
  admit();
  std::vector<std::shared_ptr<MaskSource>> due;
  for (const auto& sequence : running_) {
    if (!sequence->masks || sequence->ended()) continue;
    sequence->masks->collect();
    if (sequence->masks->due()) due.push_back(sequence->masks);
  }
  return due;
}

bool Scheduler::blocked() const {
  return !running_.empty() && std::ranges::all_of(running_, &Sequence::blocked);
}

bool Scheduler::awaits_listeners() const {
  return std::ranges::any_of(running_, &Sequence::awaits_listener);
}

std::optional<Batch> Scheduler::schedule() {
  if (damaged_) return std::nullopt;
  retire_ended();
  if (!admit()) return std::nullopt;
  // The tower and drafts need the pipeline empty, so no step runs ahead while either is due.
  if (!steps_.empty() && (next_to_encode() != nullptr || drafting_.awaits_tokens(running_)))
    return std::nullopt;
  for (;;) {
    std::vector<RowShare> shares = share_rows(running_, limits_);
    if (shares.empty()) return std::nullopt;
    if (std::ranges::all_of(shares, [&](const RowShare& share) { return reserve(share); })) {
      if (steps_.empty()) drafting_.add_drafts(shares, cache_);
      return submit(shares);
    }
    if (!steps_.empty()) return std::nullopt;  // no page can be taken from a step in flight
    preempt(*next_to_preempt());
  }
}

void Scheduler::commit(StepResult result) {
  if (damaged_) return;
  std::span<ReadoutResult> rest = result;
  for (const auto& [share, readouts] : steps_.front()) {
    committing_ = share.sequence;
    share.sequence->commit(share.rows, rest.first(readouts), cache_, totals_);
    committing_ = nullptr;
    rest = rest.subspan(readouts);
    if (share.rows > 1) crowded_out_ = 0;  // a prompt gives back window pages as it ends
  }
  steps_.pop_front();
  ++totals_.total_steps;
  retire_ended();
}

void Scheduler::retire_cancelled() {
  try_to([&] { retire_ended(); });
}

void Scheduler::cancel() {
  for_each_sequence([](Sequence& sequence) { sequence.finish(FinishReason::cancelled); });
  retire_cancelled();
}

void Scheduler::fail(const Error& error) {
  failure_ = error;
  for_each_sequence([&](Sequence& sequence) { sequence.fail(error); });
  try_to([&] { restart(); });
}

void Scheduler::blame(const Error& error) {
  damaged_ = true;
  Sequence* blamed = std::exchange(committing_, nullptr);
  const auto youngest = std::find_if(running_.rbegin(), running_.rend(), kIsLive);
  const auto next = std::ranges::find_if(waiting_, kIsLive);
  if (blamed == nullptr && youngest != running_.rend()) blamed = youngest->get();
  if (blamed == nullptr && next != waiting_.end()) blamed = next->get();
  if (blamed != nullptr) blamed->fail(error);
}

void Scheduler::restart() {
  steps_.clear();
  committing_ = nullptr;
  for_each_sequence([](Sequence& sequence) { sequence.forget_cache(); });
  for (const auto& [session, sequence] : sessions_) sequence->forget_cache();
  free_slots_.clear();
  while (!running_.empty()) preempt(*running_.back());
  free_all_slots();
  retire_ended();
  if (disk_) {
    disk_->drop_restores();
    disk_->drop_saves();
  }
  cache_ = cache_.emptied();
  crowded_out_ = 0;
  damaged_ = false;
}

ModelStats Scheduler::stats() const {
  ModelStats stats = totals_;
  if (failure_) stats.failure = failure_->what();
  stats.running = static_cast<int>(std::ranges::count_if(running_, kIsLive));
  stats.max_running = limits_.segments;
  stats.waiting = static_cast<int>(waiting_.size());
  if (disk_) stats.total_failed_disk_writes = disk_->failed_writes();
  cache_.measure(stats);
  return stats;
}

void Scheduler::free_all_slots() {
  free_slots_.clear();
  for (int slot = limits_.segments - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

Sequence* Scheduler::find_running(uint64_t seniority) const {
  const auto place = std::ranges::lower_bound(running_, seniority, {}, kBySeniority);
  return place != running_.end() && (*place)->seniority == seniority ? place->get() : nullptr;
}

/// The sequence whose image the tower has begun, or else the oldest whose next step could reach one. No image
/// is begun while a step's rows of features are held.
Sequence* Scheduler::next_to_encode() const {
  Sequence* oldest = nullptr;
  int held_rows = 0;
  for (const auto& sequence : running_) {
    const PromptImages& images = sequence->images();
    if (images.empty() || sequence->ended() || sequence->awaits_disk()) continue;
    if (images.stage() > 0) return sequence.get();
    held_rows += images.held_rows();
    const int ready = images.encoded_until(sequence->scheduled()) - sequence->scheduled();
    if (oldest == nullptr && ready < limits_.rows) oldest = sequence.get();
  }
  return held_rows < limits_.rows ? oldest : nullptr;
}

/// Hears the listeners: ends the sequences that were cancelled, and settles the drafts of the others. Then
/// removes the ended ones that no step uses.
void Scheduler::retire_ended() {
  for (Sequences* sequences : {&running_, &waiting_}) {
    const CloseGaps close_gaps{*sequences};
    for (auto& sequence : *sequences) {
      if (sequence->cancelled()) sequence->finish(FinishReason::cancelled);
      if (!sequence->ended()) sequence->settle_restore(cache_, totals_);
      if (!sequence->ended()) sequence->settle_drafts(cache_);
      if (!sequence->ended() && !sequence->in_flight()) sequence->turn_long(cache_);
      if (!sequence->ended() || sequence->in_flight()) continue;
      if (sequences == &running_) {
        free_slots_.push_back(sequence->slot);
        sequence->set_running(false);
        sequence->group->turn = ++events_;
      }
      crowded_out_ = 0;
      if (sequence->resumable()) {
        const SessionId session = sequence->session();
        sessions_[session] = std::move(sequence);
      } else {
        sequence->release(cache_);
        sequence = nullptr;
      }
    }
  }
}

/// Starts what can start. A sequence needs a slot and room in the pools. It may take them from `rival` if
/// that evens out their groups: rival's running - 1 >= its own running + 1. One that does not fit holds up
/// the queue until pages are given back. False if a sequence must give up its place, which it cannot in
/// flight.
bool Scheduler::admit() {
  for (;;) {
    Sequence* rival = next_to_preempt();
    if (free_slots_.empty() && rival->group->running == 1) return true;  // no group has one to spare
    Sequence* next = next_to_start();
    if (next == nullptr || next->arrival() == crowded_out_) return true;
    const bool may_preempt = rival != nullptr && rival->group->running >= next->group->running + 2;
    if (free_slots_.empty() && !may_preempt) return true;

    if (!next->tables.attached) next->attach(cache_);
    find_leader(*next);
    if (wait_for_leader(*next)) {
      next->release(cache_);
    } else if (!free_slots_.empty() && make_room(*next)) {
      start(*next);
    } else if (!may_preempt) {
      next->release(cache_);
      crowded_out_ = next->arrival();
    } else if (steps_.empty()) {
      preempt(*rival);
    } else {
      return false;
    }
  }
}

/// The first waiting sequence of the group that has the fewest running, and of those the earliest turn.
/// Sequences that follow a leader are passed over.
Sequence* Scheduler::next_to_start() {
  const auto claim = [](const Sequence& one) { return std::pair(one.group->running, one.group->turn); };
  Sequence* best = nullptr;
  for (const auto& sequence : waiting_) {
    const bool is_better = best == nullptr || claim(*sequence) < claim(*best);
    if (is_better && !wait_for_leader(*sequence)) best = sequence.get();
  }
  return best;
}

/// The youngest sequence of the largest groups. It is the oldest of all only if it runs alone, so that one
/// always ends.
Sequence* Scheduler::next_to_preempt() const {
  Sequence* chosen = nullptr;
  for (const auto& sequence : running_) {
    if (chosen == nullptr || sequence->group->running >= chosen->group->running) chosen = sequence.get();
  }
  return chosen;
}

void Scheduler::start(Sequence& sequence) {
  sequence.start(totals_);
  sequence.set_running(true);
  if (sequence.seniority == 0) sequence.seniority = ++events_;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  transfer(sequence, waiting_, running_, kBySeniority);
}

/// If the sequence's leader has yet to write their common prefix, hurries it along and returns true.
bool Scheduler::wait_for_leader(const Sequence& sequence) {
  const auto [seniority, common] = sequence.leader;
  Sequence* leader = find_running(seniority);
  if (leader == nullptr || std::ssize(leader->written()) >= common) return false;
  if (leader->blocked() && !leader->in_flight() && !leader->awaits_disk()) return false;
  leader->tables.marks.insert(common);
  if (leader->awaited <= leader->scheduled() || common < leader->awaited) leader->awaited = common;
  return true;
}

/// Looks for a running sequence that is about to compute what this one needs next: the one with the longest
/// common prefix, if that goes `kWorthSharing` past what the cache gave.
void Scheduler::find_leader(Sequence& sequence) const {
  const std::span<const RowKey> wanted = sequence.skippable();
  const int enough = sequence.scheduled() + kWorthSharing;
  if (std::ssize(wanted) < enough) return;
  sequence.leader = {};
  for (const auto& other : running_) {
    if (other->scope() != sequence.scope()) continue;
    const bool is_decoding = std::ssize(other->written()) + 1 >= std::ssize(other->keys());
    if (other->ended() || is_decoding) continue;
    const int common = common_prefix(wanted, other->keys());
    if (common >= enough && common > std::ssize(other->written()) && common > sequence.leader.tokens) {
      sequence.leader = {other->seniority, common};
    }
  }
}

/// Whether the pools can take the sequence's tokens beside those of all that run.
bool Scheduler::make_room(const Sequence& sequence) {
  std::vector<int> pages;
  const auto add_demand = [&](const Sequence& one) {
    const int tokens = std::min(static_cast<int>(one.keys().size()) + kHeadroomTokens, one.final_length());
    cache_.add_demand(one.tables, tokens, pages);
  };
  add_demand(sequence);
  if (std::ranges::all_of(pages, [](int count) { return count == 0; })) return true;
  for (const auto& other : running_) add_demand(*other);
  while (!cache_.can_supply(pages)) {
    if (!release_resting(&sequence)) return false;
  }
  return true;
}

/// Takes the pages for a share, from resting sessions if need be.
bool Scheduler::reserve(const RowShare& share) {
  while (!cache_.grow(share.sequence->tables, share.sequence->scheduled() + share.rows)) {
    if (!release_resting(nullptr)) return false;
  }
  return true;
}

/// Makes idle what the session that has rested longest holds. False if none holds anything.
bool Scheduler::release_resting(const Sequence* except) {
  Sequence* oldest = nullptr;
  const auto consider = [&](Sequence& sequence) {
    if (&sequence == except || !sequence.tables.attached) return;
    if (oldest == nullptr || sequence.arrival() < oldest->arrival()) oldest = &sequence;
  };
  for (const auto& [session, sequence] : sessions_) consider(*sequence);
  if (oldest == nullptr) {
    for (const auto& sequence : waiting_) consider(*sequence);
  }
  if (oldest != nullptr) oldest->release(cache_);
  return oldest != nullptr;
}

void Scheduler::preempt(Sequence& sequence) {
  sequence.release(cache_);
  sequence.set_running(false);
  free_slots_.push_back(sequence.slot);
  transfer(sequence, running_, waiting_, kByArrival);
  crowded_out_ = sequence.arrival();
  ++totals_.total_preemptions;
}

Batch Scheduler::submit(const std::vector<RowShare>& shares) {
  Batch batch;
  batch.segments.reserve(shares.size());
  batch.readouts.reserve(shares.size());
  std::vector<Submitted>& step = steps_.emplace_back();
  step.reserve(shares.size());
  for (const RowShare& share : shares) {
    const size_t before = batch.readouts.size();
    share.sequence->add_segment(share.rows, cache_, batch);
    step.push_back({share, static_cast<int>(batch.readouts.size() - before)});
  }
  return batch;
}

}  // namespace ingot
