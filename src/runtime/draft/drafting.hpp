// Decides which guesses are worth a row. Costs are in parts of the time of a step with one row, and come from
// the device and the plan rather than a clock, so the same requests always give the same batches.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/row_shares.hpp"

namespace ingot {

struct DraftModelTraits {
  double step_cost = 0;
  int context_tokens = 0;
  int vocabulary_size = 0;  // of the tokens that both models have
  bool is_layer = false;    // the plan's draft graph, and no other model
  bool has_state = false;   // as `Plan::draft_has_state`
};

struct DraftOptions {
  bool enabled = false;
  DraftCosts costs;
  std::optional<DraftModelTraits> model;
};

/// What one stream could draft.
using Offer = std::vector<Guess>;

/// How many guesses of each offer give a step of `streams` rows the most tokens for its time, with at most
/// `spare` in all.
std::vector<int> choose_drafts(std::span<const Offer> offers, int streams, int spare,
                               const DraftCosts& costs);

/// Adds drafts to the steps of a scheduler. `running` are its sequences, ordered by age.
class Drafting {
 public:
  using Running = std::span<const std::unique_ptr<Sequence>>;

  Drafting(const DraftOptions& options, const StepLimits& limits) : options_(options), limits_(limits) {}

  bool has_layer() const { return options_.model && options_.model->is_layer; }
  /// Gives a new sequence its guessers, if it may have drafts.
  void equip(Sequence& sequence) const;
  /// Whether the next step should wait for those in flight, since drafts follow only tokens that are known.
  bool awaits_tokens(Running running) const;
  /// For the draft model. Its replies become the sequences' guesses.
  std::vector<Request> model_requests(Running running) const;
  /// For the draft graph, likewise. No step is in flight.
  std::vector<GuessChain> chains(Running running, Cache& cache) const;
  /// Gives drafts to sequences in `shares`, which have their pages, where there is room and they pay. No step
  /// is in flight.
  void add_drafts(std::vector<RowShare>& shares, Cache& cache) const;

 private:
  /// The chance at which a draft beside so many streams just pays for its row.
  double break_even(int streams) const;
  GuessPrice model_price(int streams) const;
  std::vector<Guess> guesses(const Sequence& sequence, int streams) const;
  bool asks_model(const Sequence& sequence, int streams) const;

  DraftOptions options_;
  StepLimits limits_;
};

}  // namespace ingot
