#include "plan/plan.hpp"

#include <unordered_set>

namespace ingot {

std::vector<WeightPtr> matrices_of(const Plan& plan) {
  std::vector<WeightPtr> matrices;
  std::unordered_set<const Weight*> seen;
  const auto add = [&](const WeightPtr& weight) {
    if (seen.insert(weight.get()).second) matrices.push_back(weight);
  };
  for (const Graph* graph : {&plan.decoder, &plan.head}) {
    for (const Node& node : graph->nodes) {
      if (const auto* embed = std::get_if<op::Embed>(&node.op)) {
        add(embed->table);
      } else if (const auto* linear = std::get_if<op::Linear>(&node.op)) {
        for (const Projection& part : linear->parts) add(part.weight);
      } else if (const auto* gated = std::get_if<op::GatedLinear>(&node.op)) {
        add(gated->gate.weight);
        add(gated->up.weight);
      } else if (const auto* experts = std::get_if<op::Experts>(&node.op)) {
        for (const Projection* part : {&experts->router, &experts->gate, &experts->up, &experts->down})
          add(part->weight);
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
  last[graph.result] = count;
  return last;
}

}  // namespace ingot
