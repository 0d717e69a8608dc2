#include "device/cuda/program.hpp"

#include <algorithm>
#include <map>
#include <numbers>

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

/// Up to these row counts our product kernel beats cuBLASLt, for which a quantized matrix must be expanded.
constexpr int kOwnRowsFloat = 32;
constexpr int kOwnRowsQuantized = 128;
constexpr int64_t kMostExpandedValues = 64 << 20;
constexpr int64_t kMostWorkspaceBytes = 32 << 20;

int padded(int width) {
  return round_up(width, kPadding);
}

/// Gives weights their places, each once.
class Constants {
 public:
  Constants(Arena& arena, Contents& contents) : arena_(arena), contents_(contents) {}

  Matrix matrix(const std::vector<Part>& parts, int rows) {
    std::vector<const Weight*> weights;
    weights.reserve(parts.size());
    for (const Part& part : parts) weights.push_back(part.weight.get());
    const auto [entry, fresh] =
        matrices_.try_emplace({weights, parts[0].placement.alternating}, common_layout(weights));
    Matrix& matrix = entry->second;
    if (fresh) {
      matrix.rows = rows;
      matrix.columns = padded(weights[0]->columns());
      matrix.data = arena_.take(matrix.bytes());
      contents_.matrices.emplace_back(matrix, parts);
    }
    return matrix;
  }

  const float* floats(std::vector<float> values, std::vector<Part> parts = {}) {
    auto* to = arena_.take<float>(std::ssize(values));
    contents_.floats.push_back({to, std::move(values), std::move(parts)});
    return to;
  }

  Norm norm(const RmsNorm& norm) {
    if (!norm.weight) return {};
    const int width = norm.weight->columns();
    return {floats(std::vector<float>(padded(width)), {{norm.weight}}), width, norm.epsilon};
  }

 private:
  Arena& arena_;
  Contents& contents_;
  std::map<std::pair<std::vector<const Weight*>, bool>, Matrix> matrices_;
};

/// Lowers one graph. Sums stay in f32; what a product or attention reads is bf16.
class GraphLowering {
 public:
  GraphLowering(const Plan& plan, const Graph& graph, int rows, const Program& program, Constants& constants,
                Arena& scratch)
      : plan_(plan),
        graph_(graph),
        rows_(rows),
        program_(program),
        constants_(constants),
        scratch_(scratch),
        last_uses_(last_uses(graph)),
        uses_(graph.widths.size()),
        values_(graph.widths.size()) {
    for (const Node& node : graph.nodes) {
      for (const Value input : node.inputs) ++uses_[input];
    }
    ++uses_[graph.result];
  }

  /// Makes value 0 the chosen rows of `source`.
  void gather(Operand source) {
    steps_.emplace_back(RowStep{source, stride(0), {.wide = define_wide(0)}, true});
  }

  void lower_nodes() {
    while (next_ < graph_.nodes.size()) {
      const size_t first = next_;
      const Node& node = graph_.nodes[next_++];
      std::visit([&](const auto& op) { this->lower(op, node); }, node.op);
      for (size_t index = first; index < next_; ++index) {
        for (const Value input : graph_.nodes[index].inputs) {
          if (last_uses_[input] == static_cast<int>(index)) release(input);
        }
      }
    }
  }

  Operand operand(Value value) const {
    const Storage& storage = values_[value];
    return storage.wide != nullptr ? Operand{.wide = storage.wide} : Operand{.narrow = storage.narrow};
  }

  float* wide(Value value) {
    if (values_[value].wide == nullptr) {
      steps_.emplace_back(RowStep{operand(value), stride(value), {.wide = define_wide(value)}});
    }
    return values_[value].wide;
  }

  std::vector<Step> take_steps() { return std::move(steps_); }

 private:
  struct Storage {
    float* wide = nullptr;
    Bf16* narrow = nullptr;
    float* squares = nullptr;  // set if the reader must finish `norm`; see Product
    Norm norm;
    std::vector<std::pair<int64_t, std::byte*>> buffers;
  };

