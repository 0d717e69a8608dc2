// A tensor whose size does not suit a step here is left as it is. The binder then refuses its shape.
#include "checkpoint/gguf/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/views.hpp"

namespace ingot::gguf {
namespace {

int size_in(const JsonField& config, const char* key) {
  return config[key].integer(1, 1 << 20);
}

/// Ollama keeps towers in the model's own file, and the layers that predict further tokens follow the last.
bool is_of_decoder(const std::string& name, int layers, int further_layers) {
  for (const char* part : {"v.", "a.", "mm.", "mtp.", "rope_freqs.", "rope_factors_"}) {
    if (name.starts_with(part)) return false;
  }
  constexpr std::string_view kBlock = "blk.";
  int layer = 0;
  if (name.starts_with(kBlock))
    std::from_chars(name.data() + kBlock.size(), name.data() + name.size(), layer);
  return layer < layers || layer - layers >= further_layers;
}

WeightPtr columns_as_floats(const WeightPtr& weight, int first, int count, FloatType type) {
  return remade_rows(weight, weight->rows(), count, type,
                     [=](const float* in, float* out) { std::copy_n(in + first, count, out); });
}

/// The converter adds 1 to the weights of these.
bool is_zero_centred(const std::string& name, const std::string& family) {
  if (family.starts_with("gemma3")) return name.ends_with("norm.weight");
  return family == "qwen4_exp" && name.find("norm") != std::string::npos &&
         !name.ends_with("ssm_norm.weight");
}

Entry entry_of(const std::string& name, const Tensor& tensor, const JsonField& config) {
  Entry entry{tensor.shape, weight_of(name, tensor)};
  if (is_zero_centred(name, config["model_type"].string())) restore_zero_centred(entry);
  return entry;
}

/// The tensors of one layer.
class Block {
 public:
  Block(Entries& entries, int layer) : entries_(entries), prefix_(fmt::format("blk.{}.", layer)) {}

  /// Null unless it is there, with so many rows.
  Entry* find(const std::string& name, int64_t rows) const {
    const auto entry = entries_.find(prefix_ + name);
    return entry != entries_.end() && entry->second.weight->rows() == rows ? &entry->second : nullptr;
  }

  /// Each of the `matrices` of `whole` is `first_rows` of one tensor above `second_rows` of another.
  void split(const std::string& whole, int matrices, const std::string& first, int64_t first_rows,
             const std::string& second, int64_t second_rows) const {
    const int64_t period = first_rows + second_rows;
    const Entry* merged = find(whole, matrices * period);
    if (merged == nullptr) return;
    const auto part = [&](int64_t start, int64_t rows) {
      Shape shape = merged->shape;
      shape[std::max<size_t>(shape.size(), 2) - 2] = rows;
      return Entry{shape, select_rows(merged->weight, static_cast<int>(period), static_cast<int>(start),
                                      static_cast<int>(rows))};
    };
    entries_[prefix_ + first] = part(0, first_rows);
    entries_[prefix_ + second] = part(first_rows, second_rows);
    entries_.erase(prefix_ + whole);
  }

  /// The reverse, for one matrix. Parts of two formats become floats.
  void join(const std::string& whole, const std::string& first, int64_t first_rows, const std::string& second,
            int64_t second_rows) const {
    const Entry* top = find(first, first_rows);
    const Entry* bottom = find(second, second_rows);
    if (top == nullptr || bottom == nullptr || top->weight->columns() != bottom->weight->columns()) return;
    std::vector parts{top->weight, bottom->weight};
    if (parts[0]->format() != parts[1]->format()) {
      for (WeightPtr& part : parts) part = columns_as_floats(part, 0, part->columns(), FloatType::f32);
    }
    entries_[prefix_ + whole] = {{first_rows + second_rows, parts[0]->columns()},
                                 stack_rows(parts[0]->name(), parts)};
    entries_.erase(prefix_ + first);
    entries_.erase(prefix_ + second);
  }

  /// `whole` is two square matrices side by side.
  void split_columns(const std::string& whole, int size, const std::string& left,
                     const std::string& right) const {
    const Entry* merged = find(whole, size);
    if (merged == nullptr || merged->weight->columns() != 2 * size) return;
    const WeightFormat& format = merged->weight->format();
    const FloatType type = format.quantized() ? FloatType::bf16 : format.type;
    entries_[prefix_ + left] = {{size, size}, columns_as_floats(merged->weight, 0, size, type)};
    entries_[prefix_ + right] = {{size, size}, columns_as_floats(merged->weight, size, size, type)};
    entries_.erase(prefix_ + whole);
  }

