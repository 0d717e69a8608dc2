// Sums stay in f32, and what a matmul or a mixer reads is bf16.
#include "device/cuda/lowering.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/fail.hpp"
#include "checkpoint/views.hpp"
#include "device/cuda/constants.hpp"
#include "device/cuda/mixer_lowering.hpp"
#include "device/cuda/stream_lowering.hpp"
#include "device/cuda/tower_lowering.hpp"

namespace ingot::cuda {
namespace {

class GraphLowering {
 public:
  GraphLowering(const Plan& plan, const Graph& graph, std::vector<int> rows, Program& program,
                Constants& constants, Arena& scratch)
      : plan_(plan),
        graph_(graph),
        program_(program),
        constants_(constants),
        values_(graph, std::move(rows), scratch),
        last_uses_(last_uses(graph)),
        uses_(use_counts(graph)) {}

  /// Fills the graph's inputs with the chosen rows of another's outputs.
  void gather(const GraphLowering& source) {
    const auto pass_for = [&](size_t index) -> RowPass {
      return {.input = source.values_.operand(source.graph_.outputs[index]),
              .stride = values_.stride(graph_.inputs[index])};
    };
    for (size_t index = 1; index < graph_.inputs.size(); ++index) {
      RowPass pass = pass_for(index);
      pass.output.f32 = values_.define_f32(graph_.inputs[index]);
      steps_.emplace_back(RowStep{pass, true});
    }
    // The first goes last, since its pass takes in the graph's first nodes, which may read the others.
    finish_rows(pass_for(0), graph_.inputs[0], false);
    std::get<RowStep>(steps_.back()).gathers = true;
    release_inputs(0);
  }

  void lower_nodes() {
    while (next_ < graph_.nodes.size()) {
      const size_t first = next_;
      const Node& node = graph_.nodes[next_++];
      std::visit([&](const auto& op) { this->lower(op, node); }, node.op);
      release_inputs(first);
      step_values_.resize(steps_.size(), node.output);
    }
  }

  float* f32(Value value) {
    if (values_[value].f32 == nullptr) {
      steps_.emplace_back(
          RowStep{{values_.operand(value), values_.stride(value), {.f32 = values_.define_f32(value)}}});
    }
    return values_[value].f32;
  }

  /// For each step, a value with as many rows as it writes.
  std::vector<Value> step_values() {
    step_values_.resize(steps_.size(), graph_.outputs[0]);
    return step_values_;
  }
  std::vector<Step> take_steps() { return std::move(steps_); }

 private:
  const Bf16* bf16(Value value) {
    if (values_[value].bf16 == nullptr) {
      steps_.emplace_back(
          RowStep{{values_.operand(value), values_.stride(value), {.bf16 = values_.define_bf16(value)}}});
    }
    return values_[value].bf16;
  }

  bool is_output(Value value) const { return last_uses_[value] == std::ssize(graph_.nodes); }

  void release_inputs(size_t first_node) {
    for (size_t index = first_node; index < next_; ++index) {
      for (const Value input : graph_.nodes[index].inputs) {
        if (last_uses_[input] == static_cast<int>(index)) values_.release(input);
      }
    }
  }

  /// The node `ahead` places after those already lowered, if it is an `Op` that reads `value`.
  template <class Op>
  const Node* reader(Value value, size_t ahead = 0) const {
    if (next_ + ahead >= graph_.nodes.size()) return nullptr;
    const Node& node = graph_.nodes[next_ + ahead];
    const bool reads = std::find(node.inputs.begin(), node.inputs.end(), value) != node.inputs.end();
    return reads && std::holds_alternative<Op>(node.op) ? &node : nullptr;
  }

  /// Whether the node norms whole rows, and no earlier pass has taken it in.
  bool is_row_norm(const Node& node) const {
    return std::holds_alternative<op::Norm>(node.op) && !values_.is_defined(node.output) &&
           std::get<op::Norm>(node.op).groups == 1 &&
           norm_of(node).weight->columns() == values_.width(node.output);
  }