  int stride(Value value) const { return padded(graph_.widths[value]); }

  template <class T>
  T* take(Value owner, int row_values) {
    const int64_t bytes = int64_t{rows_} * row_values * static_cast<int64_t>(sizeof(T));
    auto spare = spare_.extract(bytes);
    std::byte* buffer = spare ? spare.mapped() : scratch_.take(bytes);
    values_[owner].buffers.emplace_back(bytes, buffer);
    return reinterpret_cast<T*>(buffer);
  }

  void release(Value value) {
    spare_.insert(values_[value].buffers.begin(), values_[value].buffers.end());
    values_[value].buffers.clear();
  }

  float* define_wide(Value value) { return values_[value].wide = take<float>(value, stride(value)); }
  Bf16* define_narrow(Value value) { return values_[value].narrow = take<Bf16>(value, stride(value)); }

  const Bf16* narrow(Value value) {
    if (values_[value].narrow == nullptr) {
      steps_.emplace_back(RowStep{operand(value), stride(value), {.narrow = define_narrow(value)}});
    }
    return values_[value].narrow;
  }

  /// The node `ahead` places after those already lowered, if it is an `Op` that reads `value`.
  template <class Op>
  const Node* reader(Value value, size_t ahead = 0) const {
    if (next_ + ahead >= graph_.nodes.size()) return nullptr;
    const Node& node = graph_.nodes[next_ + ahead];
    const bool reads = std::find(node.inputs.begin(), node.inputs.end(), value) != node.inputs.end();
    return reads && std::holds_alternative<Op>(node.op) ? &node : nullptr;
  }

  template <class Op>
  void lower(const Op& /*op*/, const Node& /*node*/) {
    fail(ErrorCode::unsupported, "the CUDA device runs dense models only");
  }

  void lower(const op::Embed& op, const Node& node) {
    steps_.emplace_back(
        EmbedStep{constants_.matrix({{op.table}}, padded(op.table->rows())), define_wide(node.output)});
  }

  void lower(const op::Norm& op, const Node& node) {
    steps_.emplace_back(RowStep{operand(node.inputs[0]),
                                stride(node.output),
                                {.norm = constants_.norm(op.norm), .narrow = define_narrow(node.output)}});
  }

  void lower(const op::Add& /*op*/, const Node& node) {
    const float* residual = wide(node.inputs[0]);
    steps_.emplace_back(RowStep{operand(node.inputs[1]),
                                stride(node.output),
                                {.residual = residual, .wide = define_wide(node.output)}});
  }

  void lower(const op::GatedLinear& op, const Node& node) {
    Product product =
        begin_product(node, {{op.gate, {0, true}}, {op.up, {8, true}}}, 2 * stride(node.output));
    product.gated = true;
    product.output.narrow = define_narrow(node.output);
    steps_.emplace_back(product);
  }

  void lower(const op::Linear& op, const Node& node) {
    std::vector<std::pair<Projection, RowPlacement>> parts;
    int first = 0;
    for (const Projection& part : op.parts) {
      parts.push_back({part, {first}});
      first += part.weight->rows();
    }
    Product product = begin_product(node, parts, stride(node.output));
    if (const Node* add = reader<op::Add>(node.output); add != nullptr && uses_[node.output] == 1) {
      fuse_sum(product, *add, node.output);
    } else if (node.output == graph_.result) {
      product.output.wide = define_wide(node.output);
    } else {
      product.output.narrow = define_narrow(node.output);
    }
    steps_.emplace_back(product);
  }

