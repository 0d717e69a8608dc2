#include "plan/plan.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/fail.hpp"
#include "plan/device.hpp"

namespace ingot {

Features::Features(std::vector<float> values) : size_(values.size()) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  values_ = {owner, owner->data()};
}

std::vector<float> Features::to_host() const {
  std::vector<float> values(size_);
  copy_(data(), size_, values.data());
  return values;
}

Features Executable::encode(const Picture& /*picture*/, int /*stage*/) {
  fail(ErrorCode::unsupported, "this device reads no images");
}

void Executable::save(const CacheCell& /*cell*/, std::span<std::byte> /*bytes*/) {
  fail(ErrorCode::unsupported, "this device cannot save its caches");
}

void Executable::restore(const CacheCell& /*cell*/, std::span<const std::byte> /*bytes*/) {
  fail(ErrorCode::unsupported, "this device cannot restore its caches");
}

float QueryGrowth::at(int time) const {
  const int periods = time / period;
  return 1 + gain * std::log1p(static_cast<float>(periods));
}

std::vector<const Graph*> Plan::graphs() const {
  std::vector<const Graph*> all{&decoder, &head};
  if (draft) all.push_back(&*draft);
  if (tower) all.push_back(&tower->graph);
  return all;
}

bool Plan::draft_has_state() const {
  const auto chooses = [](const Node& node) { return std::holds_alternative<op::ChooseBlocks>(node.op); };
  return draft && std::ranges::any_of(draft->nodes, chooses);
}

std::vector<WeightPtr> matrices_of(const Plan& plan) {
  std::vector<WeightPtr> matrices;
  std::unordered_set<const Weight*> seen;
  const auto add = [&](const WeightPtr& weight) {
    if (weight && seen.insert(weight.get()).second) matrices.push_back(weight);
  };
  for (const Graph* graph : plan.graphs()) {
    for (const Node& node : graph->nodes) {
      if (const auto* embed = std::get_if<op::Embed>(&node.op)) {
        add(embed->table);
      } else if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
        for (const Projection& part : linear->parts) add(part.weight);
      } else if (const auto* by_head = std::get_if<op::HeadLinear>(&node.op)) {
        add(by_head->weight);
      } else if (const auto* gated = std::get_if<op::GatedLinear>(&node.op)) {
        add(gated->gate.weight);
        add(gated->up.weight);
      } else if (const auto* experts = std::get_if<op::Experts>(&node.op)) {
        for (const Projection* part : {&experts->router.logits, &experts->gate, &experts->up, &experts->down})
          add(part->weight);
        if (const auto& shared = experts->shared) {
          for (const Projection* part :
               {&shared->logit, &shared->inner.gate, &shared->inner.up, &shared->down})
            add(part->weight);
        }
      }
    }
  }
  return matrices;
}

std::vector<int> last_uses(const Graph& graph) {
  std::vector<int> last(graph.widths.size(), -1);
  const int count = static_cast<int>(graph.nodes.size());
  for (int index = 0; index < count; ++index) {
    for (const Value input : graph.nodes[index].inputs) last[input] = index;
  }
  for (const Value output : graph.outputs) last[output] = count;
  return last;
}

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> counts(graph.widths.size());
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) ++counts[input];
  }
  for (const Value output : graph.outputs) ++counts[output];
  return counts;
}

std::vector<int> patches_per_row(const Tower& tower) {
  std::vector<int> patches(tower.graph.widths.size(), 1);
  for (const Node& node : tower.graph.nodes) {
    if (std::holds_alternative<op::Join>(node.op) || std::holds_alternative<op::Pool>(node.op)) {
      patches[node.output] = tower.shape.patches_per_token();
    } else if (!node.inputs.empty()) {
      patches[node.output] = patches[node.inputs[0]];
    }
  }
  return patches;
}

}  // namespace ingot
