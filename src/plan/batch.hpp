// One step's work and its results.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "ingot/token.hpp"

namespace ingot {

using PageId = int32_t;
using StateId = int32_t;

/// Never given to a sequence. It fills page tables where a window has moved on, and devices may write
/// padding to it.
constexpr PageId kNullPage = 0;
/// The state before the first token: all zeros. It is no slot, and is never written.
constexpr StateId kFreshState = -1;
/// As the only token of a segment: whatever was last sampled for the segment's slot. It may not follow a
/// segment that sampled at several rows, as one with drafts does.
constexpr Token kLastSample = -1;
constexpr Token kNoToken = -2;
constexpr int kMaxTopCandidates = 20;
/// With the row before them, they fill a tile of 16.
constexpr int kMostDrafts = 15;
/// The kept rows of each slot: one for each row of a segment with drafts, and one for the draft graph.
constexpr int kKeptRows = kMostDrafts + 2;
/// The most segments of a batch that `guesses`.
constexpr int kMostGuessers = 64;
/// As the kept row that a segment reads: all zeros.
constexpr int32_t kNoRow = -1;
/// As a segment's adapter: the base model.
constexpr int32_t kNoAdapter = -1;

/// What RoPE rotates a row by: its time, and its row and column if it is part of an image.
using Place = std::array<int32_t, 3>;

/// What a tower makes of a picture. It stays in its device's memory, which the host may be unable to read.
class Features {
 public:
  using CopyToHost = void (*)(const float* from, size_t count, float* to);

  Features() = default;
  Features(std::shared_ptr<const float> values, size_t size, CopyToHost copy)
      : values_(std::move(values)), size_(size), copy_(copy) {}
  /// For a device that reads the host's memory.
  Features(std::vector<float> values);

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  /// An address on the device.
  const float* data() const { return values_.get(); }
  std::vector<float> to_host() const;

 private:
  std::shared_ptr<const float> values_;
  size_t size_ = 0;
  CopyToHost copy_ = [](const float* from, size_t count, float* to) { std::copy_n(from, count, to); };
};

/// Consecutive rows of a segment that stand for one image, or for part of one. Where attention sees whole
/// images, a run is a whole image.
struct ImageRun {
  int32_t offset = 0;  // of its first row in the segment
  int32_t length = 0;
  const float* features = nullptr;  // [length, Tower::feature_width()], within some `Features`
};

/// Bit `token % 32` of word `token / 32` is set if the token may be sampled. It covers the vocabulary.
using TokenMask = std::shared_ptr<const std::vector<uint32_t>>;

/// Consecutive tokens of one sequence.
struct Segment {
  int32_t slot = 0;      // below StepLimits::segments; stays with a sequence while it has steps in flight
  int32_t position = 0;  // tokens already in the cache
  int32_t length = 0;    // rows in this step
  /// For each cache group, the page of every `page_tokens` positions from 0 to `position + length`. A page
  /// may hold stale entries past the sequence's end.
  std::vector<std::vector<PageId>> pages;
  /// The recurrent state before and after these tokens, if the plan has any. The two may be the same slot.
  /// Otherwise `state_in` stays as it is, so it can be a snapshot that other segments read too.
  StateId state_in = kFreshState;
  StateId state_out = kFreshState;
  std::vector<Place> places;  // one a row; empty if each row's three are its position
  std::vector<ImageRun> images;
  /// Whether all its rows but the first are drafts, so that the sequence may go on from any of them. Then
  /// `state_out` is the state after the first row, and `draft_states` has a slot for that after each other.
  bool has_drafts = false;
  std::vector<StateId> draft_states;
  /// Where the plan has a draft graph: rows among the `kKeptRows` for each of `StepLimits::segments`.
  int32_t kept_in = kNoRow;
  int32_t kept_out = 0;
  /// Its sequence has more tokens than `Plan::longest_short`, and so had its cached rows.
  bool is_long = false;
  int32_t adapter = kNoAdapter;  // below Plan::adapters

  /// The slot that gets the state after one of its rows, or `kFreshState` if none does.
  StateId state_at(int row) const {
    if (has_drafts) return row == 0 ? state_out : draft_states[row - 1];
    return row == length - 1 ? state_out : kFreshState;
  }
  /// Where one of its rows is kept, if it is: the last alone, unless there are drafts.
  int32_t kept_at(int row) const {
    if (has_drafts) return kept_out + row;
    return row == length - 1 ? kept_out : kNoRow;
  }
  Place place(int row) const {
    return places.empty() ? Place{position + row, position + row, position + row} : places[row];
  }
};

/// Copies a whole page, in every layer of its group.
struct PageCopy {
  int32_t group = 0;
  PageId from = 0;
  PageId to = 0;
};

/// What the history of a sequence, or its request, does to the logit of one token.
struct TokenAdjustment {
  Token token = 0;
  int32_t reply_count = 0;  // occurrences in the reply so far
  int32_t in_prompt = 0;    // 1 if it occurs in the prompt
  float bias = 0;           // may be minus infinity
};

/// See `sampler.hpp` for the exact rules.
struct SamplerSettings {
  float temperature = 0;  // 0 is greedy
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  uint64_t seed = 0;
};

/// Asks for the model's prediction after one row.
struct Readout {
  int32_t segment = 0;
  int32_t offset = 0;       // of the row in its segment
  Token target = kNoToken;  // if set, this token is scored, and nothing is sampled
  int32_t top = -1;         // top candidates to return; -1 for no logprobs at all
  bool logits = false;      // return the raw logits too
  SamplerSettings sampler;
  /// Each token at most once. If the segment's token is `kLastSample`, the host could not count it: the
  /// device adds that occurrence.
  std::vector<TokenAdjustment> adjustments;
  /// If set, gives the tokens that may be sampled, or null for all. It is called once, on the executable's
  /// thread. Where the depth is over 1, that is not before the next `submit` or this step's `wait`: the mask
  /// may depend on the step before, and is made while this one runs.
  std::function<TokenMask()> mask;
};

/// Copies run first, and none reads a page that another writes. Then the decoder runs on all rows. No segment
/// reads a page or a state that another segment of the batch writes.
struct Batch {
  std::vector<Token> tokens;      // the rows of each segment in turn
  std::vector<Segment> segments;  // those of one row come first
  std::vector<PageCopy> copies;
  std::vector<Readout> readouts;  // in the order of their rows
  /// The draft graph runs in place of the decoder and the head. Each segment is one row, and has one readout
  /// without a mask. Of its `state_out`, only the part that the draft graph itself has is written.
  bool guesses = false;
};

struct ReadoutResult {
  ScoredToken token;  // `kNoToken` if the logits held a NaN, or no token had a finite one
  std::vector<float> logits;
};

/// One entry for each readout.
using StepResult = std::vector<ReadoutResult>;

}  // namespace ingot