  Product begin_product(const Node& node, const std::vector<std::pair<Projection, RowPlacement>>& parts,
                        int rows) {
    std::vector<Part> weights;
    std::vector<Part> biases;
    for (const auto& [projection, placement] : parts) {
      weights.push_back({projection.weight, placement});
      if (projection.bias) biases.push_back({projection.bias, placement});
    }
    Product product{.matrix = constants_.matrix(weights, rows), .input = narrow(node.inputs[0])};
    product.input_squares = values_[node.inputs[0]].squares;
    product.input_norm = values_[node.inputs[0]].norm;
    if (!biases.empty()) product.output.bias = constants_.floats(std::vector<float>(rows), biases);
    return product;
  }

  /// Takes in the next node, an addition, and the one after it if that is a norm which only a product reads.
  void fuse_sum(Product& product, const Node& add, Value own) {
    ++next_;
    product.output.residual = wide(add.inputs[add.inputs[0] == own ? 1 : 0]);
    product.output.wide = define_wide(add.output);
    const Node* norm = reader<op::Norm>(add.output);
    if (norm == nullptr || uses_[norm->output] != 1) return;
    const Value normed = norm->output;
    if (reader<op::Linear>(normed, 1) == nullptr && reader<op::GatedLinear>(normed, 1) == nullptr) return;
    ++next_;
    product.output.norm = values_[normed].norm = constants_.norm(std::get<op::Norm>(norm->op).norm);
    product.output.narrow = define_narrow(normed);
    product.squares = values_[normed].squares = take<float>(normed, stride(normed) / kTileRows);
  }

  void lower(const op::Attention& op, const Node& node) {
    const KvCache& cache = plan_.caches[op.cache];
    const Rope& rope = plan_.ropes[op.rope];
    if (rope.frequencies.size() % 2 != 0) {
      fail(ErrorCode::unsupported, "CUDA needs RoPE to cover a multiple of 4 channels, not {}",
           2 * rope.frequencies.size());
    }
    const Bf16* input = narrow(node.inputs[0]);
    const int output_stride = stride(node.output);
    // The kernels leave padding alone, so a padded output gets a buffer that nothing else ever writes.
    if (output_stride == graph_.widths[node.output]) {
      define_narrow(node.output);
    } else {
      values_[node.output].narrow = scratch_.take<Bf16>(int64_t{rows_} * output_stride);
    }
    steps_.emplace_back(Attention{.cache = program_.caches[op.cache],
                                  .heads = op.heads,
                                  .head_size = cache.head_size,
                                  .window = plan_.groups[cache.group].window,
                                  .scale = op.scale * std::numbers::log2e_v<float>,
                                  .query_norm = constants_.norm(op.query_norm),
                                  .key_norm = constants_.norm(op.key_norm),
                                  .frequencies = constants_.floats(rope.frequencies),
                                  .frequency_count = static_cast<int>(rope.frequencies.size()),
                                  .magnitude = rope.magnitude,
                                  .input = input,
                                  .input_stride = stride(node.inputs[0]),
                                  .output = values_[node.output].narrow,
                                  .output_stride = output_stride});
  }

  const Plan& plan_;
  const Graph& graph_;
  int rows_;
  const Program& program_;
  Constants& constants_;
  Arena& scratch_;
  std::vector<int> last_uses_;
  std::vector<int> uses_;
  std::vector<Storage> values_;
  std::multimap<int64_t, std::byte*> spare_;  // by size
  std::vector<Step> steps_;
  size_t next_ = 0;  // the first node not yet lowered
};

PagedCache place_cache(const KvCache& cache, bool int8, int pages, Arena& arena) {
  if (cache.head_size > kLargestHead || cache.head_size % 4 != 0) {
    fail(ErrorCode::unsupported, "CUDA needs a head size of at most {} that 4 divides, not {}", kLargestHead,
         cache.head_size);
  }
  const int channels = std::max(64, static_cast<int>(std::bit_ceil(static_cast<unsigned>(cache.head_size))));
  PagedCache paged{nullptr, cache.kv_heads, channels, int8, cache.group};
  paged.data = arena.take(pages * paged.page_bytes());
  return paged;
}

