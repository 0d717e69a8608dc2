#include "runtime/draft/guessers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/numbers.hpp"

namespace ingot {
namespace {

/// Short n-grams find a source soon after an edit, and long ones find the right one of many.
constexpr std::array kOrders{2, 4, 8};
constexpr int kLongestCompared = 32;
/// The table is built anew, and at least twice as large, when it has fewer entries than this for each token.
constexpr size_t kEntriesPerToken = 6;

/// Matches of at least `matched` tokens, and the chance that they go on until the sequence shows otherwise.
struct MatchClass {
  int matched;
  double prior;
};
constexpr std::array<MatchClass, 7> kClasses{
    {{2, 0.15}, {3, 0.25}, {4, 0.35}, {6, 0.5}, {8, 0.65}, {12, 0.8}, {24, 0.92}}};

size_t class_of(int matched) {
  size_t index = kClasses.size() - 1;
  while (index > 0 && matched < kClasses[index].matched) --index;
  return index;
}

/// Calls `visit` with the hash of each n-gram that ends before `position`.
template <class Visit>
void for_each_ngram(std::span<const RowKey> keys, int position, const Visit& visit) {
  uint64_t hash = 0;
  int length = 0;
  for (const int order : kOrders) {
    if (order > position) return;
    for (; length < order; ++length) hash = (hash + keys[position - 1 - length] + 1) * 0x9e3779b97f4a7c15;
    visit(mix_bits(hash));
  }
}

/// A draft model's guesses are scored in so many equal bins of the probability that it gave them.
constexpr size_t kConfidences = 5;
constexpr double kPriorChance = 0.75;
constexpr int kShortestPause = 4;
constexpr int kLongestPause = 128;

}  // namespace

NgramGuesser::NgramGuesser() {
  for (const MatchClass& match : kClasses) rates_.emplace_back(match.prior);
}

void NgramGuesser::observe(std::span<const RowKey> keys) {
  if (matched_ > 0) {
    const bool hit = keys[source_] == keys.back();
    ++source_;
    rates_[class_of(matched_)].add(hit);
    matched_ = hit ? matched_ + 1 : 0;
  }
  index(keys);
  if (matched_ < kLongestCompared) find_source(keys);
}

std::vector<Guess> NgramGuesser::guesses(std::span<const RowKey> keys, int most, double floor) const {
  std::vector<Guess> guesses;
  if (matched_ == 0) return guesses;
  const std::span<const RowKey> period = keys.subspan(source_);  // guesses run on into themselves
  double all_right = 1;
  for (int i = 0; i < most; ++i) {
    const RowKey key = period[i % period.size()];
    const double chance = rates_[class_of(matched_ + i)].value();
    all_right *= chance;
    const bool is_image = key < 0;
    if (is_image || all_right <= floor) break;
    guesses.push_back({static_cast<Token>(key), chance});
  }
  return guesses;
}

void NgramGuesser::index(std::span<const RowKey> keys) {
  if (followers_.size() < kEntriesPerToken * keys.size()) {
    followers_.assign(std::bit_ceil(kEntriesPerToken * keys.size()), 0);
    indexed_ = 0;
  }
  for (; indexed_ < std::ssize(keys); ++indexed_) {
    for_each_ngram(keys, indexed_,
                   [&](uint64_t hash) { followers_[hash & (followers_.size() - 1)] = indexed_; });
  }
}

/// Changes to a source with a longer match, if the table has one.
void NgramGuesser::find_source(std::span<const RowKey> keys) {
  const auto end = static_cast<int>(keys.size());
  for_each_ngram(keys, end, [&](uint64_t hash) {
    const int source = followers_[hash & (followers_.size() - 1)];
    int matched = 0;
    while (matched < std::min(source, kLongestCompared) &&
           keys[source - 1 - matched] == keys[end - 1 - matched])
      ++matched;
    if (matched <= matched_ || matched < kOrders.front()) return;
    source_ = source;
    matched_ = matched;
  });
}

bool GuessPrice::pays(double chance) const {
  double profit = -any;
  double gain = chance;
  for (int i = 0; i < ModelGuesser::kMostGuesses; ++i) {
    if (gain <= each) break;
    profit += gain - each;
    gain *= chance;
  }
  return profit > 0;
}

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

bool ModelGuesser::is_due(GuessPrice price) const {
  return !failed_ && pending_.empty() && (silence_ >= pause_ || price.pays(chance()));
}

void ModelGuesser::begin(GuessPrice price) {
  price_ = price;
  yield_ = all_right_ = 1;
  pause_ = price.pays(chance()) ? 0 : std::clamp(2 * pause_, kShortestPause, kLongestPause);
}

bool ModelGuesser::wants_more(int in_flight) const {
  double gain = all_right_ * chance();
  double yield = yield_;
  for (int i = 0; i < in_flight; ++i, gain *= chance()) yield += gain;
  const double time = 1 + price_.any + price_.each * static_cast<double>(pending_.size() + in_flight);
  // The rate to beat is also that of a step without drafts.
  return !failed_ && gain > price_.each * std::max(yield / time, 1.0);
}

std::vector<Guess> ModelGuesser::guesses(int most) const {
  std::vector<Guess> guesses;
  for (const auto& [token, confidence] : pending_) {
    if (std::ssize(guesses) < most) guesses.push_back({token, rates_[confidence].value()});
  }
  return guesses;
}

bool ModelGuesser::on_token(ReadoutResult result) {
  failed_ |= result.token.token == kNoToken;
  if (failed_) return false;
  const size_t confidence =
      std::min(static_cast<size_t>(std::exp(result.token.logprob) * kConfidences), kConfidences - 1);
  pending_.push_back({result.token.token, confidence});
  silence_ = 0;
  all_right_ *= rates_[confidence].value();
  yield_ += all_right_;
  return wants_more(0);
}

}  // namespace ingot
