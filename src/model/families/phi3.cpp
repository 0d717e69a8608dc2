// Llama's layers, with the projections that share an input stored as one matrix.
#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {
namespace {

/// The matrix `module`, cut into parts with so many outputs each.
std::vector<Projection> bind_fused(const Decoder& decoder, const Site& site, const char* module,
                                   std::initializer_list<int> widths) {
  int outputs = 0;
  for (const int width : widths) outputs += width;
  const Projection whole = decoder.binder.projection(site.prefix + module, {outputs, decoder.hidden},
                                                     {.input_gain = site.norm.weight});
  std::vector<Projection> parts;
  int first = 0;
  for (const int width : widths) {
    parts.push_back(select_outputs(whole, outputs, first, width));
    first += width;
  }
  return parts;
}

}  // namespace

ModelSpec phi3(const JsonField& config, Binder& binder) {
  const Decoder decoder(config,
                        {.default_max_positions = 4096,
                         .default_epsilon = 1e-5,
                         .rope = RopeTraits{.default_fraction = 1, .is_long_rope = true}},
                        binder);
  if (config.enabled("layer_types"))
    config.refuse(ErrorCode::unsupported, "layer_types", "this family's layers are all alike");
  AttentionOptions options = decoder.heads();
  const RopeSettings rope = read_rope(config, options.head_size, decoder.max_positions, decoder.traits.rope);
  options.rope = rope.rope;
  // Models with LongRoPE give a window that no sequence reaches.
  if (const int window = read_window(config, 0); window < rope.context_tokens) options.window = window;
  const int queries = options.heads * options.head_size;
  const int keys = options.kv_heads * options.head_size;
  const int inner = decoder.size("intermediate_size");

  const auto attention = [&](const Site& site) {
    return SoftmaxAttention{
        .inputs = bind_fused(decoder, site, "self_attn.qkv_proj", {queries, keys, keys}),
        .output = binder.projection(site.prefix + "self_attn.o_proj", {decoder.hidden, queries},
                                    {.role = Role::mixer_output}),
        .options = options};
  };
  const auto mlp = [&](const Site& site) {
    const std::vector<Projection> both = bind_fused(decoder, site, "mlp.gate_up_proj", {inner, inner});
    return GatedMlp{both[0], both[1],
                    binder.projection(site.prefix + "mlp.down_proj", {decoder.hidden, inner})};
  };
  return decoder.assemble(attention, mlp);
}

}  // namespace ingot
