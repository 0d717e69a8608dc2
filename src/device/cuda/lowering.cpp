#include "device/cuda/lowering.hpp"

#include <utility>

#include "device/cuda/experts_lowering.hpp"
#include "device/cuda/matmul_lowering.hpp"
#include "device/cuda/mixer_lowering.hpp"
#include "device/cuda/row_lowering.hpp"
#include "device/cuda/stream_lowering.hpp"
#include "device/cuda/tower_lowering.hpp"

namespace ingot::cuda {
namespace {

template <class TowerOp>
requires requires(TowerLowering tower, TowerOp op) {
  tower.lower(op, Node());
}
void lower_op(GraphWalk& g, const TowerOp& op, const Node& node) {
  TowerLowering{g.program.tower.shape, g.program.tower.pixels, g.constants, g.values, g.steps}.lower(op,
                                                                                                     node);
}

void lower_op(GraphWalk& g, const op::ImageRows& op, const Node& node) {
  const Value input = node.inputs[0];
  float* rows = nullptr;
  if (g.uses[input] == 1 && g.values[input].f32 != nullptr) {
    rows = g.values.hand_over(input, node.output);
  } else {
    rows = g.values.define_f32(node.output);
    g.steps.emplace_back(RowStep{{g.values.operand(input), g.values.stride(input), {.f32 = rows}}});
  }
  g.steps.emplace_back(ImageRows{rows, g.values.width(input), g.program.tower.features + op.first_column,
                                 g.program.tower.width, op.adds});
}

void lower_op(GraphWalk& g, const op::Previous& /*op*/, const Node& node) {
  g.steps.emplace_back(PreviousRows{node.inputs.empty() ? Operand{} : g.values.operand(node.inputs[0]),
                                    g.program.kept, g.values.define_bf16(node.output),
                                    g.values.stride(node.output)});
}

void lower_op(GraphWalk& g, const op::Keep& /*op*/, const Node& node) {
  g.steps.emplace_back(
      KeepRows{g.values.operand(node.inputs[0]), g.program.kept, g.values.stride(node.inputs[0])});
}

void lower_op(GraphWalk& g, const op::LayerNorm& /*op*/, const Node& node) {
  begin_pass(g, node);
}
void lower_op(GraphWalk& g, const op::Add& /*op*/, const Node& node) {
  begin_pass(g, node);
}

void lower_op(GraphWalk& g, const op::Embed& op, const Node& node) {
  g.steps.emplace_back(EmbedStep{g.constants.matrix({{{op.table}, {}}}, padded(op.table->rows())), op.scale,
                                 g.values.define_f32(node.output)});
}

void lower_op(GraphWalk& g, const op::Gate& op, const Node& node) {
  const Value gate = node.inputs[0];
  const Value input = node.inputs[1];
  g.steps.emplace_back(Gate{op.activation, g.values.operand(gate), g.values.stride(gate),
                            g.values.width(gate) == 1, g.values.operand(input), g.values.stride(input),
                            op.first_column, g.values.define_bf16(node.output), g.values.width(node.output)});
}

template <class Mixer>
requires requires(MixerLowering mixers, Mixer op) {
  mixers.lower(op, Node());
}
void lower_op(GraphWalk& g, const Mixer& op, const Node& node) {
  const Bf16* input = g.bf16(node.inputs[0]);
  g.steps.emplace_back(MixerLowering{g.plan, g.program, g.constants, g.values, input}.lower(op, node));
}

void lower_op(GraphWalk& g, const op::ChooseBlocks& op, const Node& node) {
  g.f32(node.inputs[0]);
  g.steps.emplace_back(MixerLowering{g.plan, g.program, g.constants, g.values, nullptr}.lower(op, node));
}

void lower_op(GraphWalk& g, const op::NgramEmbed& op, const Node& node) {
  const int stride = g.values.stride(node.output);
  const int64_t first = g.program.ngram_floats;
  g.program.ngram_floats += int64_t{g.values.rows(node.output)} * stride;
  g.program.ngrams.push_back({op, first, stride});
  g.steps.emplace_back(NgramStep{first, stride, g.values.define_bf16(node.output)});
}

void release_inputs(GraphWalk& g, size_t first_node) {
  for (size_t index = first_node; index < g.next; ++index) {
    for (const Value input : g.graph.nodes[index].inputs) {
      if (g.last_use[input] == static_cast<int>(index)) g.values.release(input);
    }
  }
}

/// Fills the head's inputs from the decoder's outputs.
void gather(GraphWalk& head, const GraphWalk& decoder) {
  const std::vector<Value>& inputs = head.graph.inputs;
  const auto pass_for = [&](size_t index) -> RowPass {
    return {.input = decoder.values.operand(decoder.graph.outputs[index]),
            .stride = head.values.stride(inputs[index])};
  };
  if (head.plan.gathering != Gathering::row) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      const RowPass pass = pass_for(index);
      head.steps.emplace_back(
          SegmentPool{head.plan.gathering, pass.input, pass.stride, head.values.define_f32(inputs[index])});
    }
    return;
  }
  for (size_t index = 1; index < inputs.size(); ++index) {
    RowPass pass = pass_for(index);
    pass.output.f32 = head.values.define_f32(inputs[index]);
    head.steps.emplace_back(RowStep{pass, true});
  }
  // The first goes last, since its pass takes in the graph's first nodes, which may read the others.
  end_pass(head, pass_for(0), inputs[0], false);
  std::get<RowStep>(head.steps.back()).gathers = true;
  release_inputs(head, 0);
}

