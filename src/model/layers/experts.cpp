#include "model/layers/experts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ingot {
namespace {

constexpr int kMaxExperts = 4096;
constexpr int64_t kMaxStackedRows = 1 << 29;
constexpr std::array kPartNames = {".gate_proj", ".up_proj", ".down_proj"};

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

Parts<Projection> stack_separate(Binder& binder, const std::string& module, const Parts<Shape>& shapes) {
  Parts<Projection> parts;
  for (size_t part = 0; part < parts.size(); ++part) {
    const Shape& shape = shapes[part];
    std::vector<WeightPtr> matrices;
    for (int expert = 0; expert < shape[0]; ++expert) {
      const std::string name = fmt::format("{}.{}{}.weight", module, expert, kPartNames[part]);
      matrices.push_back(binder.stored_matrix(name, {shape[1], shape[2]}));
    }
    parts[part].weight =
        stack_rows(fmt::format("{}.*{}.weight", module, kPartNames[part]), std::move(matrices));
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
  if (binder.has(module + ".gate_up_proj") || binder.has(module + ".down_proj")) {
    return split_fused(binder, module, shapes[1], shapes[2]);
  }
  return stack_separate(binder, module, shapes);
}

Parts<Projection> bind_parts(Binder& binder, const ExpertTraits& traits, const Site& site,
                             const Parts<Shape>& shapes) {
  const std::string converted = site.prefix + traits.converted;
  const bool is_converted = binder.has(converted + ".gate_proj.weight");
  Parts<Projection> parts;
  if (!is_converted) parts = read_published(binder, traits, site.prefix + traits.published, shapes);
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::string module = converted + kPartNames[i];
    const MatrixOptions options{i < 2 ? site.norm.weight : nullptr, traits.interleaved, Role::experts};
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
  return decoder.size(decoder.config.enabled("num_local_experts") ? "num_local_experts" : "num_experts",
                      kMaxExperts);
}

op::Experts bind_experts(const Decoder& decoder, const ExpertTraits& traits, const Site& site,
                         const RmsNorm& router_norm) {
  const int count = count_experts(decoder);
  const int chosen = decoder.size(traits.chosen_key, count);
  const int width = decoder.size(traits.width_key);
  if (int64_t{count} * std::max(width, decoder.hidden) > kMaxStackedRows) {
    decoder.config.refuse(ErrorCode::unsupported, traits.width_key,
                          fmt::format("{} such experts are too large", count));
  }
  const Projection router = decoder.binder.projection(site.prefix + traits.router, {count, decoder.hidden},
                                                      {router_norm.weight, traits.interleaved, Role::router});
  const Shape up{count, width, decoder.hidden};
  const auto parts = bind_parts(decoder.binder, traits, site, {up, up, Shape{count, decoder.hidden, width}});
  return {.router = Router{.logits = router, .chosen = chosen},
          .gate = parts[0],
          .up = parts[1],
          .down = parts[2],
          .activation = decoder.traits.activation};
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
      experts.shared =
          op::Experts::Shared{op::GatedLinear{mlp.gate, mlp.up, mlp.activation}, mlp.down, logit};
    }
    return experts;
  };
}

}  // namespace ingot
