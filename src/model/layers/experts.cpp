#include "model/layers/experts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ingot {
namespace {

constexpr int kMaxExperts = 4096;
constexpr int64_t kMaxStackedRows = 1 << 29;

/// Gate, up and down.
template <class T>
using Parts = std::array<T, 3>;

Shape turned(const Shape& shape) {
  return {shape[0], shape[2], shape[1]};
}

/// A stack of matrices that is stored as [experts, in, out].
WeightPtr take_transposed(Binder& binder, const std::string& name, const Shape& shape) {
  return binder.transposer().transposed(binder.stored_matrix(name, turned(shape)),
                                        static_cast<int>(shape[0]));
}

Parts<Projection> stack_separate(Binder& binder, const std::string& module, const PartNames& names,
                                 const Parts<Shape>& shapes) {
  Parts<Projection> parts;
  for (size_t part = 0; part < parts.size(); ++part) {
    if (names[part] == nullptr) continue;
    const Shape& shape = shapes[part];
    std::vector<WeightPtr> matrices;
    for (int expert = 0; expert < shape[0]; ++expert) {
      const std::string name = fmt::format("{}.{}{}.weight", module, expert, names[part]);
      matrices.push_back(binder.stored_matrix(name, {shape[1], shape[2]}));
    }
    parts[part].weight = stack_rows(fmt::format("{}.*{}.weight", module, names[part]), std::move(matrices));
  }
  return parts;
}

/// Each expert's gate rows, and then its up rows. Qwen3-VL stores both tensors transposed. One of them may be
/// square, but never both.
Parts<Projection> split_fused(Binder& binder, const std::string& module, const Shape& up, const Shape& down) {
  const auto width = static_cast<int>(up[1]);
  const Shape fused{up[0], 2 * up[1], up[2]};
  const bool transposed =
      binder.has(module + ".gate_up_proj", turned(fused)) && binder.has(module + ".down_proj", turned(down));
  const auto take = [&](const char* name, const Shape& shape) {
    return transposed ? take_transposed(binder, module + name, shape)
                      : binder.stored_matrix(module + name, shape);
  };
  const WeightPtr both = take(".gate_up_proj", fused);
  return {Projection{select_rows(both, 2 * width, 0, width)},
          Projection{select_rows(both, 2 * width, width, width)}, Projection{take(".down_proj", down)}};
}

Parts<Projection> split_interleaved(Binder& binder, const std::string& module, const Shape& up,
                                    const Shape& down) {
  const auto bind = [&](const std::string& name, const Shape& shape) -> Projection {
    const WeightPtr bias = binder.stored_vector(name + "_bias", {shape[0], shape[1]});
    if (binder.has(name + "_blocks")) return {binder.stored_matrix(name + "_blocks", shape), bias};
    return {take_transposed(binder, name, shape), bias};
  };
  const Projection both = bind(module + ".gate_up_proj", {up[0], 2 * up[1], up[2]});
  return {select_outputs(both, 2, 0, 1), select_outputs(both, 2, 1, 1), bind(module + ".down_proj", down)};
}

Parts<Projection> read_published(Binder& binder, const ExpertTraits& traits, const std::string& module,
                                 const Parts<Shape>& shapes) {
  if (traits.interleaved) return split_interleaved(binder, module, shapes[1], shapes[2]);
  if (traits.published_parts[0] == nullptr && binder.has(module + ".up_proj")) {
    return {Projection{}, Projection{binder.stored_matrix(module + ".up_proj", shapes[1])},
            Projection{binder.stored_matrix(module + ".down_proj", shapes[2])}};
  }
  if (binder.has(module + ".gate_up_proj") || binder.has(module + ".down_proj")) {
    return split_fused(binder, module, shapes[1], shapes[2]);
  }
  return stack_separate(binder, module, traits.published_parts, shapes);
}

Parts<Projection> bind_parts(Binder& binder, const ExpertTraits& traits, const Site& site,
                             const Parts<Shape>& shapes) {
  const std::string converted = site.prefix + traits.converted;
  const bool is_converted = binder.has(converted + traits.converted_parts[1] + ".weight");
  Parts<Projection> parts;
  if (!is_converted) parts = read_published(binder, traits, site.prefix + traits.published, shapes);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (traits.converted_parts[i] == nullptr) continue;
    const std::string module = converted + traits.converted_parts[i];
    const MatrixOptions options{i < 2 && !traits.channels ? site.norm.weight : nullptr, traits.interleaved,
                                Role::experts};
    if (is_converted) {
      parts[i] = binder.projection(module, shapes[i], options);
      continue;
    }
    parts[i].weight = binder.adopt_matrix(module, shapes[i], parts[i].weight, options);
    if (parts[i].bias) binder.adopt_vector(module + ".bias", {shapes[i][0], shapes[i][1]}, parts[i].bias);
  }
  return parts;
}

}  // namespace

