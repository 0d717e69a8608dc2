#include "runtime/draft/drafting.hpp"

#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"

namespace ingot {
namespace {

/// Where a row alone must have a better chance than this, the draft model is not even tried.
constexpr double kHopeless = 0.75;

bool fit_vocabulary(const Request& request, int size) {
  const auto fits = [&](Token token) { return token < size; };
  const std::vector<TokenAdjustment> adjusted = request.adjustments.list(request.end_tokens);
  return std::ranges::all_of(request.tokens, fits) &&
         std::ranges::all_of(adjusted, fits, &TokenAdjustment::token);
}

}  // namespace

/// A step yields `tokens` in `time`, on average. One more draft yields a token if it and the drafts before it
/// are right, and costs its row. It is added if it raises the rate: gain / cost > tokens / time. Every
/// offer's first draft is weighed before any second one.
std::vector<int> choose_drafts(std::span<const Offer> offers, int streams, int spare,
                               const DraftCosts& costs) {
  std::vector<int> counts(offers.size());
  std::vector<double> all_right(offers.size(), 1);  // the chance, for the drafts chosen so far
  const double plain_time = 1 + costs.row * (streams - 1);
  double time = plain_time + costs.step;
  double tokens = streams;
  for (int depth = 0; depth < kMostDrafts; ++depth) {
    for (size_t i = 0; i < offers.size() && spare > 0; ++i) {
      const Offer& guesses = offers[i];
      if (counts[i] < depth || depth >= std::ssize(guesses)) continue;
      const double gain = all_right[i] * guesses[depth].chance;
      if (gain * time <= costs.row * tokens) continue;
      all_right[i] = gain;
      tokens += gain;
      time += costs.row;
      ++counts[i];
      --spare;
    }
  }
  // Together they must also pay for `costs.step`: tokens / time > streams / plain_time.
  if (tokens * plain_time <= streams * time) counts.assign(offers.size(), 0);
  return counts;
}

void Drafting::equip(Sequence& sequence) const {
  if (!options_.enabled || !sequence.takes_drafts()) return;
  sequence.ngrams.emplace();
  if (options_.model && (options_.model->is_layer || sequence.images().empty()))
    sequence.model_guesser = std::make_shared<ModelGuesser>();
}

bool Drafting::awaits_tokens(Running running) const {
  const auto streams = static_cast<int>(running.size());
  std::vector<Offer> offers;
  for (const auto& sequence : running) {
    if (sequence->has_drafts() || asks_model(*sequence, streams)) return true;
    if (Offer offer = guesses(*sequence, streams); !offer.empty()) offers.push_back(std::move(offer));
  }
  const std::vector<int> counts = choose_drafts(offers, streams, limits_.readouts - streams, options_.costs);
  return std::reduce(counts.begin(), counts.end()) > 0;
}

std::vector<Request> Drafting::model_requests(Running running) const {
  const auto streams = static_cast<int>(running.size());
  std::vector<Request> requests;
  for (const auto& sequence : running) {
    if (!asks_model(*sequence, streams)) continue;
    Request request = sequence->continuation();
    if (!fit_vocabulary(request, options_.model->vocabulary_size)) {
      sequence->model_guesser = nullptr;
      continue;
    }
    request.max_tokens = std::min(ModelGuesser::kMostGuesses, sequence->draft_room());
    request.top = 0;
    request.listener = sequence->model_guesser;
    sequence->model_guesser->begin(model_price(streams));
    requests.push_back(std::move(request));
  }
  return requests;
}

std::vector<GuessChain> Drafting::chains(Running running, Cache& cache) const {
  const auto streams = static_cast<int>(running.size());
  // No more are made than a step could check.
  const int room = ceil_div(std::min(cache.draft_room(), limits_.readouts - streams), std::max(streams, 1));
  // A chain with state borrows a draft's slot for it, as the sequence's own must stay as it is.
  const bool borrows = options_.model->has_state;
  const int most_chains = borrows ? cache.draft_room() : streams;
  std::vector<GuessChain> chains;
  for (const auto& sequence : running) {
    if (std::ssize(chains) == most_chains || !asks_model(*sequence, streams)) continue;
    const int most = std::clamp(std::min(room, sequence->draft_room()), 1, ModelGuesser::kMostGuesses);
    std::optional<GuessChain> chain = sequence->chain(most, cache);
    // Its own next segment may have taken the last slot.
    if (!chain || (borrows && cache.draft_room() == 0)) continue;
    if (borrows) {
      cache.reserve_drafts(sequence->tables, 1);
      chain->carry_state_in(sequence->tables.state.value().drafts[0]);
    }
    chain->guesser->begin(model_price(streams));
    chains.push_back(std::move(*chain));
  }
  // No other step writes those slots before the chains have run.
  for (const auto& sequence : running) cache.drop_drafts(sequence->tables, 0);
  return chains;
}

void Drafting::add_drafts(std::vector<RowShare>& shares, Cache& cache) const {
  if (!options_.enabled) return;
  const auto streams = static_cast<int>(shares.size());
  int rows = limits_.rows;
  int readouts = limits_.readouts;
  std::vector<Offer> offers;
  std::vector<RowShare> offering;
  for (const RowShare& share : shares) {
    const Sequence& sequence = *share.sequence;
    rows -= share.rows;
    readouts -= sequence.readouts_for(share.rows);
    if (!sequence.may_draft()) continue;
    Offer offer = guesses(sequence, streams);
    if (offer.empty()) continue;
    offers.push_back(std::move(offer));
    offering.push_back(share);
  }
  if (offers.empty()) return;

  const std::vector<int> counts =
      choose_drafts(offers, streams, std::min({rows, readouts, cache.draft_room()}), options_.costs);
  int64_t mask_steps = MaskSource::kSpareSteps;
  for (size_t i = 0; i < offers.size(); ++i) {
    Sequence& sequence = *offering[i].sequence;
    if (counts[i] == 0 || !cache.grow(sequence.tables, sequence.scheduled() + 1 + counts[i])) continue;
    cache.reserve_drafts(sequence.tables,
                         sequence.set_drafts(std::span(offers[i]).first(counts[i]), mask_steps));
  }
  // Segments of one row come first in a batch.
  std::stable_partition(shares.begin(), shares.end(), [](const RowShare& share) {
    return share.rows == 1 && !share.sequence->has_drafts();
  });
}

/// The rule of `choose_drafts` for a first draft: chance / row = streams / plain_time.
double Drafting::break_even(int streams) const {
  return options_.costs.row * streams / (1 + options_.costs.row * (streams - 1));
}

GuessPrice Drafting::model_price(int streams) const {
  return {.each = break_even(streams) + options_.model->step_cost,
          .any = options_.costs.step / (1 + options_.costs.row * (streams - 1))};
}

/// From the guesser that is surer of the next token.
std::vector<Guess> Drafting::guesses(const Sequence& sequence, int streams) const {
  const int most = std::min(kMostDrafts, sequence.draft_room());
  if (most <= 0) return {};
  std::vector<Guess> copied = sequence.ngrams->guesses(sequence.keys(), most, break_even(streams));
  if (sequence.model_guesser == nullptr) return copied;
  std::vector<Guess> made = sequence.model_guesser->guesses(most);
  const auto is_foreign = [&](const Guess& guess) { return guess.token >= options_.model->vocabulary_size; };
  made.erase(std::find_if(made.begin(), made.end(), is_foreign), made.end());
  return made.empty() || (!copied.empty() && copied[0].chance > made[0].chance) ? copied : made;
}

bool Drafting::asks_model(const Sequence& sequence, int streams) const {
  const ModelGuesser* guesser = sequence.model_guesser.get();
  if (guesser == nullptr || sequence.draft_room() <= 0 || break_even(streams) > kHopeless) return false;
  if (options_.model->is_layer && streams > kMostGuessers) return false;
  if (std::ssize(sequence.keys()) + ModelGuesser::kMostGuesses > options_.model->context_tokens) return false;
  // The context's guesses cost nothing to make, so they need not be as good.
  const double cost = options_.model->step_cost;
  const double enough = std::max(guesser->chance() - cost, break_even(streams));
  return guesser->is_due(model_price(streams)) &&
         sequence.ngrams->guesses(sequence.keys(), 1, enough).empty();
}

}  // namespace ingot