  /// The next node, if it norms whole rows of `value`.
  const Node* row_norm(Value value) const {
    const Node* node = reader<op::Norm>(value);
    return node != nullptr && is_row_norm(*node) ? node : nullptr;
  }

  /// If the next three nodes are `norm(value) + norm(another value)` and nothing else reads the norms, the
  /// last.
  const Node* sum_of_norms(Value value) const {
    const Node* norm = row_norm(value);
    const Node* add = norm != nullptr ? reader<op::Add>(norm->output, 2) : nullptr;
    if (add == nullptr || std::get<op::Add>(add->op).scale != 1) return nullptr;
    const Node& other = graph_.nodes[next_ + 1];
    const bool matches = is_row_norm(other) && other_input(*add, norm->output) == other.output &&
                         values_.is_defined(other.inputs[0]) && uses_[norm->output] == 1 &&
                         uses_[other.output] == 1;
    return matches ? add : nullptr;
  }

  static const RmsNorm& norm_of(const Node& node) { return std::get<op::Norm>(node.op).norm; }
  static Value other_input(const Node& add, Value own) { return add.inputs[add.inputs[0] == own ? 1 : 0]; }

  /// Ends a pass whose rows are `value` so far, and takes in as much as follows of: a sum of two norms, a
  /// norm, a sum and a norm. `stored` tells whether the value is in memory already.
  void finish_rows(RowPass pass, Value value, bool stored) {
    RowOutput& output = pass.output;
    const auto may_vanish = [&] { return stored || uses_[value] == 1; };
    const auto take_in = [&](const Node& node) {
      ++next_;
      value = node.output;
      stored = false;
    };
    if (const Node* add = may_vanish() ? sum_of_norms(value) : nullptr) {
      const Node& other = graph_.nodes[next_ + 1];
      pass.normed_sum = {constants_.norm(norm_of(graph_.nodes[next_])), values_.operand(other.inputs[0]),
                         constants_.norm(norm_of(other))};
      next_ += 2;
      take_in(*add);
    }
    if (const Node* norm = row_norm(value); norm != nullptr && may_vanish() && uses_[norm->output] == 1 &&
                                            reader<op::Add>(norm->output, 1) != nullptr) {
      output.inner_norm = constants_.norm(norm_of(*norm));
      take_in(*norm);
    }
    if (const Node* add = reader<op::Add>(value); add != nullptr && may_vanish()) {
      output.residual = values_.operand(other_input(*add, value));
      output.scale = std::get<op::Add>(add->op).scale;
      take_in(*add);
    }
    const Node* layer_norm = reader<op::LayerNorm>(value);
    const Node* norm = layer_norm != nullptr ? layer_norm : row_norm(value);
    if (!stored && (norm == nullptr || uses_[value] > 1)) output.f32 = values_.define_f32(value);
    if (norm != nullptr) {
      output.norm = norm == layer_norm ? constants_.norm(std::get<op::LayerNorm>(norm->op))
                                       : constants_.norm(norm_of(*norm));
      std::tie(output.bf16, pass.bf16_stride) = values_.place_bf16(norm->output);
      ++next_;
      if (norm != layer_norm) take_in_later_norms(pass, value);
      // A norm must round alike whether a matmul or this pass begins it, which an op between them can decide.
      if (fixes_splits() && norm != layer_norm && only_matmuls_read(norm->output))
        pass.squares = leave_norm(norm->output, output.norm);
    }
    steps_.emplace_back(RowStep{pass});
  }

  /// Later norms of the same rows differ from the pass's own only in their weights.
  void take_in_later_norms(RowPass& pass, Value value) {
    auto copy = pass.copies.begin();
    for (int index = static_cast<int>(next_); index <= last_uses_[value] && copy != pass.copies.end();
         ++index) {
      if (index == std::ssize(graph_.nodes)) return;
      const Node& node = graph_.nodes[index];
      if (!is_row_norm(node) || node.inputs[0] != value || norm_of(node).epsilon != pass.output.norm.epsilon)
        continue;
      *copy++ = {constants_.norm(norm_of(node)).weight, values_.define_bf16(node.output)};
    }
  }

