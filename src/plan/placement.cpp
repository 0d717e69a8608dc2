#include "plan/placement.hpp"

namespace ingot {

int routed_layers(const Plan& plan) {
  int layers = 0;
  for (const Graph* graph : {&plan.decoder, &plan.head}) {
    for (const Node& node : graph->nodes) layers += std::holds_alternative<op::Experts>(node.op) ? 1 : 0;
  }
  return layers;
}

void place_experts_on_cpu(Plan& plan, int layers) {
  int layer = 0;
  for (Graph* graph : {&plan.decoder, &plan.head}) {
    for (Node& node : graph->nodes) {
      if (auto* experts = std::get_if<op::Experts>(&node.op)) experts->on_cpu = layer++ < layers;
    }
  }
}

std::vector<const op::Experts*> experts_on_cpu(const Plan& plan) {
  std::vector<const op::Experts*> ops = plan.ops<op::Experts>();
  std::erase_if(ops, [](const op::Experts* op) { return !op->on_cpu; });
  return ops;
}

}  // namespace ingot