void place_attention_scratch(Program& program, int rows, int segments, Arena& scratch) {
  int64_t queries = 0;
  int64_t partials = 0;
  int blocks = 1;
  for (const Step& step : program.decoder) {
    if (const auto* attention = std::get_if<Attention>(&step)) {
      queries = std::max<int64_t>(queries, attention->heads * attention->cache.channels);
      partials = std::max<int64_t>(partials, attention->heads * attention->partial_floats());
      blocks = std::max(blocks, attention->decode_blocks());
    }
  }
  // Beyond 64 splits of one row, merging them costs more than they save.
  program.target_splits = std::clamp(2 * Queue::on(nullptr).multiprocessors / blocks, 1, 64);
  program.queries = scratch.take<Bf16>(rows * queries);
  program.partials = scratch.take<float>((segments + program.target_splits) * partials);
  program.arrivals = scratch.take<int32_t>(int64_t{rows} * blocks);
}

void place_product_scratch(Program& program, int rows, int readouts, Arena& scratch) {
  int64_t raw_values = 0;
  int64_t values = 0;
  int64_t quantized_values = 0;
  for (const auto& [steps, count] : {std::pair{&program.decoder, rows}, std::pair{&program.head, readouts}}) {
    for (const Step& step : *steps) {
      const auto* product = std::get_if<Product>(&step);
      if (product == nullptr) continue;
      const Matrix& matrix = product->matrix;
      const int64_t size = int64_t{matrix.rows} * matrix.columns;
      if (!product->plain()) raw_values = std::max(raw_values, int64_t{count} * matrix.rows);
      values += size;
      if (matrix.bits == 16) continue;
      quantized_values += size;
      const int64_t piece = std::max(kMostExpandedValues, int64_t{kPadding} * matrix.columns);
      program.expanded_values = std::max(program.expanded_values, std::min(size, piece));
    }
  }
  program.own_product_rows = 2 * quantized_values > values ? kOwnRowsQuantized : kOwnRowsFloat;
  program.raw_product = scratch.take<Bf16>(raw_values);
  program.expanded = scratch.take<Bf16>(program.expanded_values);
  program.workspace_bytes = std::min(kMostWorkspaceBytes, values);
  program.workspace = scratch.take(program.workspace_bytes);
}

}  // namespace

Matrix common_layout(const std::vector<const Weight*>& weights) {
  Matrix matrix{.bits = 4, .scales_per_unit = 1};
  for (const Weight* weight : weights) {
    const WeightFormat& format = weight->format();
    if (!format.quantized()) return {};
    if (format.bits > 4) matrix.bits = 8;
    if (format.group < kUnitColumns) matrix.scales_per_unit = 2;
  }
  return matrix;
}

Program lower(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages,
              Layout& layout) {
  Program program{.groups = plan.groups, .vocabulary = plan.vocabulary_size()};
  for (const KvCache& cache : plan.caches) {
    program.caches.push_back(place_cache(cache, options.int8_cache, pages[cache.group], layout.caches));
  }
  // Row counts are rounded up when a step runs, never past a multiple of the padding.
  const int rows = padded(options.limits.rows);
  const int readouts = padded(options.limits.readouts);
  Constants constants(layout.weights, layout.contents);
  GraphLowering decoder(plan, plan.decoder, rows, program, constants, layout.scratch);
  decoder.lower_nodes();
  GraphLowering head(plan, plan.head, readouts, program, constants, layout.scratch);
  head.gather(decoder.operand(plan.decoder.result));
  head.lower_nodes();
  program.logits = head.wide(plan.head.result);
  program.decoder = decoder.take_steps();
  program.head = head.take_steps();

  program.last_samples = layout.scratch.take<Token>(options.limits.segments);
  program.device_caches = layout.scratch.take<PagedCache>(std::ssize(program.caches));
  place_attention_scratch(program, rows, padded(options.limits.segments), layout.scratch);
  place_product_scratch(program, rows, readouts, layout.scratch);
  return program;
}

}  // namespace ingot::cuda