  void begin_rows(const Node& node) {
    --next_;
    const Value input = node.inputs[0];
    finish_rows({.input = values_.operand(input), .stride = values_.stride(input)}, input, true);
  }

  template <class TowerOp>
  void lower(const TowerOp& op, const Node& node) {
    TowerLowering{program_.tower.shape, program_.tower.pixels, constants_, values_, steps_}.lower(op, node);
  }

  void lower(const op::ImageRows& op, const Node& node) {
    const Value input = node.inputs[0];
    float* rows = nullptr;
    if (uses_[input] == 1 && values_[input].f32 != nullptr) {
      rows = values_.hand_over(input, node.output);
    } else {
      rows = values_.define_f32(node.output);
      steps_.emplace_back(RowStep{{values_.operand(input), values_.stride(input), {.f32 = rows}}});
    }
    steps_.emplace_back(ImageRows{rows, values_.width(input), program_.tower.features + op.first_column,
                                  program_.tower.width, op.adds});
  }

  void lower(const op::Previous& /*op*/, const Node& node) {
    steps_.emplace_back(PreviousRows{node.inputs.empty() ? Operand{} : values_.operand(node.inputs[0]),
                                     program_.kept, values_.define_bf16(node.output),
                                     values_.stride(node.output)});
  }

  void lower(const op::Keep& /*op*/, const Node& node) {
    steps_.emplace_back(
        KeepRows{values_.operand(node.inputs[0]), program_.kept, values_.stride(node.inputs[0])});
  }

  void lower(const op::LayerNorm& /*op*/, const Node& node) { begin_rows(node); }
  void lower(const op::Add& /*op*/, const Node& node) { begin_rows(node); }

  void lower(const op::Norm& op, const Node& node) {
    if (values_.is_defined(node.output)) return;  // An earlier pass took it in.
    if (op.groups > 1) {
      steps_.emplace_back(streams().lower(op, node));
      return;
    }
    const int width = op.norm.weight->columns();
    if (width == values_.width(node.output)) return begin_rows(node);
    if (width % 8 != 0 || width > 8192) {
      fail(ErrorCode::unsupported,
           "CUDA norms parts of a row only in multiples of 8 values up to 8192, not {}", width);
    }
    steps_.emplace_back(RowStep{{.input = values_.operand(node.inputs[0]),
                                 .stride = values_.stride(node.output),
                                 .output = {.norm = constants_.norm(op.norm),
                                            .bf16 = values_.define_bf16_with_zero_padding(node.output)},
                                 .runs = values_.width(node.output) / width}});
  }

  void lower(const op::Embed& op, const Node& node) {
    steps_.emplace_back(EmbedStep{constants_.matrix({{{op.table}, {}}}, padded(op.table->rows())), op.scale,
                                  values_.define_f32(node.output)});
  }

  void lower(const op::Gate& op, const Node& node) {
    const Value gate = node.inputs[0];
    const Value input = node.inputs[1];
    steps_.emplace_back(Gate{op.activation, values_.operand(gate), values_.stride(gate),
                             values_.width(gate) == 1, values_.operand(input), values_.stride(input),
                             op.first_column, values_.define_bf16(node.output), values_.width(node.output)});
  }

  bool in_tower() const { return plan_.tower && &graph_ == &plan_.tower->graph; }

  /// A picture is a batch of its own.
  bool fixes_splits() const { return program_.deterministic && !in_tower(); }

  Matrix settled(const Matmul& matmul) const {
    Matrix matrix = matmul.matrix;
    if (!fixes_splits()) return matrix;
    matrix.fixed_splits = choose_splits(program_.gpu, matmul);
    matrix.row_scaled = false;
    return matrix;
  }

  void add_matmul(Matmul matmul) {
    matmul.matrix = settled(matmul);
    steps_.emplace_back(matmul);
  }

