#include "runtime/draft/model_guesser.hpp"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

constexpr size_t kConfidences = 5;
constexpr double kPriorChance = 0.75;
constexpr int kShortestPause = 4;
constexpr int kLongestPause = 128;

}  // namespace

ModelGuesser::ModelGuesser() : overall_(kPriorChance) {
  for (size_t i = 0; i < kConfidences; ++i)
    rates_.emplace_back((static_cast<double>(i) + 1.5) / (kConfidences + 1));
}

void ModelGuesser::observe(Token token) {
  ++silence_;
  if (pending_.empty()) return;
  const bool hit = pending_.front().token == token;
  rates_[pending_.front().confidence].add(hit);
  overall_.add(hit);
  pending_.erase(pending_.begin(), hit ? pending_.begin() + 1 : pending_.end());
}

bool ModelGuesser::is_due(double price) const {
  return !failed_ && pending_.empty() && (chance() > price || silence_ >= pause_);
}

void ModelGuesser::begin(double price) {
  price_ = price;
  all_right_ = 1;
  pause_ = chance() > price ? 0 : std::clamp(2 * pause_, kShortestPause, kLongestPause);
}

std::vector<Guess> ModelGuesser::guesses(int most) const {
  std::vector<Guess> guesses;
  for (const auto& [token, confidence] : pending_) {
    if (std::ssize(guesses) < most) guesses.push_back({token, rates_[confidence].value()});
  }
  return guesses;
}

bool ModelGuesser::on_token(ReadoutResult result) {
  const size_t confidence =
      std::min(static_cast<size_t>(std::exp(result.token.logprob) * kConfidences), kConfidences - 1);
  pending_.push_back({result.token.token, confidence});
  silence_ = 0;
  all_right_ *= rates_[confidence].value();
  return all_right_ * chance() > price_;
}

}  // namespace ingot
