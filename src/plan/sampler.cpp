#include "plan/sampler.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

namespace ingot {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The largest logit, or NaN if any is NaN. Independent lanes let the compiler vectorize it.
float largest_of(std::span<const float> logits) {
  constexpr size_t kLanes = 16;
  std::array<float, kLanes> lanes{};
  lanes.fill(-kInfinity);
  int unordered = 0;
  const size_t whole = logits.size() / kLanes * kLanes;
  for (size_t i = 0; i < whole; i += kLanes) {
    for (size_t j = 0; j < kLanes; ++j) lanes[j] = logits[i + j] > lanes[j] ? logits[i + j] : lanes[j];
  }
  for (size_t i = whole; i < logits.size(); ++i) lanes[0] = std::max(lanes[0], logits[i]);
  for (const float logit : logits) unordered |= static_cast<int>(std::isnan(logit));
  return unordered != 0 ? std::nanf("") : *std::max_element(lanes.begin(), lanes.end());
}

float log_sum_exp(std::span<const float> logits, float largest) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  return largest + static_cast<float>(std::log(sum));
}

/// The `count` largest logits, best first, with the logit in place of the logprob.
std::vector<Candidate> best_of(std::span<const float> logits, size_t count) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return a.logprob > b.logprob || (a.logprob == b.logprob && a.token < b.token);
  };
  std::vector<Candidate> heap;  // its front is the worst
  for (size_t i = 0; i < logits.size() && count > 0; ++i) {
    if (heap.size() == count) {
      if (logits[i] <= heap.front().logprob) continue;
      std::pop_heap(heap.begin(), heap.end(), better);
      heap.pop_back();
    }
    heap.push_back({static_cast<Token>(i), logits[i]});
    std::push_heap(heap.begin(), heap.end(), better);
  }
  std::sort_heap(heap.begin(), heap.end(), better);
  return heap;
}

/// Applies the adjustments, and returns the raw logits that they replaced.
std::vector<Candidate> adjust(std::span<float> logits, const Readout& readout, Token uncounted) {
  std::vector<Candidate> replaced;
  const auto apply = [&](const TokenAdjustment& entry) {
    replaced.push_back({entry.token, logits[entry.token]});
    logits[entry.token] = adjust_logit(logits[entry.token], entry, readout.sampler);
  };
  for (TokenAdjustment entry : readout.adjustments) {
    if (entry.token == uncounted) {
      ++entry.reply_count;
      uncounted = kNoToken;
    }
    apply(entry);
  }
  if (uncounted != kNoToken) apply({.token = uncounted, .reply_count = 1});
  return replaced;
}

void keep_only(std::span<float> logits, const std::vector<uint32_t>& mask) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const std::span<float> part = logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    const uint32_t word = mask[first / 32];
    if (word == 0) {
      std::fill(part.begin(), part.end(), -INFINITY);
    } else {
      for (uint32_t out = ~word; out != 0 && std::countr_zero(out) < std::ssize(part); out &= out - 1)
        part[std::countr_zero(out)] = -INFINITY;
    }
  }
}

/// The smallest of the fewest largest `logits` that hold `top_p` of their weight. Halving by selection
/// keeps it linear in their number.
float nucleus_floor(std::vector<float>& logits, float largest, const SamplerSettings& settings) {
  const auto weigh = [&](auto first, auto last) {
    double sum = 0;
    for (; first != last; ++first) sum += std::exp((*first - largest) / settings.temperature);
    return sum;
  };
  auto first = logits.begin();
  auto last = logits.end();
  double missing = settings.top_p * weigh(first, last);
  while (last - first > 1) {
    const auto middle = first + (last - first) / 2;
    std::nth_element(first, middle, last, std::greater<>());
    if (const double upper = weigh(first, middle); upper >= missing) {
      last = middle;
    } else {
      missing -= upper;
      first = middle;
    }
  }
  return *first;
}

/// The smallest logit that top-k, top-p and min-p keep.
float floor_of(std::span<const float> logits, float largest, const SamplerSettings& settings) {
  float floor = largest - kNoiseSpan * settings.temperature;
  if (settings.top_k > 0 && settings.top_k < std::ssize(logits)) {
    floor = std::max(floor, best_of(logits, settings.top_k).back().logprob);
  }
  if (settings.top_p < 1) {
    std::vector<float> kept;
    std::copy_if(logits.begin(), logits.end(), std::back_inserter(kept), [&](float x) { return x >= floor; });
    floor = nucleus_floor(kept, largest, settings);
  }
  if (settings.min_p > 0) floor = std::max(floor, largest + settings.temperature * std::log(settings.min_p));
  return floor;
}

Token choose(std::span<const float> logits, float largest, const SamplerSettings& settings,
             int32_t position) {
  if (!std::isfinite(largest)) return kNoToken;
  if (settings.temperature == 0) {
    return static_cast<Token>(std::find(logits.begin(), logits.end(), largest) - logits.begin());
  }
  const float floor = floor_of(logits, largest, settings);
  const uint64_t key = noise_key(settings.seed, position);
  Candidate best{kNoToken, -kInfinity};
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < floor) continue;
    const float log_weight = (logits[token] - largest) / settings.temperature;
    const float score = log_weight - std::log(-std::log(noise_unit(key, token)));
    if (score > best.logprob) best = {token, score};
  }
  return best.token;
}

}  // namespace

ReadoutResult read_out(std::span<float> logits, const Readout& readout, int32_t position, Token uncounted) {
  ReadoutResult result{.token = {.token = kNoToken}};
  if (readout.logits) result.logits.assign(logits.begin(), logits.end());
  const float largest = largest_of(logits);
  if (!std::isfinite(largest)) return result;

  ScoredToken& scored = result.token;
  const float normalizer = readout.top >= 0 ? log_sum_exp(logits, largest) : 0;
  if (readout.top > 0) scored.top = best_of(logits, readout.top);
  for (Candidate& candidate : scored.top) candidate.logprob -= normalizer;

  scored.token = readout.target;
  if (readout.target == kNoToken) {
    const std::vector<Candidate> replaced = adjust(logits, readout, uncounted);
    const TokenMask mask = readout.mask ? readout.mask() : nullptr;
    if (mask) keep_only(logits, *mask);
    scored.token =
        choose(logits, replaced.empty() && !mask ? largest : largest_of(logits), readout.sampler, position);
    for (const Candidate& raw : replaced) logits[raw.token] = raw.logprob;
  }
  if (readout.top >= 0 && scored.token != kNoToken) scored.logprob = logits[scored.token] - normalizer;
  return result;
}

}  // namespace ingot