  /// It goes before the matmuls that it does not wait for, so that the experts can run beside the last of
  /// them.
  void add_router(const Matmul& router) {
    add_matmul(router);
    const auto is_apart = [&](const Step& step) {
      const auto* earlier = std::get_if<Matmul>(&step);
      return earlier != nullptr && (earlier->gated || earlier->in_place()) && !earlier->writes(router.input);
    };
    std::rotate(steps_.rbegin(), steps_.rbegin() + 1,
                std::find_if_not(steps_.rbegin() + 1, steps_.rend(), is_apart));
  }

  Matmul begin_matmul(Value input, const std::vector<PlacedProjection>& parts, int rows) {
    return {.matrix = constants_.matrix(parts, rows),
            .input = bf16(input),
            .output = {.bias = constants_.bias(parts, rows)},
            .input_squares = values_[input].squares,
            .input_norm = values_[input].norm};
  }

  /// The rest is as in `RowPlacement`.
  static std::vector<PlacedProjection> place_gated(const op::GatedLinear& op, int first, int period,
                                                   int stride) {
    if (!op.gate.weight) return {{op.up, {first, false, period, stride}}};
    return {{op.gate, {first, true, period, stride}}, {op.up, {first + 8, true, period, stride}}};
  }

  /// All but its output.
  Matmul begin_gated(const op::GatedLinear& op, Value input) {
    const int width = padded(op.up.weight->rows());
    Matmul matmul = begin_matmul(input, place_gated(op, 0, INT32_MAX, 0), op.gate.weight ? 2 * width : width);
    matmul.gated = true;
    matmul.activation = op.activation;
    return matmul;
  }

  void lower(const op::HeadLinear& op, const Node& node) {
    const int inputs = op.weight->columns();
    const int outputs = op.weight->rows() / op.heads;
    if (op.passed % 8 != 0 || inputs % 8 != 0 || outputs % 8 != 0) {
      fail(ErrorCode::unsupported,
           "CUDA needs the parts of a latent head to be multiples of 8, not {}, {} and {}", op.passed, inputs,
           outputs);
    }
    const Bf16* input = bf16(node.inputs[0]);
    const auto [output, stride] = values_.place_bf16(node.output, true);
    steps_.emplace_back(HeadMatmul{
        constants_.matrix({{{op.weight}, {0, false, outputs, padded(outputs)}}}, op.heads * padded(outputs)),
        op.heads, op.passed, inputs, outputs, input, values_.stride(node.inputs[0]), output, stride});
  }

  void lower(const op::GatedLinear& op, const Node& node) {
    Matmul matmul = begin_gated(op, node.inputs[0]);
    matmul.output.bf16 = values_.define_bf16(node.output);
    add_matmul(matmul);
  }

  /// A matmul for each run of parts that have the same codes, so that none is widened for another's sake.
  void lower_in_runs(const op::Linear& op, const Node& node) {
    const auto [output, stride] = values_.place_bf16(node.output);
    std::vector<PlacedProjection> run;
    int first = 0;
    int rows = 0;
    for (auto part = op.parts.begin(); part != op.parts.end();) {
      run.push_back({*part, {rows}});
      rows += part->weight->rows();
      const Codes codes = layout_of(part->weight->format()).codes;
      ++part;
      if (part != op.parts.end() &&
          (rows % kPadding != 0 || layout_of(part->weight->format()).codes == codes))
        continue;
      Matmul matmul = begin_matmul(node.inputs[0], std::exchange(run, {}), padded(rows));
      matmul.output.bf16 = output + first;
      matmul.skipped = stride - matmul.matrix.rows;
      matmul.matrix.row_scaled &= matmul.skipped == 0;
      add_matmul(matmul);
      first += std::exchange(rows, 0);
    }
  }

