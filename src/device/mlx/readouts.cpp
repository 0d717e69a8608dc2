#include "device/mlx/readouts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "device/mlx/chain.hpp"
#include "plan/sampler.hpp"

namespace ingot::mlx_device {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// One number for each item, as [items, 1].
template <class Item, class Get>
mx::array column(const std::vector<Item>& items, const Get& get) {
  std::vector<decltype(get(items.front()))> values;
  for (const Item& item : items) values.push_back(get(item));
  return upload(values, {static_cast<int>(items.size()), 1});
}

bool draws(const Readout& readout) {
  return readout.target == kNoToken && readout.sampler.temperature > 0;
}

/// Metal flushes subnormal numbers to zero.
float temperature_of(const Readout& readout) {
  return draws(readout) ? std::max(readout.sampler.temperature, std::numeric_limits<float>::min()) : 1;
}

/// `adjust_logit`. Inputs: logit, reply count, in prompt, bias, and the repetition, presence and frequency
/// penalties.
Arrays adjust_logits(const Arrays& in) {
  const mx::array zero(0.0F);
  const mx::array replied = in[1] > zero;
  const mx::array logit =
      mx::where(replied || in[2], mx::where(in[0] > zero, in[0] / in[4], in[0] * in[4]), in[0]);
  return {mx::where(replied, logit - (in[5] + in[6] * in[1]), logit) + in[3]};
}

struct Entry {
  int32_t row;
  bool uncounted;
  TokenAdjustment adjustment;
  const SamplerSettings* settings;
};

/// Replaces logits of `onto` by the adjusted ones of `raw`. `tokens` is [entries, 1].
mx::array apply_entries(const mx::array& onto, const mx::array& raw, const mx::array& inputs,
                        const std::vector<Entry>& entries, const std::optional<mx::array>& given_tokens) {
  const auto each = [&](const auto& get) { return column(entries, get); };
  const mx::array rows = each([](const Entry& e) { return e.row; });
  const mx::array own_inputs = mx::take(inputs, rows);
  const mx::array tokens = given_tokens.value_or(own_inputs);
  const mx::array counts = each([](const Entry& e) { return static_cast<float>(e.adjustment.reply_count); }) +
                           (each([](const Entry& e) { return e.uncounted; }) && tokens == own_inputs);
  const mx::array adjusted =
      fused(adjust_logits, {mx::reshape(mx::gather(raw, {rows, tokens}, {0, 1}, {1, 1}), rows.shape()),
                            counts, each([](const Entry& e) { return e.adjustment.in_prompt != 0; }),
                            each([](const Entry& e) { return e.adjustment.bias; }),
                            each([](const Entry& e) { return e.settings->repetition_penalty; }),
                            each([](const Entry& e) { return e.settings->presence_penalty; }),
                            each([](const Entry& e) { return e.settings->frequency_penalty; })});
  return mx::scatter(onto, {rows, tokens}, mx::reshape(adjusted, {-1, 1, 1, 1}), {0, 1});
}

mx::array adjust(const mx::array& raw, const mx::array& inputs, const std::vector<Readout>& readouts,
                 const std::vector<ReadoutRow>& rows) {
  std::vector<Entry> unlisted;  // for an uncounted token, in case it has no adjustment
  std::vector<Entry> listed;
  for (int32_t row = 0; row < std::ssize(readouts); ++row) {
    if (readouts[row].target != kNoToken) continue;
    const SamplerSettings& settings = readouts[row].sampler;
    const bool penalized =
        settings.repetition_penalty != 1 || settings.presence_penalty != 0 || settings.frequency_penalty != 0;
    if (penalized && rows[row].uncounted) unlisted.push_back({row, true, {}, &settings});
    for (const TokenAdjustment& adjustment : readouts[row].adjustments) {
      listed.push_back({row, rows[row].uncounted, adjustment, &settings});
    }
  }
  mx::array logits = unlisted.empty() ? raw : apply_entries(raw, raw, inputs, unlisted, std::nullopt);
  if (listed.empty()) return logits;
  return apply_entries(logits, raw, inputs, listed,
                       column(listed, [](const Entry& e) { return e.adjustment.token; }));
}

/// Inputs: logits, the word of the mask for each, its bit, and minus infinity.
Arrays allowed_logits(const Arrays& in) {
  return {mx::where(mx::astype(in[1] & in[2], mx::bool_), in[0], in[3])};
}

mx::array apply_masks(const mx::array& logits, const std::vector<ReadoutRow>& rows) {
  if (std::none_of(rows.begin(), rows.end(), [](const ReadoutRow& row) { return row.mask; })) return logits;
  const int width = ceil_div(logits.shape(1), 32);
  std::vector<uint32_t> words(rows.size() * width, ~0U);
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row].mask) std::copy_n(rows[row].mask->begin(), width, &words[row * width]);
  }
  const mx::array each =
      narrow(mx::repeat(upload(words, {logits.shape(0), width}), 32, 1), 1, 0, logits.shape(1));
  const mx::array bits = mx::array(1U) << (mx::arange(logits.shape(1), mx::uint32) & mx::array(31U));
  return fused(allowed_logits, {logits, each, bits, mx::array(-kInfinity)});
}