  /// For a file converted with `--fuse-qkv`. The output's width tells that of the queries.
  void split_attention(const std::string& suffix, bool gates_queries) const {
    const auto output = entries_.find(prefix_ + "attn_output.weight");
    const auto fused = entries_.find(prefix_ + "attn_qkv" + suffix);
    if (output == entries_.end() || fused == entries_.end()) return;
    const int64_t queries = int64_t{output->second.weight->columns()} * (gates_queries ? 2 : 1);
    const int64_t keys = (fused->second.weight->rows() - queries) / 2;
    if (keys <= 0) return;
    split("attn_qkv" + suffix, 1, "attn_q" + suffix, queries, "attn_kv" + suffix, 2 * keys);
    split("attn_kv" + suffix, 1, "attn_k" + suffix, keys, "attn_v" + suffix, keys);
  }

 private:
  Entries& entries_;
  std::string prefix_;
};

/// The converter interleaves the two halves of each query and key head, as llama.cpp rotates neighbours.
void restore_halves(const Block& block, const JsonField& config) {
  const int size = size_in(config, "head_dim");
  if (size % 2 != 0) return;
  const std::vector<int> order = turned_grid(size / 2, 2);
  for (const auto& [module, key] :
       {std::pair("attn_q", "num_attention_heads"), {"attn_k", "num_key_value_heads"}}) {
    for (const char* suffix : {".weight", ".bias"}) {
      if (Entry* entry = block.find(std::string(module) + suffix, int64_t{size_in(config, key)} * size))
        entry->weight = reorder_rows(entry->weight, 0, 1, order);
    }
  }
}

struct DeltaSizes {
  explicit DeltaSizes(const JsonField& config)
      : hidden(size_in(config, "hidden_size")),
        key_heads(size_in(config, "linear_num_key_heads")),
        heads(size_in(config, "linear_num_value_heads")),
        size(size_in(config, "linear_value_head_dim")),
        keys(int64_t{2} * key_heads * size_in(config, "linear_key_head_dim")),
        values(int64_t{heads} * size) {}

