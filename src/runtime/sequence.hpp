#pragma once

#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "runtime/cache/cache.hpp"
#include "runtime/disk/disk_cache.hpp"
#include "runtime/draft/draft_layer.hpp"
#include "runtime/draft/guessers.hpp"
#include "runtime/masks.hpp"
#include "runtime/prompt_images.hpp"
#include "runtime/request.hpp"

namespace ingot {

/// The sequences that were asked for together, such as the choices of one reply. They share one claim to the
/// running slots.
struct SequenceGroup {
  uint64_t turn = 0;  // its place in the queue: when it arrived, or when one of them last ended
  int running = 0;
};

/// One request on its way through the scheduler: which rows it needs, and what their results mean.
class Sequence {
 public:
  /// `arrival` orders the sequences that wait.
  Sequence(Request request, uint64_t arrival, const ImageLayout& images, ImageKeys& image_keys);
  /// Takes over the tokens and pages of a session's last step, and puts them before its own.
  void follow(Sequence& previous);

  uint64_t arrival() const { return arrival_; }
  SessionId session() const { return request_.session; }
  /// The caller's, or another that stands for the caller's long sequences.
  CacheScope scope() const;
  std::span<const RowKey> keys() const { return keys_; }
  /// The rows whose steps have ended.
  std::span<const RowKey> written() const { return keys().first(committed_); }
  const PromptImages& images() const { return images_; }
  int scheduled() const { return scheduled_; }
  bool in_flight() const { return steps_ > 0; }
  bool ended() const { return request_.listener == nullptr; }
  bool cancelled() const { return !ended() && request_.listener->cancelled(); }
  /// Whether it is a session whose step went well.
  bool resumable() const { return session() != kNoSession && usage_.generated_tokens > 0; }

  /// The prefix that may come from the cache: rows that have a readout must run.
  std::span<const RowKey> skippable() const;
  /// The length of the sequence when its last row has run.
  int final_length() const;
  /// How many rows could run now.
  int ready_rows() const;
  /// Whether it runs no row until its listener has read more of the reply, which may have stopped.
  bool awaits_listener() const {
    return request_.stops_on_text && !ended() && request_.listener->unread_tokens() > most_unread;
  }
  bool awaits_disk() const { return restore_ != nullptr; }
  /// Whether it can do nothing until another thread has read its tokens or its prefix, or finished its mask.
  bool blocked() const {
    return awaits_listener() || awaits_disk() || (masks && masks->pending() && ready_rows() == 0);
  }
  /// How many ready rows must run before this sequence, or one that waits for it, can go on.
  int rows_to_goal() const { return awaited > scheduled_ ? awaited - scheduled_ : ready_rows(); }
  /// The shortest segment that could run next: one row, or a whole image.
  int least_rows() const { return images_.next_cut(scheduled_) - scheduled_; }
  /// The most ready rows, up to `rows`, that need no more than `readouts` and pass no place for a snapshot.
  int rows_within(int rows, int readouts) const;
  int readouts_for(int rows) const;

  /// Whether a request of its kind can have drafts at all.
  bool takes_drafts() const { return request_.max_tokens > 2; }
  /// How many drafts fit after its last token. None before the reply has begun, or without guessers.
  int draft_room() const;
  /// Whether drafts may follow its next row: that is its last token, and no snapshot follows it.
  bool may_draft() const { return scheduled_ + 1 == length() && ready_rows() == 1 && !wants_snapshot(1); }
  /// Its next segment ends with these. A draft stands if it is what is sampled at the row before it.
  /// Under a constraint, it keeps those whose masks `mask_steps` pay for, up to the first that is forbidden.
  /// Returns how many it keeps.
  int set_drafts(std::span<const Guess> guesses, int64_t& mask_steps);
  bool has_drafts() const { return !drafts_.empty(); }
  /// A request that would go on from its last token as it does, given a length and a listener.
  Request continuation();
  /// What the draft graph needs to make up to `most` guesses. Nothing unless it `may_draft`, the row before
  /// is kept, and there are pages.
  std::optional<GuessChain> chain(int most, Cache& cache);

