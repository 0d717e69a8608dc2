#include "runtime/sequence.hpp"

#include <algorithm>
#include <utility>

#include "base/current_error.hpp"

namespace ingot {
namespace {

/// A snapshot that costs no step still takes a slot, so it must save this many tokens.
constexpr int kWorthASlot = 128;
/// After so many rows, a sequence that goes on has them written to disk.
constexpr int kRowsBetweenSaves = 512;

bool is_void(const ReadoutResult& result) {
  return result.token.token == kNoToken;
}

Error no_token() {
  return {ErrorCode::device,
          "no token could be chosen: the model's logits are not finite, or every token is banned"};
}

}  // namespace

Sequence::Sequence(Request request, uint64_t arrival, const ImageLayout& images, ImageKeys& image_keys)
    : request_(std::move(request)),
      arrival_(arrival),
      tokens_(std::move(request_.tokens)),
      keys_(tokens_.begin(), tokens_.end()),
      images_(std::move(request_.images), images),
      usage_{.prompt_tokens = length()},
      prompt_length_(length()) {
  images_.set_keys(keys_, image_keys);
  if (request_.constraint) masks = std::make_shared<MaskSource>(std::move(request_.constraint));
}

void Sequence::follow(Sequence& previous) {
  previous.tokens_.insert(previous.tokens_.end(), tokens_.begin(), tokens_.end());
  previous.keys_.insert(previous.keys_.end(), keys_.begin(), keys_.end());
  tokens_ = std::move(previous.tokens_);
  keys_ = std::move(previous.keys_);
  tables = std::exchange(previous.tables, {});
  is_long_ = previous.is_long_;
  resumed_ = previous.resumed_;
  saved_ = previous.saved_;
  prompt_length_ = length();
  reported_ = previous.prompt_length_;
  seek(previous.committed_);
}

CacheScope Sequence::scope() const {
  CacheScope scope = request_.scope;
  if (is_long_) scope[0] = ~scope[0];
  scope[1] ^= request_.adapter - kNoAdapter;
  return scope;
}

void Sequence::turn_long(Cache& cache) {
  if (length() <= most_rows() || unsettled_ > 0) return;
  if (tables.attached) release(cache);
  is_long_ = true;
  if (running_) attach(cache);
}

bool Sequence::scores(int position) const {
  return request_.score_prompt && position >= scored_ && position < prompt_length_ - 1;
}

std::span<const RowKey> Sequence::skippable() const {
  return keys().first(scores(scored_) ? scored_ : length() - 1);
}

int Sequence::final_length() const {
  return prompt_length_ + std::max(request_.max_tokens - 1, 0);
}

int Sequence::ready_rows() const {
  if (ended() || awaits_listener() || awaits_disk() || unsettled_ > 0 || length() > most_rows()) return 0;
  if (scheduled_ < length()) {
    const int end = masks && !masks->ready() ? length() - 1 : length();  // the last row needs its mask
    return std::min(end, images_.encoded_until(scheduled_)) - scheduled_;
  }
  // One row may run ahead of the host, on a token that is still being sampled.
  if (masks && !masks->may_run_ahead()) return 0;
  return scheduled_ == length() && scheduled_ < std::min(final_length(), most_rows()) ? 1 : 0;
}

int Sequence::rows_within(int rows, int readouts) const {
  rows = std::min(rows, ready_rows());
  if (rows < least_rows()) return 0;
  int end = std::min(scheduled_ + rows, tables.next_stop());
  if (const int first = std::max(scheduled_, scored_); scores(first)) {
    for (int row = first; row < end; ++row) {
      if (predicts(row)) --readouts;
      if (readouts < 0) end = row;
    }
  }
  return std::max(images_.last_cut(end) - scheduled_, least_rows());
}

int Sequence::readouts_for(int rows) const {
  const int first = std::max(scheduled_, scored_);
  if (!scores(first)) return 1;
  int count = 0;
  for (int row = first; row < scheduled_ + rows; ++row) count += predicts(row) ? 1 : 0;
  return std::max(count, 1);
}

int Sequence::draft_room() const {
  if (!ngrams || ended() || awaits_disk() || usage_.generated_tokens == 0) return 0;
  return std::min(final_length(), most_rows()) - length();
}

int Sequence::set_drafts(std::span<const Guess> guesses, int64_t& mask_steps) {
  for (const Guess& guess : guesses) drafts_.push_back(guess.token);
  if (masks) {
    draft_masks_ = masks->make_ahead(drafts_, mask_steps);
    drafts_.resize(draft_masks_.size());
  }
  return static_cast<int>(drafts_.size());
}

Request Sequence::continuation() {
  return {.tokens = tokens_,
          .min_tokens = request_.min_tokens - usage_.generated_tokens,
          .end_tokens = request_.end_tokens,
          .sampler = request_.sampler,
          .adjustments = request_.adjustments,
          .scope = request_.scope,
          .follows_up = std::exchange(continued_, true)};
}

std::optional<GuessChain> Sequence::chain(int most, Cache& cache) {
  if (!may_draft() || kept_ == kNoRow || !cache.grow(tables, scheduled_ + most)) return std::nullopt;
  GuessChain chain{tokens_.back(), sampling_readout(scheduled_, {}), model_guesser};
  chain.readout.top = 0;
  chain.readout.logits = false;
  chain.readout.mask = nullptr;
  const int32_t last_guess = (slot + 1) * kKeptRows - 1;
  for (int i = 0; i < most; ++i) {
    Segment& segment = chain.segments.emplace_back(Segment{slot, scheduled_ + i, 1});
    cache.place(tables, segment);
    images_.describe(segment);
    segment.is_long = is_long_;
    segment.kept_in = i == 0 ? kept_ : last_guess;
    segment.kept_out = last_guess;
  }
  return chain;
}

void Sequence::attach(Cache& cache, int most) {
  const std::span<const RowKey> wanted = skippable().first(std::min<size_t>(most, skippable().size()));
  seek(cache.attach(tables, scope(), wanted, [&](int position) { return images_.last_cut(position); }));
  resumed_ = saved_ = committed_;
  tables.marks.insert(request_.boundaries.begin(), request_.boundaries.end());
  // A repeat must run the last row itself. A session rests at its end, and scores are never cached.
  if (session() == kNoSession && request_.max_tokens > 0) tables.marks.insert(prompt_length_ - 1);
}

void Sequence::reattach(Cache& cache, int most) {
  Marks marks = tables.marks;
  release(cache);
  attach(cache, most);
  tables.marks.merge(marks);
}

void Sequence::release(Cache& cache) {
  save_if_due(/*leaves=*/true);
  cache.release(tables, written());
  forget_cache();
}

void Sequence::forget_cache() {
  tables = {};
  images_.reset();
  drafts_.clear();
  unsettled_ = 0;
  kept_ = kNoRow;
  steps_ = 0;
  restore_ = nullptr;
  resumed_ = saved_ = 0;
  if (masks) masks->missed();
  seek(0);
}

void Sequence::start(ModelStats& totals) {
  if (disk != nullptr && std::ssize(skippable()) - committed_ >= kWorthDisk)
    restore_ = disk->restore(prefix_of(skippable()), committed_, !request_.follows_up);
  if (!awaits_disk()) count_prompt(totals);
}

void Sequence::settle_restore(Cache& cache, ModelStats& totals) {
  if (!awaits_disk()) return;
  const std::shared_ptr<const DiskCache::Restore> restore = restore_;
  const int restored = restore->position();
  if (!restore->done()) {
    // Once the disk is known to have more, it lets go of what it holds: a pool need not fit two of its
    // windows.
    if (committed_ > 0 && committed_ < restored) reattach(cache, 0);
    restore_ = restore;
    return;
  }
  restore_ = nullptr;
  if (committed_ < restored) reattach(cache, length());
  // The prefix tree follows the longest match, even to an evicted page beside the partial one that has come.
  if (committed_ < restored) reattach(cache, restored);
  count_prompt(totals);
}

KeyedPrefix Sequence::prefix_of(std::span<const RowKey> rows) const {
  return {scope(), {rows.begin(), rows.end()}, images_.digests(keys_)};
}

void Sequence::save_if_due(bool leaves) {
  if (disk == nullptr || committed_ == resumed_) return;
  // In the end the rows that it found count too: they may have come in short turns, or aged on the disk.
  if ((leaves && !request_.follows_up ? committed_ : committed_ - resumed_) < kWorthDisk) return;
  const int enough = committed_ == prompt_length_ ? kWorthDisk : kRowsBetweenSaves;
  if (!leaves && committed_ - saved_ < enough && !tables.marks.contains(committed_)) return;
  Marks points(tables.marks.lower_bound(kWorthDisk), tables.marks.upper_bound(committed_));
  if (leaves) points.insert(committed_);
  disk->save(arrival_, prefix_of(written()), std::move(points), committed_ - resumed_);
  saved_ = committed_;
}

void Sequence::count_prompt(ModelStats& totals) {
  if (std::exchange(started_, true)) return;
  usage_.cached_tokens = std::max(committed_ - reported_, 0);
  totals.total_prompt_tokens += usage_.prompt_tokens;
  totals.total_cached_tokens += usage_.cached_tokens;
  if (!ended()) request_.listener->on_start(usage_);
}

void Sequence::commit_stage(Features features, ModelStats& totals) {
  if (images_.advance(scheduled_, std::move(features))) ++totals.total_encoded_images;
  report_prompt();
}

/// After its next `rows`. Prompts that differ only in a last question share the last chunk before a stop.
bool Sequence::wants_snapshot(int rows) const {
  if (!tables.state) return false;
  const int end = scheduled_ + rows;
  const int left = tables.next_stop() - end;
  return left == 0 || (left <= rows && end - tables.state->kept >= kWorthASlot);
}

void Sequence::add_segment(int rows, Cache& cache, Batch& batch) {
  const bool keeps = wants_snapshot(rows);
  const int position = std::exchange(scheduled_, scheduled_ + rows);
  const auto drafts = static_cast<int>(drafts_.size());
  const auto segment = static_cast<int32_t>(batch.segments.size());
  if (!in_flight()) add_copies(tables, batch.copies);
  ++steps_;
  Segment& added = batch.segments.emplace_back(Segment{slot, position, rows + drafts});
  added.is_long = is_long_;
  added.adapter = request_.adapter;
  added.has_drafts = drafts > 0;
  added.kept_out = slot * kKeptRows;
  added.kept_in = std::exchange(kept_, added.kept_out);
  cache.place(tables, added);
  images_.describe(added);
  cache.advance(tables, rows);
  if (keeps) cache.keep(tables, keys().first(scheduled_));
  if (position < length()) {
    batch.tokens.insert(batch.tokens.end(), tokens_.begin() + position, tokens_.begin() + scheduled_);
  } else {
    batch.tokens.push_back(kLastSample);
  }
  batch.tokens.insert(batch.tokens.end(), drafts_.begin(), drafts_.end());

  // Readouts: one for each scored row of the prompt, and then one for the last row and for each draft.
  for (int row = std::max(position, scored_); row < scheduled_ && scores(row); ++row) {
    if (!predicts(row)) continue;
    batch.readouts.push_back({.segment = segment,
                              .offset = row - position,
                              .target = tokens_[row + 1],
                              .top = std::max(request_.top, 0)});
  }
  if (scheduled_ < length() || request_.max_tokens == 0) return;
  for (int i = 0; i <= drafts; ++i) {
    Readout& readout =
        batch.readouts.emplace_back(sampling_readout(scheduled_ - 1 + i, std::span(drafts_).first(i)));
    readout.segment = segment;
    readout.offset = rows - 1 + i;
    if (masks && i > 0) readout.mask = [mask = std::move(draft_masks_[i - 1])] { return mask; };
  }
}

Readout Sequence::sampling_readout(int position, std::span<const Token> drafts) const {
  std::span<const Token> banned;
  if (position + 1 - prompt_length_ < request_.min_tokens) banned = request_.end_tokens;
  if (!has_penalties(request_.sampler)) drafts = {};
  Readout readout{.top = request_.top,
                  .logits = request_.logits,
                  .sampler = request_.sampler,
                  .adjustments = request_.adjustments.list(banned, drafts)};
  if (masks) readout.mask = [source = masks] { return source->take(); };
  return readout;
}

void Sequence::commit(int rows, std::span<ReadoutResult> results, Cache& cache, ModelStats& totals) {
  --steps_;
  if (has_drafts()) return commit_drafts(results, cache, totals);
  if (masks && masks->missed() && !ended()) {
    // The row ran ahead of a slow mask, and must run again. A recurrent state cannot go back, so the sequence
    // resumes from the cache, as after a preemption.
    release(cache);
    return attach(cache);
  }
  const bool in_prompt = committed_ < prompt_length_;
  // A row that ran ahead of a cancelled or failed sequence had a token that nobody took.
  committed_ = std::min(committed_ + rows, length());
  cache.commit(tables, written());
  if (in_prompt) cache.publish_tail(tables, written());
  images_.drop_features(committed_);
  if (ended()) return;
  save_if_due(/*leaves=*/false);

  if (const std::optional<Error> failure = masks ? masks->failure() : std::nullopt) return fail(*failure);
  if (std::ranges::any_of(results, is_void)) return fail(no_token());
  results = take_scores(results);
  report_prompt();
  if (!results.empty()) {
    accept(std::move(results.front()), totals);
  } else if (request_.max_tokens == 0 && committed_ == prompt_length_) {
    finish(FinishReason::length);
  }
}

/// Rows after a rejected draft are dropped, and so is the recurrent state after each of them.
void Sequence::commit_drafts(std::span<ReadoutResult> results, Cache& cache, ModelStats& totals) {
  const std::vector<Token> drafts = std::exchange(drafts_, {});
  const auto drafted = static_cast<int>(drafts.size());
  int accepted = 0;
  for (ReadoutResult& result : results) {
    if (is_void(result)) fail(no_token());
    if (ended()) break;
    accept(std::move(result), totals);
    if (accepted == drafted || tokens_.back() != drafts[accepted]) break;
    ++accepted;
  }
  totals.total_drafted_tokens += drafted;
  totals.total_accepted_tokens += accepted;
  ++committed_;
  cache.commit(tables, written());
  images_.drop_features(committed_);
  cache.drop_drafts(tables, accepted);
  unsettled_ = accepted;
  settle_drafts(cache);
}

void Sequence::settle_drafts(Cache& cache) {
  if (unsettled_ == 0 || awaits_listener()) return;
  const int accepted = std::exchange(unsettled_, 0);
  cache.advance(tables, accepted);
  seek(committed_ + accepted);
  kept_ += accepted;
  cache.commit(tables, written());
  save_if_due(/*leaves=*/false);
}

/// Returns the results that are left.
std::span<ReadoutResult> Sequence::take_scores(std::span<ReadoutResult> results) {
  for (; scored_ < committed_ && scores(scored_); ++scored_) {
    if (predicts(scored_)) {
      scores_.push_back(std::move(results.front().token));
      results = results.subspan(1);
    } else {
      scores_.push_back({.token = tokens_[scored_ + 1]});
    }
  }
  return results;
}

void Sequence::report_prompt() {
  const int done = std::min(committed_, prompt_length_) + images_.credit(committed_);
  if (done <= reported_) return;
  reported_ = done;
  request_.listener->on_progress(usage_.prompt_tokens - (prompt_length_ - done), usage_.prompt_tokens);
  if (request_.score_prompt && done == prompt_length_) request_.listener->on_prompt(std::move(scores_));
}

void Sequence::accept(ReadoutResult result, ModelStats& totals) {
  const Token token = result.token.token;
  if (session() == kNoSession) {
    tokens_.push_back(token);
    keys_.push_back(token);
  }
  if (has_penalties(request_.sampler)) request_.adjustments.add_reply(token);
  if (masks) masks->accept(token);
  if (ngrams) ngrams->observe(keys_);
  if (model_guesser) model_guesser->observe(token);
  ++usage_.generated_tokens;
  ++totals.total_generated_tokens;
  if (!request_.listener->on_token(std::move(result)) || std::ranges::count(request_.end_tokens, token) > 0) {
    finish(FinishReason::stop);
  } else if (usage_.generated_tokens == request_.max_tokens) {
    finish(FinishReason::length);
  }
}

void Sequence::finish(FinishReason reason) {
  if (ended()) return;
  const std::shared_ptr<Listener> listener = end();
  try {
    listener->on_finish(reason, usage_);
  } catch (...) {
    listener->on_error(current_error());
  }
}

void Sequence::fail(const Error& error) {
  if (!ended()) end()->on_error(error);
}

std::shared_ptr<Listener> Sequence::end() {
  if (masks) masks->close();
  return std::exchange(request_.listener, nullptr);
}

}  // namespace ingot