/// Returns, for each step, a value with as many rows as it writes.
std::vector<Value> lower_nodes(GraphWalk& g) {
  std::vector<Value> step_values;
  while (g.next < g.graph.nodes.size()) {
    const size_t first = g.next;
    const Node& node = g.graph.nodes[g.next++];
    std::visit([&](const auto& op) { lower_op(g, op, node); }, node.op);
    release_inputs(g, first);
    step_values.resize(g.steps.size(), node.output);
  }
  return step_values;
}

void lower_tower(const Plan& plan, const Tower& tower, int patches, Constants& constants, Arena& scratch,
                 Program& program) {
  const std::vector<int> divisors = patches_per_row(tower);
  std::vector<int> rows;
  for (const int divisor : divisors) rows.push_back(padded(patches / divisor));
  TowerProgram& lowered = program.tower;
  lowered.pixels = scratch.take<uint8_t>(int64_t{3} * patches * tower.shape.pixels * tower.shape.pixels);
  GraphWalk g{plan, tower.graph, program, constants, {tower.graph, std::move(rows), scratch}};
  std::vector<Value> step_values = lower_nodes(g);
  lowered.result = g.f32(tower.graph.outputs[0]);
  step_values.resize(g.steps.size(), tower.graph.outputs[0]);
  for (const Value value : step_values) lowered.patches_per_row.push_back(divisors[value]);
  lowered.steps = std::move(g.steps);
}

}  // namespace

void lower_graphs(const Plan& plan, int rows, int readouts, int patches, Layout& layout, Program& program) {
  Constants constants(layout);
  if (plan.tower) {
    const int width = plan.tower->feature_width();
    program.tower = {.shape = plan.tower->shape,
                     .stages = plan.tower->stages(),
                     .width = width,
                     .features = layout.scratch.take<float>(int64_t{rows} * width)};
    lower_tower(plan, *plan.tower, patches, constants, layout.scratch, program);
  }
  const auto walk = [&](const Graph& graph, int most_rows) {
    return GraphWalk{plan,
                     graph,
                     program,
                     constants,
                     {graph, std::vector(graph.widths.size(), most_rows), layout.scratch}};
  };
  GraphWalk decoder = walk(plan.decoder, rows);
  lower_nodes(decoder);
  GraphWalk head = walk(plan.head, readouts);
  gather(head, decoder);
  lower_nodes(head);
  program.logits = head.f32(plan.head.outputs[0]);
  program.decoder = std::move(decoder.steps);
  program.head = std::move(head.steps);
  if (!plan.draft) return;
  GraphWalk draft = walk(*plan.draft, padded(kMostGuessers));
  lower_nodes(draft);
  program.draft_logits = draft.f32(plan.draft->outputs[0]);
  program.draft = std::move(draft.steps);
}

}  // namespace ingot::cuda