int count_experts(const Decoder& decoder) {
  for (const char* key : {"num_local_experts", "n_routed_experts"}) {
    if (decoder.config.enabled(key)) return decoder.size(key, kMaxExperts);
  }
  return decoder.size("num_experts", kMaxExperts);
}

op::Experts bind_experts(const Decoder& decoder, const ExpertTraits& traits, const Site& site,
                         const RmsNorm& router_norm) {
  const int count = count_experts(decoder);
  const int chosen = decoder.size(traits.chosen_key, count);
  const int width = decoder.size(traits.width_key);
  if (int64_t{count} * std::max(width, traits.channels.value_or(decoder.hidden)) > kMaxStackedRows) {
    decoder.config.refuse(ErrorCode::unsupported, traits.width_key,
                          fmt::format("{} such experts are too large", count));
  }
  const Projection router =
      decoder.binder.projection(site.prefix + traits.router, {count, decoder.hidden},
                                {router_norm.weight, traits.interleaved, traits.router_role});
  const int channels = traits.channels.value_or(decoder.hidden);
  const Shape up{count, width, channels};
  const auto parts = bind_parts(decoder.binder, traits, site, {up, up, Shape{count, channels, width}});
  // A router takes no updates, so an adapter that has one is refused.
  return {.router = Router{.logits = Projection{router.weight, router.bias}, .chosen = chosen},
          .gate = parts[0],
          .up = parts[1],
          .down = parts[2],
          .activation = parts[0].weight ? decoder.traits.activation : Activation::relu};
}

void score_by_sigmoid(const Decoder& decoder, const std::string& bias, Router& router) {
  const JsonField& config = decoder.config;
  const int count = router.logits.weight->rows();
  config.refuse_null({"norm_topk_prob", "routed_scaling_factor"});
  const int groups = config.integer("n_group", 1, kMostExpertGroups).value_or(1);
  if (count % groups != 0 || (groups > 1 && count / groups < 2)) {
    config.refuse(ErrorCode::bad_checkpoint, "n_group",
                  fmt::format("it must divide the {} experts into groups of at least 2", count));
  }
  const int open_groups = config.integer("topk_group", 1, groups).value_or(1);
  if (open_groups * (count / groups) < router.chosen) {
    config.refuse(ErrorCode::bad_checkpoint, "topk_group",
                  fmt::format("so many groups have fewer than the {} experts of a token", router.chosen));
  }
  router.sigmoid =
      SigmoidScores{bias.empty() ? nullptr : decoder.binder.vector(bias, {count}, 0), groups, open_groups};
  router.renormalize = config.flag("norm_topk_prob").value_or(true);
  const auto scale = static_cast<float>(config.number("routed_scaling_factor", 0, 1e6).value_or(1));
  if (scale != 1) router.scales = constant("routed_scaling_factor", 1, count, scale);
}

op::Experts::Shared shared_expert(const GatedMlp& mlp, const Projection& logit) {
  return {op::GatedLinear{mlp.gate, mlp.up, mlp.activation}, mlp.down, logit};
}

BindFeedForward qwen_experts(const Decoder& decoder, bool renormalize, bool has_shared_expert) {
  const int step = decoder.config.integer("decoder_sparse_step", 1, kMaxLayers).value_or(1);
  std::vector<int64_t> dense = decoder.config.integers("mlp_only_layers").value_or(std::vector<int64_t>());
  std::sort(dense.begin(), dense.end());
  const ExpertTraits traits{.router = "mlp.gate",
                            .published = "mlp.experts",
                            .converted = "mlp.switch_mlp",
                            .chosen_key = "num_experts_per_tok",
                            .width_key = "moe_intermediate_size"};
  return [=, &decoder](const Site& site) -> FeedForward {
    if ((site.layer + 1) % step != 0 || std::binary_search(dense.begin(), dense.end(), site.layer)) {
      return decoder.mlp(site);
    }
    op::Experts experts = bind_experts(decoder, traits, site, site.norm);
    experts.router.renormalize = renormalize;
    if (has_shared_expert) {
      const std::string module = site.prefix + "mlp.shared_expert";
      const GatedMlp mlp = decoder.mlp(module, site.norm, decoder.size("shared_expert_intermediate_size"));
      const Projection logit = decoder.binder.projection(
          module + "_gate", {1, decoder.hidden}, {.input_gain = site.norm.weight, .role = Role::router});
      experts.shared = shared_expert(mlp, logit);
    }
    return experts;
  };
}

}  // namespace ingot
