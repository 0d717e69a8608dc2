#include "device/cuda/experts_lowering.hpp"

#include "base/fail.hpp"
#include "checkpoint/views.hpp"
#include "device/cuda/matmul_lowering.hpp"
#include "device/cuda/row_lowering.hpp"

namespace ingot::cuda {
namespace {

/// It goes before the matmuls that it does not wait for, so that the experts can run beside the last of
/// them.
void add_router(GraphWalk& g, const Matmul& router) {
  add_matmul(g, router);
  const auto is_apart = [&](const Step& step) {
    const auto* earlier = std::get_if<Matmul>(&step);
    return earlier != nullptr && (earlier->gated || earlier->in_place()) && !earlier->writes(router.input);
  };
  std::rotate(g.steps.rbegin(), g.steps.rbegin() + 1,
              std::find_if_not(g.steps.rbegin() + 1, g.steps.rend(), is_apart));
}

/// Returns its rows, which are not weighted yet.
const Bf16* lower_shared(GraphWalk& g, const op::Experts::Shared& shared, const Node& node) {
  const int stride = g.values.stride(node.output);
  Matmul inner = begin_gated(g, shared.inner, node.inputs[0]);
  inner.output.bf16 = g.values.take<Bf16>(node.output, padded(shared.inner.up.weight->rows()));
  const Matmul down{.matrix = g.constants.matrix({{shared.down, {}}}, stride),
                    .input = inner.output.bf16,
                    .output = RowOutput{.bias = g.constants.bias({{shared.down, {}}}, stride),
                                        .bf16 = g.values.take<Bf16>(node.output, stride)}};
  add_matmul(g, inner);
  add_matmul(g, down);
  return down.output.bf16;
}

/// Whether the shared expert can lie among the others, as one that every row chooses.
bool shared_is_alike(const op::Experts& op) {
  const auto alike = [&](const Projection& own, const Projection& all) {
    if (!own.weight || !all.weight) return own.weight == all.weight;
    return own.weight->format() == all.weight->format() &&
           own.weight->rows() * op.count() == all.weight->rows();
  };
  return op.shared && !op.on_cpu && op.router.chosen < kMostChosen &&
         op.shared->inner.activation == op.activation && alike(op.shared->inner.gate, op.gate) &&
         alike(op.shared->inner.up, op.up) && alike(op.shared->down, op.down);
}

/// Returns its number. Its fetch goes right after the experts that were last in the same memory.
int add_cpu_layer(GraphWalk& g, const Experts& experts, const std::vector<PlacedProjection>& gate_up,
                  const PlacedProjection& down) {
  // With so many rows for each expert, 16 Xeon cores take about as long as PCIe 5.
  constexpr int kFetchRowsPerExpert = 16;
  CpuLayer& layer = g.program.cpu_layers.emplace_back(
      CpuLayer{.experts = experts.routing.experts, .matrices = std::array{experts.gate_up, experts.down}});
  // The two round differently, so a row's bits would depend on the size of its step.
  if (!g.program.deterministic)
    layer.fetch_rows = ceil_div(kFetchRowsPerExpert * layer.experts, experts.routing.chosen);
  for (const PlacedProjection& part : gate_up) layer.placements.push_back(part.second);
  layer.placements.push_back(down.second);

  const int index = static_cast<int>(g.program.cpu_layers.size()) - 1;
  const auto uses_cpu_layer = [](const Step& step) {
    const auto* routed = std::get_if<ExpertsStep>(&step);
    return routed != nullptr && routed->cpu_layer != kOnGpu;
  };
  g.steps.emplace(std::find_if(g.steps.rbegin(), g.steps.rend(), uses_cpu_layer).base(), FetchStep{index});
  return index;
}

}  // namespace

void lower_op(GraphWalk& g, const op::Experts& op, const Node& node) {
  const int count = op.count();
  if (count > kMostExperts || op.router.chosen > kMostChosen) {
    fail(ErrorCode::unsupported, "CUDA chooses at most {} of {} experts, not {} of {}", kMostChosen,
         kMostExperts, op.router.chosen, count);
  }
  const bool shares = shared_is_alike(op);
  const int slots = count + (shares ? 1 : 0);
  const int chosen = op.router.chosen + (shares ? 1 : 0);
  const Value owner = node.output;
  // The shared expert's logit is one more row of the router.
  std::vector<PlacedProjection> logits{{op.router.logits, {}}};
  if (op.shared && op.shared->logit.weight) logits.push_back({op.shared->logit, {count}});
  const int logit_stride = padded(count + (op.shared ? 1 : 0));
  Matmul router = begin_matmul(g, node.inputs[1], logits, logit_stride);
  if (op.shared && !op.shared->logit.weight) {
    // A row of zeros, with a bias whose sigmoid is 1.
    logits.push_back({Projection{nullptr, constant("shared expert", 1, 1, 64)}, RowPlacement{count}});
    router.output.bias = g.constants.bias(logits, logit_stride);
  }
  router.output.f32 = g.values.take_early<float>(owner, logit_stride);
  if (router.input_squares != nullptr) router.factors = g.values.take_early<float>(owner, 1);
  add_router(g, router);
  if (op.on_cpu) g.bf16(node.inputs[0]);  // Any conversion must come before the post.
  const auto post_place = std::ssize(g.steps);
  GatedTerm shared;
  if (op.shared && !shares)
    shared = {lower_shared(g, *op.shared, node), router.output.f32 + count, logit_stride};

  const auto matrix = [&](const std::vector<PlacedProjection>& parts, int rows) {
    return op.on_cpu ? unplaced_matrix(parts, rows) : g.constants.matrix(parts, rows);
  };
  const int inner = padded(op.inner_width());
  const int stride = g.values.stride(owner);
  const int inner_rows = op.gate.weight ? 2 * inner : inner;
  std::vector<PlacedProjection> gate_up = place_gated({op.gate, op.up}, 0, op.inner_width(), inner_rows);
  std::vector<PlacedProjection> down{{op.down, {0, false, op.output_width(), stride}}};
  if (shares) {
    std::ranges::copy(place_gated(op.shared->inner, count * inner_rows, INT32_MAX, 0),
                      std::back_inserter(gate_up));
    down.push_back({op.shared->down, {count * stride}});
  }
  Experts experts{.routing = {.logits = router.output.f32,
                              .logit_stride = logit_stride,
                              .experts = slots,
                              .chosen = chosen,
                              .shares = shares,
                              .renormalize = op.router.renormalize,
                              .scales = g.constants.vector(op.router.scales),
                              .tickets = g.values.take_early<int32_t>(owner, chosen),
                              .weights = g.values.take_early<float>(owner, chosen),
                              .order = g.values.take<int32_t>(owner, chosen),
                              .groups = g.values.take<ExpertGroup>(owner, chosen),
                              .counts = g.program.routing_counts,
                              .wgmma = g.program.gpu.wgmma},
                  .gate_up = matrix(gate_up, slots * inner_rows),
                  .down = matrix(down, slots * stride),
                  .gate_up_bias = g.constants.bias(gate_up, slots * inner_rows),
                  .down_bias = g.constants.bias(down, slots * stride),
                  .activation = op.activation,
                  .limit = op.limit,
                  .input = g.bf16(node.inputs[0]),
                  .factors = router.factors,
                  .inner = g.values.take<Bf16>(owner, chosen * inner),
                  .results = g.values.take<Bf16>(owner, std::max(chosen, 2) * stride)};
  if (const auto& rule = op.router.sigmoid)
    experts.routing.sigmoid = {g.constants.vector(rule->bias), rule->groups, rule->open_groups,
                               rule->epsilon};
  int cpu_layer = kOnGpu;
  if (op.on_cpu) {
    const Posting posting{.routing = experts.routing,
                          .input = experts.input,
                          .width = op.up.weight->columns(),
                          .factors = experts.factors,
                          .layer = static_cast<int>(g.program.cpu_layers.size())};
    g.steps.emplace(g.steps.begin() + post_place, PostStep{posting, router.input_squares});
    cpu_layer = add_cpu_layer(g, experts, gate_up, down[0]);
  }
  end_pass(g, {.input = {.bf16 = experts.results}, .stride = stride, .terms = chosen, .gated_term = shared},
           owner, false);
  ExpertsStep step{experts, router.input_squares, std::get<RowStep>(g.steps.back()).pass};
  step.cpu_layer = cpu_layer;
  const auto [first, second] = step.for_few_rows();
  step.experts.gate_up = settled(g, first);
  step.experts.down = settled(g, second);
  step.experts.routing.splits = step.experts.gate_up.fixed_splits > 1 || step.experts.down.fixed_splits > 1;
  const Value last = g.graph.nodes[g.next - 1].output;
  step.squares = step.sum.squares;
  if (step.squares == nullptr && step.sum_is_plain() && step.sum.output.norm.weight != nullptr &&
      step.sum.output.norm.bias == nullptr && g.only_matmuls_read(last))
    step.squares = g.leave_norm(last, step.sum.output.norm);
  g.steps.back() = step;
}

}  // namespace ingot::cuda