  void lower(const op::Linear& op, const Node& node) {
    const Node* add = uses_[node.output] == 1 ? reader<op::Add>(node.output) : nullptr;
    const bool stays_f32 = is_output(node.output) || reader<op::ChooseBlocks>(node.output) != nullptr ||
                           reader<op::WriteStreams>(node.output) != nullptr;
    const bool leaves_norm = !in_tower() && uses_[node.output] == 1 &&
                             norm_for_matmuls(node.output) != nullptr && op.parts.size() == 1;
    if (!in_tower() && add == nullptr && !leaves_norm && !stays_f32 && op.soft_cap == 0)
      return lower_in_runs(op, node);
    std::vector<PlacedProjection> parts;
    int first = 0;
    for (const Projection& part : op.parts) {
      parts.push_back({part, {first}});
      first += part.weight->rows();
    }
    Matmul matmul = begin_matmul(node.inputs[0], parts, values_.stride(node.output));
    matmul.output.soft_cap = op.soft_cap;
    if (in_tower() && op.soft_cap == 0) return leave_bare(matmul, node.output);
    if (add != nullptr) {
      fuse_sum(matmul, *add, node.output);
    } else if (leaves_norm) {
      fuse_norm(matmul, node.output);
    } else if (stays_f32) {
      matmul.output.f32 = values_.define_f32(node.output);
    } else {
      matmul.output.bf16 = values_.define_bf16(node.output);
    }
    add_matmul(matmul);
  }

  /// A tower's matmuls are large, so their bias goes to whatever passes over the result next.
  void leave_bare(Matmul matmul, Value own) {
    const float* bias = std::exchange(matmul.output.bias, nullptr);
    const bool next_adds = uses_[own] == 1 && last_uses_[own] == static_cast<int>(next_) &&
                           next_ < graph_.nodes.size() && TowerLowering::adds_bias(graph_.nodes[next_].op);
    const int stride = values_.stride(own);
    if (is_output(own) && bias == nullptr) {
      matmul.output.f32 = values_.define_f32(own);
    } else {
      matmul.output.bf16 = values_.take<Bf16>(own, stride);
    }
    add_matmul(matmul);
    if (bias != nullptr && !next_adds) {
      return finish_rows({{.bf16 = matmul.output.bf16}, stride, {.bias = bias}}, own, false);
    }
    values_[own].bf16 = matmul.output.bf16;
    values_[own].bias = bias;
  }

  /// Takes in the next node, an addition, and the one after it if that is a norm which only a matmul reads.
  void fuse_sum(Matmul& matmul, const Node& add, Value own) {
    ++next_;
    matmul.output.residual.f32 = f32(other_input(add, own));
    matmul.output.scale = std::get<op::Add>(add.op).scale;
    matmul.output.f32 = values_.define_f32(add.output);
    fuse_norm(matmul, add.output);
  }

  /// The next node, if it norms whole rows of `value` and only matmuls read the result.
  const Node* norm_for_matmuls(Value value) const {
    const Node* norm = row_norm(value);
    return norm != nullptr && only_matmuls_read(norm->output) ? norm : nullptr;
  }

  void fuse_norm(Matmul& matmul, Value result) {
    const Node* norm = norm_for_matmuls(result);
    if (norm == nullptr) return;
    ++next_;
    matmul.output.norm = constants_.norm(norm_of(*norm));
    matmul.output.bf16 = values_.define_bf16(norm->output);
    matmul.squares = leave_norm(norm->output, matmul.output.norm);
  }

  bool only_matmuls_read(Value value) const {
    const auto may_read = [&](const Node& node) {
      if (std::ranges::count(node.inputs, value) == 0) return true;
      // The last norm must round as it does where a draft graph reads it too.
      if (fixes_splits() && is_output(node.output)) return false;
      return std::holds_alternative<op::Linear>(node.op) ||
             std::holds_alternative<op::GatedLinear>(node.op) ||
             (std::holds_alternative<op::Experts>(node.op) && node.inputs[0] == node.inputs[1]);
    };
    return !is_output(value) && std::ranges::all_of(graph_.nodes, may_read);
  }

  /// Lets the readers of a norm finish it, and returns where they find its squares.
  float* leave_norm(Value normed, const Norm& norm) {
    values_[normed].norm = norm;
    return values_[normed].squares = values_.take<float>(normed, values_.stride(normed) / kTileRows);
  }