  /// Starts from what the cache has of its tokens, or of the first `most`.
  void attach(Cache& cache, int most = std::numeric_limits<int>::max());
  /// Leaves what it has written to the prefix cache, and holds nothing more.
  void release(Cache& cache);
  /// The same without a word to the cache, which is being replaced. Its steps in flight are never committed.
  void forget_cache();
  /// Once it is attached and has a place. If the disk may have more of its tokens, it sits out until those
  /// have come.
  void start(ModelStats& totals);
  /// Makes room for them while they come, and ends that wait once they have.
  void settle_restore(Cache& cache, ModelStats& totals);
  /// Takes the result of a stage of the tower for its next image.
  void commit_stage(Features features, ModelStats& totals);
  /// Appends its next `rows`, and its drafts, to `batch`. Its tables cover them.
  void add_segment(int rows, Cache& cache, Batch& batch);
  /// Takes the results of its oldest segment in flight.
  void commit(int rows, std::span<ReadoutResult> results, Cache& cache, ModelStats& totals);
  /// Moves the cache past the drafts that were accepted last, unless the reply may have stopped among them.
  void settle_drafts(Cache& cache);
  /// Starts again from what the cache has of long sequences, if it has just become one.
  void turn_long(Cache& cache);
  /// Counts it among the running sequences of its group, or no longer.
  void set_running(bool running) {
    if (running != running_) group->running += running ? 1 : -1;
    running_ = running;
  }
  void finish(FinishReason reason);
  void fail(const Error& error);

  Tables tables;
  std::shared_ptr<SequenceGroup> group;
  /// Orders the running sequences, oldest first. It is given at the first start and not at arrival, or the
  /// last choice of a large group would be older than all that came since.
  uint64_t seniority = 0;
  std::shared_ptr<MaskSource> masks;            // if it is constrained
  int slot = 0;                                 // while it runs
  int most_unread = 0;                          // see `awaits_listener`
  int longest_short = 0;                        // as in `Plan`
  DiskCache* disk = nullptr;                    // if there is one
  std::optional<NgramGuesser> ngrams;           // if it may have drafts
  std::shared_ptr<ModelGuesser> model_guesser;  // if there is a draft model or layer too

  /// A running sequence that is computing a prefix of this one, and how long that prefix is.
  struct Leader {
    uint64_t seniority = 0;
    int tokens = 0;
  } leader;
  int awaited = 0;  // the nearest position to which a waiting sequence follows this one

 private:
  int length() const { return static_cast<int>(tokens_.size()); }
  /// The most rows that it can have before it must `turn_long`.
  int most_rows() const {
    return is_long_ || longest_short == 0 ? std::numeric_limits<int>::max() : longest_short;
  }
  /// Goes on from `position`, where its tables end.
  void seek(int position) { scheduled_ = committed_ = position; }
  /// Lets go of its tables, and attaches again with the marks that it had.
  void reattach(Cache& cache, int most);
  KeyedPrefix prefix_of(std::span<const RowKey> rows) const;
  /// Has its rows written to disk from time to time, at its marks, and when it `leaves` the cache.
  void save_if_due(bool leaves);
  /// Counts the prompt in `totals`, unless it has run before.
  void count_prompt(ModelStats& totals);
  /// Whether the row at `position` has the next token of the prompt as its target.
  bool scores(int position) const;
  /// Whether the row after `position` is no part of an image, and so could be predicted.
  bool predicts(int position) const { return !images_.covers(position + 1); }
  bool wants_snapshot(int rows) const;
  /// For the row at `position`, which comes after `drafts` or is the last of them.
  Readout sampling_readout(int position, std::span<const Token> drafts) const;
  void commit_drafts(std::span<ReadoutResult> results, Cache& cache, ModelStats& totals);
  std::span<ReadoutResult> take_scores(std::span<ReadoutResult> results);
  void report_prompt();
  void accept(ReadoutResult result, ModelStats& totals);
  /// Ends the sequence, and returns the listener for its last call.
  std::shared_ptr<Listener> end();

  Request request_;  // its tokens, images and constraint have moved out
  uint64_t arrival_;
  std::vector<Token> tokens_;           // the prompt and the reply
  std::vector<RowKey> keys_;            // one for each token
  std::vector<Token> drafts_;           // of the segment that is next or in flight
  std::vector<TokenMask> draft_masks_;  // for the row of each, if it is constrained
  int unsettled_ = 0;                   // accepted drafts that the cache has yet to move past
  int32_t kept_ = kNoRow;               // where the device keeps its last scheduled row
  std::shared_ptr<const DiskCache::Restore> restore_;
  PromptImages images_;
  std::vector<ScoredToken> scores_;
  Usage usage_;
  int prompt_length_;  // with the earlier steps of a session, unlike `usage_`
  int scheduled_ = 0;  // rows that are cached or submitted
  int committed_ = 0;  // rows that are cached
  int resumed_ = 0;    // rows that it found in the cache
  int saved_ = 0;      // rows that it found, or has had written to disk
  int scored_ = 0;     // rows whose target has come back
  int reported_ = 0;   // rows that the listener knows of
  int steps_ = 0;      // in flight
  bool is_long_ = false;
  bool started_ = false;
  bool continued_ = false;  // it has given a `continuation`
  bool running_ = false;
};

}  // namespace ingot