/// Inputs: logits, largest, temperature, floor.
Arrays kept_weights(const Arrays& in) {
  return {mx::where(in[0] >= in[3], mx::exp((in[0] - in[1]) / in[2]), mx::array(0.0F))};
}

/// The smallest logit of each row that top-k and top-p keep.
mx::array rank_floors(const mx::array& logits, const mx::array& largest, const mx::array& temperatures,
                      const std::vector<Readout>& readouts) {
  const int vocabulary = logits.shape(1);
  const auto top_k = [&](const Readout& r) {
    return r.sampler.top_k > 0 ? std::min(r.sampler.top_k, vocabulary) : vocabulary;
  };
  const auto has_top_k = [&](const Readout& r) { return draws(r) && top_k(r) < vocabulary; };
  const auto has_top_p = [](const Readout& r) { return draws(r) && r.sampler.top_p < 1; };
  int width = 0;
  for (const Readout& readout : readouts) {
    if (has_top_k(readout) || has_top_p(readout)) width = std::max(width, top_k(readout));
  }
  mx::array floors = largest - kNoiseSpan * temperatures;
  if (width == 0) return floors;

  const mx::array sorted = -mx::sort(-mx::topk(logits, width, 1), 1);
  const auto raise = [&](const auto& applies, const mx::array& ranks) {
    const mx::array at_rank = mx::take_along_axis(sorted, mx::minimum(ranks, mx::array(width - 1)), 1);
    floors = mx::where(column(readouts, applies), mx::maximum(floors, at_rank), floors);
  };
  raise(has_top_k, column(readouts, [&](const Readout& r) { return top_k(r) - 1; }));
  if (std::any_of(readouts.begin(), readouts.end(), has_top_p)) {
    const auto weigh = [&](const mx::array& x) {
      return fused(kept_weights, {x, largest, temperatures, floors});
    };
    // Tokens that tie with the k-th count towards the total, and may lie outside `sorted`.
    const mx::array wanted =
        mx::sum(weigh(logits), 1, true) * column(readouts, [](const Readout& r) { return r.sampler.top_p; });
    raise(has_top_p, mx::sum(mx::cumsum(weigh(sorted), 1) < wanted, 1, true));
  }
  return floors;
}

/// `noise_unit`. Inputs: key, token, and its three multipliers, which are too large for a kernel's source.
Arrays noise_units(const Arrays& in) {
  const auto shifted = [](const mx::array& x, int bits) { return x >> mx::array(bits, mx::uint64); };
  mx::array x = in[0] + in[1] * in[2];
  x = (x ^ shifted(x, 30)) * in[3];
  x = (x ^ shifted(x, 27)) * in[4];
  const mx::array bits = mx::astype(shifted(x ^ shifted(x, 31), 41), mx::uint32);
  return {(mx::astype(bits, mx::float32) + 0.5F) / 0x1p23F};
}

/// Inputs: logits, largest, temperature, floor, noise, and 1 for a row that draws or 0 for a greedy one.
Arrays gumbel_scores(const Arrays& in) {
  const mx::array scores = (in[0] - in[1]) / in[2] - in[5] * mx::log(-mx::log(in[4]));
  return {mx::where(in[0] >= in[3], scores, mx::array(-2 * kNoiseSpan))};
}