  /// Returns its rows, which are not weighted yet.
  const Bf16* lower_shared(const op::Experts::Shared& shared, const Node& node) {
    const int stride = values_.stride(node.output);
    Matmul inner = begin_gated(shared.inner, node.inputs[0]);
    inner.output.bf16 = values_.take<Bf16>(node.output, padded(shared.inner.up.weight->rows()));
    const Matmul down{.matrix = constants_.matrix({{shared.down, {}}}, stride),
                      .input = inner.output.bf16,
                      .output = RowOutput{.bias = constants_.bias({{shared.down, {}}}, stride),
                                          .bf16 = values_.take<Bf16>(node.output, stride)}};
    add_matmul(inner);
    add_matmul(down);
    return down.output.bf16;
  }

  /// Whether the shared expert can lie among the others, as one that every row chooses.
  static bool shared_is_alike(const op::Experts& op) {
    const auto alike = [&](const Projection& own, const Projection& all) {
      if (!own.weight || !all.weight) return own.weight == all.weight;
      return own.weight->format() == all.weight->format() &&
             own.weight->rows() * op.count() == all.weight->rows();
    };
    return op.shared && op.router.chosen < kMostChosen && op.shared->inner.activation == op.activation &&
           alike(op.shared->inner.gate, op.gate) && alike(op.shared->inner.up, op.up) &&
           alike(op.shared->down, op.down);
  }

  void lower(const op::Experts& op, const Node& node) {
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
    Matmul router = begin_matmul(node.inputs[1], logits, logit_stride);
    if (op.shared && !op.shared->logit.weight) {
      // A row of zeros, with a bias whose sigmoid is 1.
      logits.push_back({Projection{nullptr, constant("shared expert", 1, 1, 64)}, RowPlacement{count}});
      router.output.bias = constants_.bias(logits, logit_stride);
    }
    router.output.f32 = values_.take_early<float>(owner, logit_stride);
    if (router.input_squares != nullptr) router.factors = values_.take_early<float>(owner, 1);
    add_router(router);
    GatedTerm shared;
    if (op.shared && !shares)
      shared = {lower_shared(*op.shared, node), router.output.f32 + count, logit_stride};

    const int inner = padded(op.inner_width());
    const int stride = values_.stride(owner);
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
                                .scales = constants_.vector(op.router.scales),
                                .tickets = values_.take<int32_t>(owner, chosen),
                                .weights = values_.take<float>(owner, chosen),
                                .order = values_.take<int32_t>(owner, chosen),
                                .groups = values_.take<ExpertGroup>(owner, chosen),
                                .counts = program_.routing_counts,
                                .wgmma = program_.gpu.wgmma},
                    .gate_up = constants_.matrix(gate_up, slots * inner_rows),
                    .down = constants_.matrix(down, slots * stride),
                    .gate_up_bias = constants_.bias(gate_up, slots * inner_rows),
                    .down_bias = constants_.bias(down, slots * stride),
                    .activation = op.activation,
                    .limit = op.limit,
                    .input = bf16(node.inputs[0]),
                    .factors = router.factors,
                    .inner = values_.take<Bf16>(owner, chosen * inner),
                    .results = values_.take<Bf16>(owner, std::max(chosen, 2) * stride)};
    if (const auto& rule = op.router.sigmoid)
      experts.routing.sigmoid = {constants_.vector(rule->bias), rule->groups, rule->open_groups,
                                 rule->epsilon};
    finish_rows({.input = {.bf16 = experts.results}, .stride = stride, .terms = chosen, .gated_term = shared},
                owner, false);
    ExpertsStep step{experts, router.input_squares, std::get<RowStep>(steps_.back()).pass};
    const auto [first, second] = step.for_few_rows();
    step.experts.gate_up = settled(first);
    step.experts.down = settled(second);
    step.experts.routing.splits = step.experts.gate_up.fixed_splits > 1 || step.experts.down.fixed_splits > 1;
    const Value last = graph_.nodes[next_ - 1].output;
    step.squares = step.sum.squares;
    if (step.squares == nullptr && step.sum_is_plain() && step.sum.output.norm.weight != nullptr &&
        step.sum.output.norm.bias == nullptr && only_matmuls_read(last))
      step.squares = leave_norm(last, step.sum.output.norm);
    steps_.back() = step;
  }

