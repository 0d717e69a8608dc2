#include "checkpoint/gguf/source.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "base/fail.hpp"
#include "checkpoint/views.hpp"

namespace ingot::gguf {
namespace {

/// A family's name for a module or a tensor, and GGUF's.
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kModelNames = std::to_array<Renaming>({
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"model.embed_tokens_per_layer", "per_layer_token_embd"},
    {"model.per_layer_model_projection", "per_layer_model_proj"},
    {"model.per_layer_projection_norm", "per_layer_proj_norm"},
    {"model.embedding_norm", "token_embd_norm"},
    {"backbone.embeddings", "token_embd"},
    {"backbone.norm_f", "output_norm"},
    {"mtp.fc", "mtp.blk.0.nextn.eh_proj"},
    {"mtp.pre_fc_norm_embedding", "mtp.blk.0.nextn.enorm"},
    {"mtp.pre_fc_norm_hidden", "mtp.blk.0.nextn.hnorm"},
    {"mtp.norm", "mtp.blk.0.nextn.shared_head_norm"},
    // Qwen4.
    {"model.hyper_connection_mixer.hc_norm", "output_hc_norm"},
    {"model.hyper_connection_mixer.input_mix_weight_down", "output_hc_down"},
    {"model.hyper_connection_mixer.input_mix_weight_up", "output_hc_up"},
    {"mtp.fc_embedding", "mtp.blk.0.nextn.e_proj"},
    {"mtp.fc_hidden", "mtp.blk.0.nextn.h_proj"},
    {"mtp.hyper_connection_mixer.hc_norm", "mtp.blk.0.nextn.hc_head_norm"},
    {"mtp.hyper_connection_mixer.input_mix_weight_down", "mtp.blk.0.nextn.hc_head_down"},
    {"mtp.hyper_connection_mixer.input_mix_weight_up", "mtp.blk.0.nextn.hc_head_up"},
    // The merging tower, and then the pooled one.
    {"vision_tower.patch_embed.proj", "vision_tower.v.patch_embd"},
    {"vision_tower.pos_embed", "vision_tower.v.position_embd"},
    {"vision_tower.merger.norm", "vision_tower.v.post_ln"},
    {"vision_tower.merger.linear_fc1", "vision_tower.mm.0"},
    {"vision_tower.merger.linear_fc2", "vision_tower.mm.2"},
    {"vision_tower.patch_embedder.input_proj", "vision_tower.v.patch_embd"},
    {"vision_tower.patch_embedder.position_embedding_table", "vision_tower.v.position_embd.weight"},
    {"vision_tower.std_bias", "vision_tower.v.std_bias"},
    {"vision_tower.std_scale", "vision_tower.v.std_scale"},
    {"embed_vision.embedding_projection", "vision_tower.mm.input_projection"},
    // Gemma 4's unified models.
    {"vision_embedder.patch_ln1", "vision_tower.v.patch_norm.1"},
    {"vision_embedder.patch_dense", "vision_tower.v.patch_embd"},
    {"vision_embedder.patch_ln2", "vision_tower.v.patch_norm.2"},
    {"vision_embedder.pos_embedding", "vision_tower.v.position_embd.weight"},
    {"vision_embedder.pos_norm", "vision_tower.v.patch_norm.3"},
    // SigLIP in Gemma 3, and then in Idefics3.
    {"vision_tower.vision_model.embeddings.patch_embedding", "vision_tower.v.patch_embd"},
    {"vision_tower.vision_model.embeddings.position_embedding", "vision_tower.v.position_embd"},
    {"vision_tower.vision_model.post_layernorm", "vision_tower.v.post_ln"},
    {"multi_modal_projector.mm_soft_emb_norm", "vision_tower.mm.soft_emb_norm"},
    {"multi_modal_projector.mm_input_projection_weight", "vision_tower.mm.input_projection.weight"},
    {"vision_model.embeddings.patch_embedding", "vision_tower.v.patch_embd"},
    {"vision_model.embeddings.position_embedding", "vision_tower.v.position_embd"},
    {"vision_model.post_layernorm", "vision_tower.v.post_ln"},
    {"connector.modality_projection.proj", "vision_tower.mm.model.fc"},
    // Pixtral.
    {"vision_tower.vision_model.patch_conv", "vision_tower.v.patch_conv"},
    {"vision_tower.vision_model.ln_pre", "vision_tower.v.pre_ln"},
    {"multi_modal_projector.norm", "vision_tower.mm.input_norm"},
    {"multi_modal_projector.patch_merger.merging_layer", "vision_tower.mm.patch_merger"},
    {"multi_modal_projector.linear_1", "vision_tower.mm.1"},
    {"multi_modal_projector.linear_2", "vision_tower.mm.2"},
});

/// Of two entries for one name, the first that a file has counts.
constexpr auto kLayerNames = std::to_array<Renaming>({
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "post_attention_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    // Phi-3.
    {"self_attn.qkv_proj", "attn_qkv"},
    {"mlp.gate_up_proj", "ffn_up"},
    // Qwen's experts, and then gpt-oss's.
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.switch_mlp.gate_proj", "ffn_gate_exps"},
    {"mlp.switch_mlp.up_proj", "ffn_up_exps"},
    {"mlp.switch_mlp.down_proj", "ffn_down_exps"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},
    // GLM, with its draft layer.
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    {"eh_proj", "nextn.eh_proj"},
    {"enorm", "nextn.enorm"},
    {"hnorm", "nextn.hnorm"},
    {"shared_head.norm", "nextn.shared_head_norm"},
    // Latent attention.
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_kv_b"},
    {"self_attn.embed_q", "attn_k_b"},
    {"self_attn.unembed_out", "attn_v_b"},
    // LFM2.
    {"operator_norm", "attn_norm"},
    {"ffn_norm", "ffn_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv"},
    {"conv.out_proj", "shortconv.out_proj"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.gate", "ffn_gate_inp"},
    {"feed_forward.expert_bias", "exp_probs_b.bias"},
    {"feed_forward.switch_mlp.gate_proj", "ffn_gate_exps"},
    {"feed_forward.switch_mlp.up_proj", "ffn_up_exps"},
    {"feed_forward.switch_mlp.down_proj", "ffn_down_exps"},
    // Gated delta.
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_qkvz", "ssm_in"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_ba", "ssm_ba"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    // Qwen4.
    {"attn_hyper_connection.hc_norm", "hc_attn_norm"},
    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down"},
    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up"},
    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject"},
    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm"},
    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"},
    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"},
    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"},
    {"self_attn.indexer.index_qk_proj", "indexer.qk_proj"},
    {"self_attn.indexer.q_layernorm", "indexer.q_norm"},
    {"self_attn.indexer.k_layernorm", "indexer.k_norm"},
    {"ple.ple_embedding.ngram_embedding", "per_layer_token_embd"},
    {"ple.key_proj", "ple_key"},
    {"ple.value_proj", "ple_value"},
    {"ple.norm_key", "ple_norm_key"},
    {"ple.norm_query", "ple_norm_query"},
    {"ple.norm_conv", "ple_norm_conv"},
    {"ple.conv1d", "ple_conv1d"},
    // Gemma 4.
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"experts.switch_glu.gate_proj", "ffn_gate_exps"},
    {"experts.switch_glu.up_proj", "ffn_up_exps"},
    {"experts.switch_glu.down_proj", "ffn_down_exps"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
});

constexpr auto kNemotronLayerNames = std::to_array<Renaming>({
    {"norm", "attn_norm"},
    {"mixer.q_proj", "attn_q"},
    {"mixer.k_proj", "attn_k"},
    {"mixer.v_proj", "attn_v"},
    {"mixer.o_proj", "attn_output"},
    {"mixer.in_proj", "ssm_in"},
    {"mixer.conv1d", "ssm_conv1d"},
    {"mixer.A_log", "ssm_a"},
    {"mixer.D", "ssm_d"},
    {"mixer.dt_bias", "ssm_dt.bias"},
    {"mixer.norm", "ssm_norm"},
    {"mixer.out_proj", "ssm_out"},
    {"mixer.up_proj", "ffn_up"},
    {"mixer.down_proj", "ffn_down"},
    {"mixer.gate", "ffn_gate_inp"},
    {"mixer.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mixer.switch_mlp.fc1", "ffn_up_exps"},
    {"mixer.switch_mlp.fc2", "ffn_down_exps"},
    {"mixer.shared_experts.up_proj", "ffn_up_shexp"},
    {"mixer.shared_experts.down_proj", "ffn_down_shexp"},
    {"mixer.fc1_latent_proj", "ffn_latent_down"},
    {"mixer.fc2_latent_proj", "ffn_latent_up"},
});

constexpr auto kMergingLayerNames = std::to_array<Renaming>({
    {"norm1", "ln1"},
    {"attn.qkv", "attn_qkv"},
    {"attn.proj", "attn_out"},
    {"norm2", "ln2"},
    {"mlp.linear_fc1", "ffn_up"},
    {"mlp.linear_fc2", "ffn_down"},
});

constexpr auto kSiglipLayerNames = std::to_array<Renaming>({
    {"layer_norm1", "ln1"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.out_proj", "attn_out"},
    {"layer_norm2", "ln2"},
    {"mlp.fc1", "ffn_up"},
    {"mlp.fc2", "ffn_down"},
});

constexpr auto kPixtralLayerNames = std::to_array<Renaming>({
    {"attention_norm", "ln1"},
    {"attention.q_proj", "attn_q"},
    {"attention.k_proj", "attn_k"},
    {"attention.v_proj", "attn_v"},
    {"attention.o_proj", "attn_out"},
    {"ffn_norm", "ln2"},
    {"feed_forward.gate_proj", "ffn_gate"},
    {"feed_forward.up_proj", "ffn_up"},
    {"feed_forward.down_proj", "ffn_down"},
});

constexpr auto kMergerNames =
    std::to_array<Renaming>({{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}});

/// A clipped projection has its ranges beside a module named "linear", which GGUF does without.
constexpr auto kPooledLayerNames = std::to_array<Renaming>({
    {"input_layernorm", "ln1"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_out"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"pre_feedforward_layernorm", "ln2"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"post_feedforward_layernorm", "ffn_post_norm"},
});

/// Modules that a number follows.
struct Series {
  Renaming start;
  std::span<const Renaming> names;
};

constexpr std::array kSeries = {
    Series{{"model.layers.", "blk."}, kLayerNames},
    Series{{"backbone.layers.", "blk."}, kNemotronLayerNames},
    Series{{"mtp.layers.", "mtp.blk."}, kLayerNames},
    Series{{"vision_tower.blocks.", "vision_tower.v.blk."}, kMergingLayerNames},
    Series{{"vision_tower.deepstack_merger_list.", "vision_tower.v.deepstack."}, kMergerNames},
    Series{{"vision_tower.encoder.layers.", "vision_tower.v.blk."}, kPooledLayerNames},
    Series{{"vision_tower.vision_model.encoder.layers.", "vision_tower.v.blk."}, kSiglipLayerNames},
    Series{{"vision_tower.vision_model.transformer.layers.", "vision_tower.v.blk."}, kPixtralLayerNames},
    Series{{"vision_model.encoder.layers.", "vision_tower.v.blk."}, kSiglipLayerNames},
};

/// GGUF drops axes of one place where it likes.
Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// The same floats in rows of another length.
WeightPtr in_rows_of(const WeightPtr& weight, int64_t columns) {
  if (weight->columns() == columns) return weight;
  const auto rows = static_cast<int>(int64_t{weight->rows()} * weight->columns() / columns);
  const FloatType type = weight->format().quantized() ? FloatType::f32 : weight->format().type;
  return computed(weight->name(), rows, static_cast<int>(columns), type,
                  [weight] { return read_floats(*weight); });
}

class Source final : public WeightSource {
 public:
  Source(std::string origin, Entries entries, const Tensors& tensors)
      : origin_(std::move(origin)), entries_(std::move(entries)) {
    for (const auto& [name, entry] : entries_) unused_.insert(name);
    for (const auto& [name, tensor] : tensors) {
      if (!float_type_of(tensor)) stored_types_[name] = tensor.dtype;
      is_remote_ |= tensor.file->is_remote();
    }
  }

  bool has(const std::string& name, const Shape& shape) const override {
    const auto entry = entries_.find(stored_name(name));
    return entry != entries_.end() && (shape.empty() || entry->second.shape == shape);
  }

  WeightPtr matrix(const std::string& name, const Shape& shape, float /*spread*/) override {
    return in_rows_of(take(name, shape), shape.back());
  }

  WeightPtr vector(const std::string& name, const Shape& shape, float typical) override {
    WeightPtr values = in_rows_of(take(name, shape), count_values(shape));
    // Each that a family reads would cost a request, and none changes a size.
    if (is_remote_) return constant(name, 1, values->columns(), typical, values->format().type);
    return values;
  }

  bool has_own_values(const std::string& module, const std::string& /*original*/) override {
    return has(module + ".weight", {});
  }

  void ignore(const std::string& prefix) override {
    std::erase_if(unused_, [&](const std::string& name) { return name.starts_with(prefix); });
  }

  std::vector<std::string> unused() const override { return {unused_.begin(), unused_.end()}; }
  Tensors not_handed_out() const override { return {}; }
  std::map<std::string, std::string> stored_types() const override { return stored_types_; }

 private:
  /// Empty if GGUF has no such name.
  std::string stored_name(std::string name) const {
    std::string prefix;
    std::span<const Renaming> names = kModelNames;
    for (const auto& [start, own_names] : kSeries) {
      if (!name.starts_with(start.first)) continue;
      const size_t end = name.find('.', start.first.size()) + 1;
      prefix = std::string(start.second) + name.substr(start.first.size(), end - start.first.size());
      name.erase(0, end);
      names = own_names;
    }
    const std::string ending = name.substr(std::min(name.rfind('.'), name.size()));
    std::string module = module_of(name);
    if (module.ends_with(".linear")) module = module_of(module);
    std::string stored;
    for (const auto& [ours, theirs] : names) {
      if ((ours == name || ours == module) && !entries_.contains(stored))
        stored = fmt::format("{}{}{}", prefix, theirs, ours == name ? "" : ending);
    }
    return stored;
  }

  WeightPtr take(const std::string& name, const Shape& shape) {
    const std::string stored = stored_name(name);
    const auto entry = entries_.find(stored);
    if (stored.empty() || entry == entries_.end())
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} is missing", origin_, stored.empty() ? name : stored);
    if (squeezed(entry->second.shape) != squeezed(shape)) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} has shape {}, but the metadata implies {}", origin_,
           stored, describe(entry->second.shape), describe(shape));
    }
    unused_.erase(stored);
    return entry->second.weight;
  }

  std::string origin_;
  Entries entries_;
  std::set<std::string> unused_;
  std::map<std::string, std::string> stored_types_;
  bool is_remote_ = false;
};

}  // namespace

std::unique_ptr<WeightSource> make_source(std::string origin, Entries entries, const Tensors& tensors) {
  return std::make_unique<Source>(std::move(origin), std::move(entries), tensors);
}

}  // namespace ingot::gguf