mx::array choose(const mx::array& logits, const mx::array& largest, const std::vector<Readout>& readouts,
                 const std::vector<ReadoutRow>& rows) {
  if (std::none_of(readouts.begin(), readouts.end(), draws)) return mx::argmax(logits, 1);
  const auto each = [&](const auto& get) { return column(readouts, get); };
  const mx::array temperatures = each(temperature_of);
  const mx::array min_p_floors =
      largest + each([](const Readout& r) {
        return r.sampler.min_p > 0 ? temperature_of(r) * std::log(r.sampler.min_p) : -kInfinity;
      });
  const mx::array floors = mx::maximum(rank_floors(logits, largest, temperatures, readouts), min_p_floors);
  const mx::array keys =
      each([&](const Readout& r) { return noise_key(r.sampler.seed, rows[&r - readouts.data()].position); });
  const mx::array noise = fused(
      noise_units, {keys, mx::arange(logits.shape(1), mx::uint32), mx::array(uint64_t{0x9e3779b97f4a7c15}),
                    mx::array(uint64_t{0xbf58476d1ce4e5b9}), mx::array(uint64_t{0x94d049bb133111eb})});
  const mx::array drawing = each([](const Readout& r) { return draws(r) ? 1.0F : 0.0F; });
  return mx::argmax(fused(gumbel_scores, {logits, largest, temperatures, floors, noise, drawing}), 1);
}

}  // namespace

Readouts::Readouts(const mx::array& logits, const mx::array& inputs, const std::vector<Readout>& readouts,
                   const std::vector<ReadoutRow>& rows)
    : largest_(mx::max(logits, 1, true)), best_(largest_), tokens_(inputs) {
  const mx::array adjusted = apply_masks(adjust(logits, inputs, readouts, rows), rows);
  if (adjusted.id() != logits.id()) best_ = mx::max(adjusted, 1, true);
  tokens_ = mx::astype(choose(adjusted, best_, readouts, rows), mx::int32);

  std::vector<Token> targets;
  for (const Readout& readout : readouts) {
    wanted_.push_back({readout.top, readout.logits});
    targets.push_back(readout.target);
    if (readout.logits && !logits_) logits_ = mx::contiguous(logits);
  }
  if (*std::max_element(targets.begin(), targets.end()) != kNoToken) {
    const mx::array given = upload(targets);
    tokens_ = mx::where(given == kNoToken, tokens_, given);
  }
  add_logprobs(logits);
}

void Readouts::add_logprobs(const mx::array& logits) {
  int top = -1;
  for (const Wanted& wanted : wanted_) top = std::max(top, std::min(wanted.top, logits.shape(1)));
  if (top < 0) return;
  normalizers_ = mx::logsumexp(logits, 1);
  token_logits_ = mx::take_along_axis(logits, mx::expand_dims(tokens_, 1), 1);
  if (top == 0) return;
  top_tokens_ = mx::contiguous(narrow(mx::argpartition(-logits, top - 1, 1), 1, 0, top));
  top_logits_ = mx::take_along_axis(logits, *top_tokens_, 1);
}

Arrays Readouts::outputs() const {
  Arrays outputs{tokens_, largest_, best_};
  for (const auto& output : {normalizers_, token_logits_, top_tokens_, top_logits_, logits_}) {
    if (output) outputs.push_back(*output);
  }
  return outputs;
}

/// Best first, with the logit in place of the logprob.
std::vector<Candidate> Readouts::candidates(size_t row) const {
  const size_t count = top_tokens_->shape(1);
  std::vector<Candidate> top;
  for (size_t i = row * count; i < (row + 1) * count; ++i) {
    top.push_back({static_cast<Token>(top_tokens_->data<uint32_t>()[i]), top_logits_->data<float>()[i]});
  }
  std::sort(top.begin(), top.end(), [](const Candidate& a, const Candidate& b) {
    return std::pair(b.logprob, a.token) < std::pair(a.logprob, b.token);
  });
  top.resize(std::min<size_t>(count, wanted_[row].top));
  return top;
}

StepResult Readouts::result() const {
  StepResult result(wanted_.size(), {.token = {.token = kNoToken}});
  for (size_t row = 0; row < result.size(); ++row) {
    if (wanted_[row].logits) {
      const float* first = logits_->data<float>() + row * logits_->shape(1);
      result[row].logits.assign(first, first + logits_->shape(1));
    }
    if (!std::isfinite(largest_.data<float>()[row])) continue;
    ScoredToken& scored = result[row].token;
    if (std::isfinite(best_.data<float>()[row])) scored.token = tokens_.data<Token>()[row];
    if (wanted_[row].top < 0) continue;
    const float normalizer = normalizers_->data<float>()[row];
    if (scored.token != kNoToken) scored.logprob = token_logits_->data<float>()[row] - normalizer;
    if (wanted_[row].top > 0) scored.top = candidates(row);
    for (Candidate& candidate : scored.top) candidate.logprob -= normalizer;
  }
  return result;
}

}  // namespace ingot::mlx_device
