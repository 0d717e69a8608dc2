// Guesses from the plan's own draft graph.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/draft/guessers.hpp"
#include "runtime/pipeline.hpp"

namespace ingot {

/// One sequence's guesses, each of which follows the one before.
struct GuessChain {
  Token token = 0;  // its last, which has yet to run
  Readout readout;
  std::shared_ptr<ModelGuesser> guesser;
  std::vector<Segment> segments;  // for each guess that may be made

  /// The first guess reads the sequence's state. From then on it lies in `slot`.
  void carry_state_in(StateId slot);
};

/// Makes guesses, all chains in one batch, for as long as their guessers want more. The pipeline is empty
/// before and after.
void run_chains(std::span<GuessChain> chains, Pipeline& pipeline);

}  // namespace ingot
