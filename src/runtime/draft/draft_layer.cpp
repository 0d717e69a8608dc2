#include "runtime/draft/draft_layer.hpp"

#include <deque>
#include <utility>

namespace ingot {
namespace {

struct ChainProgress {
  GuessChain* chain;
  int submitted = 0;
  int in_flight = 0;

  bool goes_on() const {
    return submitted == 0 ||
           (submitted < std::ssize(chain->segments) && chain->guesser->wants_more(in_flight));
  }

  void add_row(Batch& batch) {
    batch.tokens.push_back(submitted == 0 ? chain->token : kLastSample);
    batch.readouts.push_back(chain->readout);
    batch.readouts.back().segment = static_cast<int32_t>(batch.segments.size());
    batch.segments.push_back(std::move(chain->segments[submitted++]));
    ++in_flight;
  }
};

}  // namespace

void GuessChain::carry_state_in(StateId slot) {
  for (Segment& segment : segments) {
    if (&segment != &segments.front()) segment.state_in = slot;
    segment.state_out = slot;
  }
}

void run_chains(std::span<GuessChain> chains, Pipeline& pipeline) {
  std::vector<ChainProgress> all;
  for (GuessChain& chain : chains) all.push_back({&chain});
  std::deque<std::vector<ChainProgress*>> steps;  // in flight
  for (;;) {
    while (!pipeline.full()) {
      Batch batch{.guesses = true};
      std::vector<ChainProgress*> members;
      for (ChainProgress& one : all) {
        if (one.goes_on()) members.emplace_back(&one)->add_row(batch);
      }
      if (members.empty()) break;
      pipeline.submit(batch);
      steps.push_back(std::move(members));
    }
    if (steps.empty()) return;
    StepResult results = pipeline.wait();
    for (size_t i = 0; i < results.size(); ++i) {
      ChainProgress& one = *steps.front()[i];
      --one.in_flight;
      one.chain->guesser->on_token(std::move(results[i]));
    }
    steps.pop_front();
  }
}

}  // namespace ingot