  int hidden;
  int key_heads;
  int heads;  // of values
  int size;
  int64_t keys;  // the channels of queries and keys
  int64_t values;
};

/// The converter lists the first value head of every key head, then the second, and so on.
void restore_value_heads(const Block& block, const DeltaSizes& delta) {
  if (delta.heads % delta.key_heads != 0 || delta.heads == delta.key_heads) return;
  const std::vector<int> order = turned_grid(delta.heads / delta.key_heads, delta.key_heads);
  const auto restore = [&](const char* name, int64_t first, int size) {
    if (Entry* entry = block.find(name, first + int64_t{delta.heads} * size))
      entry->weight = reorder_rows(entry->weight, static_cast<int>(first), size, order);
  };
  restore("attn_qkv.weight", delta.keys, delta.size);
  restore("ssm_conv1d.weight", delta.keys, delta.size);
  restore("attn_gate.weight", 0, delta.size);
  for (const char* name : {"ssm_beta.weight", "ssm_alpha.weight", "ssm_a", "ssm_dt.bias"})
    restore(name, 0, 1);
  Entry* output = block.find("ssm_out.weight", delta.hidden);
  if (output != nullptr && output->weight->columns() == delta.values)
    output->weight = reorder_columns(output->weight, order);
}

/// The converter stores minus their exponentials.
void restore_decay_logs(const Block& block, int heads) {
  if (Entry* decays = block.find("ssm_a", heads); decays != nullptr && decays->weight->columns() == 1) {
    const WeightPtr stored = decays->weight;
    decays->weight = computed(stored->name(), stored->rows(), 1, FloatType::f32, [stored] {
      std::vector<float> values = read_floats(*stored);
      for (float& value : values) value = std::log(-value);
      return values;
    });
  }
}

void restore_delta(const Block& block, const JsonField& config) {
  const DeltaSizes delta(config);
  block.split("attn_qkv_gate.weight", 1, "attn_qkv.weight", delta.keys + delta.values, "attn_gate.weight",
              delta.values);
  block.split("ssm_beta_alpha.weight", 1, "ssm_beta.weight", delta.heads, "ssm_alpha.weight", delta.heads);
  if (config["model_type"].string() != "qwen3_next") restore_value_heads(block, delta);
  // This shape tells Qwen3.5's family that the norms have their 1 added, as they do here.
  if (Entry* convolution = block.find("ssm_conv1d.weight", delta.keys + delta.values))
    convolution->shape.push_back(1);
  restore_decay_logs(block, delta.heads);
}

/// Attention has no RoPE here, so the order of a head's channels is of no account.
void restore_mamba(const Block& block, const JsonField& config) {
  const int heads = size_in(config, "mamba_num_heads");
  restore_decay_logs(block, heads);
  if (Entry* norm = block.find("ssm_norm.weight", size_in(config, "n_groups")))
    norm->shape = {count_values(norm->shape)};
}

void restore_qwen4(const Block& block, const JsonField& config) {
  for (const std::string part : {"hc_attn_", "hc_ffn_"}) {
    block.split(part + "down_inject.weight", 1, part + "down.weight", size_in(config, "hc_lowrank"),
                part + "inject.weight", size_in(config, "hc_count"));
  }
  const int64_t size = size_in(config, "indexer_head_dim");
  block.join("indexer.qk_proj.weight", "indexer.q_proj.weight", size_in(config, "indexer_n_heads") * size,
             "indexer.k_proj.weight", size);
  block.split_columns("nextn.eh_proj.weight", size_in(config, "hidden_size"), "nextn.e_proj.weight",
                      "nextn.h_proj.weight");
}

/// The table of n-grams goes to its layer, without the rows that pad it.
void restore_ngram_table(Entries& entries, const JsonField& config) {
  auto node = entries.extract("per_layer_token_embd.weight");
  if (!node) return;
  int64_t rows = 0;
  for (const JsonField& size : config["ngram_heads_vocab_sizes"].items()) rows += size.integer(1, INT32_MAX);
  Entry& table = node.mapped();
  if (rows < table.weight->rows()) {
    table = {{rows, table.weight->columns()},
             select_rows(table.weight, table.weight->rows(), 0, static_cast<int>(rows))};
  }
  entries[fmt::format("blk.{}.{}", config["ple_layer_ids"].integers()[0] - 1, node.key())] = table;
}

void restore_block(const Block& block, const JsonField& config) {
  const std::string family = config["model_type"].string();
  if (family == "nemotron_h") return restore_mamba(block, config);
  if (family == "phi3") return;  // It binds its fused matrices as they are.
  for (const char* suffix : {".weight", ".bias"})
    block.split_attention(suffix, config.contains("linear_num_key_heads"));
  if (family == "llama" || family == "idefics3" || family == "ministral3" || family == "mistral3")
    restore_halves(block, config);
  if (config.contains("linear_num_key_heads")) restore_delta(block, config);
  if (family == "qwen4_exp") restore_qwen4(block, config);
  if (config.contains("moe_intermediate_size")) {
    const int width = size_in(config, "moe_intermediate_size");
    block.split("ffn_gate_up_exps.weight", size_in(config, "num_experts"), "ffn_gate_exps.weight", width,
                "ffn_up_exps.weight", width);
  }
}

/// The block after the decoder's last, as "mtp.blk.0.". The model does without one that cannot be read.
Entries draft_entries(const Tensors& tensors, const JsonField& config) try {
  const int layer = size_in(config, "num_hidden_layers");
  const std::string prefix = fmt::format("blk.{}.", layer);
  Entries stored;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) stored[name] = entry_of(name, tensor, config);
  }
  restore_block(Block(stored, layer), config);
  Entries renamed;
  for (const auto& [name, entry] : stored) renamed["mtp.blk.0." + name.substr(prefix.size())] = entry;
  return renamed;
} catch (const Error&) {
  return {};
}

}  // namespace

std::vector<int> turned_grid(int height, int width) {
  std::vector<int> order;
  for (int column = 0; column < width; ++column) {
    for (int row = 0; row < height; ++row) order.push_back(row * width + column);
  }
  return order;
}

void restore_zero_centred(Entry& norm) {
  norm.weight = adjusted(norm.weight, 1, -1);
}

Entries restore_layout(const Tensors& tensors, const JsonField& config) {
  const int layers = size_in(config, "num_hidden_layers");
  const int further_layers = config["mtp_num_hidden_layers"].integer(0, INT32_MAX);
  Entries entries;
  for (const auto& [name, tensor] : tensors) {
    if (is_of_decoder(name, layers, further_layers)) entries[name] = entry_of(name, tensor, config);
  }
  if (config.contains("ple_layer_ids")) restore_ngram_table(entries, config);
  for (int layer = 0; layer < layers; ++layer) restore_block(Block(entries, layer), config);
  if (further_layers > 0) entries.merge(draft_entries(tensors, config));
  return entries;
}

}  // namespace ingot::gguf
