#include "model/layers/ngrams.hpp"

#include <algorithm>
#include <climits>
#include <set>

#include "base/fail.hpp"
#include "model/layers/recurrent.hpp"

namespace ingot {
namespace {

constexpr int kMaxNgramTokens = 16;
constexpr int kMaxShards = 1 << 16;

int64_t prime_after(int64_t number) {
  const auto is_prime = [](int64_t candidate) {
    for (int64_t divisor = 2; divisor * divisor <= candidate; ++divisor) {
      if (candidate % divisor == 0) return false;
    }
    return candidate >= 2;
  };
  while (!is_prime(number + 1)) ++number;
  return number + 1;
}

/// Odd numbers from SplitMix64, small enough that no product with a token reaches 2^63. `table` counts the
/// model's tables from 0.
std::vector<uint64_t> draw_multipliers(const Decoder& decoder, int count, int table) {
  constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;
  const uint64_t seed = decoder.config.contains("seed") ? decoder.config["seed"].bits() : 1234;
  const uint64_t bound = INT64_MAX / decoder.vocabulary / 2;
  std::vector<uint64_t> multipliers(count);
  for (int i = 0; i < count; ++i)
    multipliers[i] = 2 * (mix_bits(seed + uint64_t{10007} * table + kGamma * (i + 2)) % bound) + 1;
  return multipliers;
}

/// A GGUF file has these in place of their seed.
std::optional<std::vector<uint64_t>> listed_multipliers(const Decoder& decoder, int count) {
  const std::string key = "layer_multipliers";
  const std::optional<std::vector<int64_t>> listed = decoder.config.integers(key);
  if (!listed) return std::nullopt;
  const int64_t most = INT64_MAX / decoder.vocabulary;
  const auto fits = [&](int64_t multiplier) { return multiplier > 0 && multiplier <= most; };
  if (std::ssize(*listed) != count || !std::ranges::all_of(*listed, fits)) {
    decoder.config.refuse(ErrorCode::bad_checkpoint, key,
                          fmt::format("it must have {} numbers from 1 to {}", count, most));
  }
  return std::vector<uint64_t>(listed->begin(), listed->end());
}

int32_t read_end_token(const Decoder& decoder) {
  const auto ids = decoder.config.integers("eos_token_id").value_or(std::vector<int64_t>());
  if (ids.empty() || ids[0] < 0 || ids[0] >= decoder.vocabulary) {
    decoder.config.refuse(ErrorCode::bad_checkpoint, "eos_token_id",
                          "the n-grams of ple_layer_ids need an end token in the vocabulary");
  }
  return static_cast<int32_t>(ids[0]);
}

/// transformers saves what it derives from the config, and would believe the saved copy. A GGUF file has
/// that copy among its settings.
void check_saved_hashing(const Decoder& decoder, const std::string& module, const op::NgramEmbed& embed) {
  const auto check = [&](const char* name, const std::vector<int64_t>& derived, const char* key) {
    if (decoder.config.integers(name).value_or(derived) != derived)
      decoder.config.refuse(ErrorCode::unsupported, name, fmt::format("it differs from what {} gives", key));
    if (decoder.binder.stored_integers(module + name, std::ssize(derived)).value_or(derived) == derived)
      return;
    fail(ErrorCode::unsupported, "tensor {}{} differs from what the config's {} gives", module, name, key);
  };
  std::vector<int64_t> sizes;
  std::vector<int64_t> offsets;
  for (const op::NgramEmbed::Head& head : embed.heads) {
    sizes.push_back(head.rows);
    offsets.push_back(head.first_row);
  }
  check("layer_multipliers", {embed.multipliers.begin(), embed.multipliers.end()}, "seed");
  check("ngram_heads_vocab_sizes", sizes, "ngram_vocab_size_base");
  check("ngram_heads_offsets", offsets, "ngram_vocab_size_base");
}

/// The table as it is stored: whole, in transformers' shards, or in mlx-vlm's, whose rows are `even`.
WeightPtr take_ngram_table(Binder& binder, const std::string& module, const Shape& shape,
                           const std::vector<int>& even) {
  if (binder.has(module + ".weight")) return binder.stored_matrix(module + ".weight", shape);
  const bool is_converted = binder.has(module + ".shards.0.weight");
  const std::string start = module + (is_converted ? ".shards." : ".shard_");
  std::vector<WeightPtr> shards;
  for (int64_t left = shape[0]; left > 0; left -= shards.back()->rows()) {
    const int64_t rows = std::min<int64_t>(even[is_converted ? shards.size() : 0], left);
    shards.push_back(
        binder.stored_matrix(fmt::format("{}{}.weight", start, shards.size()), {rows, shape[1]}));
  }
  return stack_rows(start + "*.weight", std::move(shards));
}

/// It stays in its format: only the rows that are looked up are ever read.
WeightPtr bind_ngram_table(const Decoder& decoder, const std::string& module, int rows, int width) {
  const int parts = std::min(decoder.size("split_ngram_parts", kMaxShards, 512), rows);
  std::vector<int> even(parts, rows / parts);
  std::fill_n(even.begin(), rows % parts, rows / parts + 1);
  WeightPtr table = take_ngram_table(decoder.binder, module, {rows, width}, even);
  for (int part = 0, first = 0; part < parts; first += even[part++]) {
    decoder.binder.adopt_vector(fmt::format("{}.shards.{}.weight", module, part), {even[part], width},
                                select_rows(table, rows, first, even[part]));
  }
  return table;
}

/// Each head of each table has the next prime for its number of rows. `prime` is the last one taken.
op::NgramEmbed bind_ngram_embed(const Decoder& decoder, const std::string& module, int width, int table,
                                int64_t& prime) {
  const int tokens = decoder.config.integer("ngram_size", 2, kMaxNgramTokens).value_or(3);
  const int heads_per_ngram = decoder.size("heads_per_ngram", kMaxHeads, 8);
  const int heads = (tokens - 1) * heads_per_ngram;
  if (width % heads != 0) {
    decoder.config.refuse(ErrorCode::bad_checkpoint, "ple_embed_dim",
                          fmt::format("the {} heads of the n-grams must divide {}", heads, width));
  }
  const int64_t multiple = decoder.size("make_ngram_vocab_size_divisible_by", kMaxWidth, 128);
  op::NgramEmbed embed{
      .multipliers = listed_multipliers(decoder, tokens).value_or(draw_multipliers(decoder, tokens, table)),
      .end_token = read_end_token(decoder)};
  int64_t rows = 0;
  for (int head = 0; head < heads; ++head) {
    prime = prime_after(prime);
    if (round_up(rows + prime, multiple) > INT_MAX) {
      decoder.config.refuse(ErrorCode::unsupported, "ngram_vocab_size_base",
                            fmt::format("a table of {} heads may have {} rows in all", heads, INT_MAX));
    }
    embed.heads.push_back({2 + head / heads_per_ngram, static_cast<int>(rows), static_cast<int>(prime)});
    rows += prime;
  }
  check_saved_hashing(decoder, module, embed);
  embed.table = bind_ngram_table(decoder, module + "ngram_embedding",
                                 static_cast<int>(round_up(rows, multiple)), width / heads);
  return embed;
}

}  // namespace

void add_ngram_inputs(const Decoder& decoder, ModelSpec& spec) {
  const JsonField& config = decoder.config;
  config.refuse_null({"ngram_size", "ple_conv_kernel_size"});
  const std::vector<int64_t> listed = config.integers("ple_layer_ids").value_or(std::vector<int64_t>());
  const int all = spec.streams * decoder.hidden;
  const int width = config.integer("ple_embed_dim", 1, kMaxWidth).value_or(decoder.hidden);
  const int taps = config.integer("ple_conv_kernel_size", 2, kMaxTaps).value_or(4);
  int64_t prime = decoder.size("ngram_vocab_size_base", INT_MAX, 20'000'000) - 1;
  int table = 0;
  for (const int64_t number : std::set(listed.begin(), listed.end())) {
    if (number < 1 || number > decoder.layers ||
        !std::holds_alternative<DeltaMixer>(spec.layers[number - 1].mixer)) {
      config.refuse(ErrorCode::bad_checkpoint, "ple_layer_ids",
                    fmt::format("layer {}, counted from 1, is no linear_attention layer", number));
    }
    const std::string module = layer_prefix(static_cast<int>(number) - 1) + "ple.";
    op::NgramEmbed rows = bind_ngram_embed(decoder, module + "ple_embedding.", width, table++, prime);
    const auto dilation = static_cast<int>(rows.multipliers.size());
    spec.layers[number - 1].ngrams = NgramInput{
        .rows = std::move(rows),
        .keys = decoder.binder.projection(module + "key_proj", {all, width}),
        .value = decoder.binder.projection(module + "value_proj", {decoder.hidden, width}),
        .key_norm = decoder.norm(module + "norm_key", all),
        .query_norm = decoder.norm(module + "norm_query", all),
        .convolution_norm = decoder.norm(module + "norm_conv", all),
        .convolution = bind_causal_convolution(decoder.binder, module + "conv1d", all, taps, /*bias=*/false),
        .dilation = dilation};
  }
}

}  // namespace ingot
