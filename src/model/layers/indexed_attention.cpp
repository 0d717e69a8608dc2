#include "model/layers/indexed_attention.hpp"

#include <fmt/core.h>

namespace ingot {
namespace {

BlockIndex read_index(const Decoder& decoder, const Rope& rope) {
  const JsonField& config = decoder.config;
  const BlockIndex index{.tokens = decoder.size("indexer_compress_ratio", kMaxWidth, 4),
                         .key_size = decoder.size("indexer_head_dim", kMaxHeadSize, 256)};
  if (decoder.size("indexer_kv_heads", kMaxHeads, 1) != 1)
    config.refuse(ErrorCode::unsupported, "indexer_kv_heads", "an indexer has one key head");
  if (kMostBlockTokens % index.tokens != 0 || index.key_size % index.tokens != 0) {
    config.refuse(ErrorCode::unsupported, "indexer_compress_ratio",
                  fmt::format("it must divide {} and indexer_head_dim", kMostBlockTokens));
  }
  if (const auto turned = 2 * std::ssize(rope.frequencies); turned > index.key_size) {
    config.refuse(ErrorCode::bad_checkpoint, "indexer_head_dim",
                  fmt::format("RoPE turns {} channels of each head", turned));
  }
  return index;
}

void add_indexer(const Decoder& decoder, const std::string& module, SoftmaxAttention& attention) {
  const BlockIndex index = attention.options.index = read_index(decoder, attention.options.rope);
  const int heads = decoder.size("indexer_n_heads", kMaxHeads, 4);
  const int budget = decoder.size("indexer_budget", kMaxWidth, 2048);
  if (budget % index.tokens != 0) {
    decoder.config.refuse(ErrorCode::bad_checkpoint, "indexer_budget",
                          "it must be a multiple of indexer_compress_ratio");
  }
  const Shape shape{int64_t{heads + 1} * index.key_size, decoder.hidden};
  const Projection input =
      decoder.binder.projection(module + "index_qk_proj", shape, {.role = Role::float_router});
  const op::ChooseBlocks choose{.heads = heads,
                                .chosen = budget / index.tokens,
                                .query_norm = decoder.norm(module + "q_layernorm", index.key_size),
                                .key_norm = decoder.norm(module + "k_layernorm", index.key_size)};
  attention.indexer = Indexer{input, choose};
}

}  // namespace

BindMixer indexed_attention(const Decoder& decoder) {
  return [&decoder, plain = decoder.attention_layers(std::vector<int>(decoder.layers))](const Site& site) {
    auto attention = std::get<SoftmaxAttention>(plain(site));
    add_indexer(decoder, site.prefix + "self_attn.indexer.", attention);
    return attention;
  };
}

}  // namespace ingot