  template <class Mixer>
  void lower_mixer(const Mixer& op, const Node& node) {
    const Bf16* input = bf16(node.inputs[0]);
    steps_.emplace_back(MixerLowering{plan_, program_, constants_, values_, input}.lower(op, node));
  }

  void lower(const op::Attention& op, const Node& node) { lower_mixer(op, node); }
  void lower(const op::GatedConvolution& op, const Node& node) { lower_mixer(op, node); }
  void lower(const op::GatedDelta& op, const Node& node) { lower_mixer(op, node); }
  void lower(const op::Mamba& op, const Node& node) { lower_mixer(op, node); }

  void lower(const op::DilatedConvolution& op, const Node& node) { lower_mixer(op, node); }

  void lower(const op::ChooseBlocks& op, const Node& node) {
    f32(node.inputs[0]);
    steps_.emplace_back(MixerLowering{plan_, program_, constants_, values_, nullptr}.lower(op, node));
  }

  void lower(const op::NgramEmbed& op, const Node& node) {
    program_.ngrams.push_back({op, values_.define_f32_for_good(node.output), values_.stride(node.output)});
  }

  StreamLowering streams() { return {constants_, values_}; }
  void lower(const op::ReadStreams& op, const Node& node) { steps_.emplace_back(streams().lower(op, node)); }
  void lower(const op::MatchStreams& op, const Node& node) { steps_.emplace_back(streams().lower(op, node)); }

  void lower(const op::WriteStreams& op, const Node& node) {
    StreamsWrite step = streams().lower(op, node);
    const Node* norm = reader<op::Norm>(node.output);
    if (norm != nullptr && std::get<op::Norm>(norm->op).groups == op.streams)
      streams().add_norm(step, graph_.nodes[next_++]);
    steps_.emplace_back(step);
  }

  const Plan& plan_;
  const Graph& graph_;
  Program& program_;
  Constants& constants_;
  ValueBuffers values_;
  std::vector<int> last_uses_;
  std::vector<int> uses_;
  std::vector<Step> steps_;
  std::vector<Value> step_values_;
  size_t next_ = 0;  // the first node not yet lowered
};

void lower_tower(const Plan& plan, const Tower& tower, int patches, Constants& constants, Arena& scratch,
                 Program& program) {
  const std::vector<int> divisors = patches_per_row(tower);
  std::vector<int> rows;
  for (const int divisor : divisors) rows.push_back(padded(patches / divisor));
  TowerProgram& lowered = program.tower;
  lowered.pixels = scratch.take<uint8_t>(int64_t{3} * patches * tower.shape.pixels * tower.shape.pixels);
  GraphLowering lowering(plan, tower.graph, std::move(rows), program, constants, scratch);
  lowering.lower_nodes();
  lowered.result = lowering.f32(tower.graph.outputs[0]);
  for (const Value value : lowering.step_values()) lowered.patches_per_row.push_back(divisors[value]);
  lowered.steps = lowering.take_steps();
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
  GraphLowering decoder(plan, plan.decoder, std::vector(plan.decoder.widths.size(), rows), program, constants,
                        layout.scratch);
  decoder.lower_nodes();
  GraphLowering head(plan, plan.head, std::vector(plan.head.widths.size(), readouts), program, constants,
                     layout.scratch);
  head.gather(decoder);
  head.lower_nodes();
  program.logits = head.f32(plan.head.outputs[0]);
  program.decoder = decoder.take_steps();
  program.head = head.take_steps();
  if (!plan.draft) return;
  GraphLowering draft(plan, *plan.draft, std::vector(plan.draft->widths.size(), padded(kMostGuessers)),
                      program, constants, layout.scratch);
  draft.lower_nodes();
  program.draft_logits = draft.f32(plan.draft->outputs[0]);
  program.draft = draft.take_steps();
}

}  // namespace ingot::cuda
