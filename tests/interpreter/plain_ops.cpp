#include "interpreter/plain_ops.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace ingot::plain {
namespace {

/// Several sums round less than one, and let the compiler vectorize: the device tests spend their time here.
float dot(const float* a, const float* b, size_t count) {
  constexpr size_t kSums = 8;
  float sums[kSums] = {};
  for (; count >= kSums; count -= kSums, a += kSums, b += kSums) {
    for (size_t i = 0; i < kSums; ++i) sums[i] += a[i] * b[i];
  }
  return std::inner_product(a, a + count, b, std::reduce(sums, sums + kSums));
}

void add_scaled(float* sums, const float* x, float factor, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] += factor * x[i];
}

void multiply(std::span<float> x, float factor) {
  for (float& value : x) value *= factor;
}

float sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

/// `activation(gate) * x`.
float gated(Activation activation, float gate, float x, float limit = 0) {
  if (activation == Activation::silu) return gate * sigmoid(gate) * x;
  if (activation == Activation::sigmoid) return sigmoid(gate) * x;
  if (activation == Activation::relu) return std::max(gate, 0.0F) * x;
  if (activation == Activation::gelu_erf)
    return gate / 2 * (1 + std::erf(gate / std::numbers::sqrt2_v<float>)) * x;
  if (activation == Activation::gelu_tanh) {
    return gate / 2 * (1 + std::tanh(0.7978845608F * (gate + 0.044715F * gate * gate * gate))) * x;
  }
  const float capped = std::min(gate, limit);
  return capped * sigmoid(1.702F * capped) * (std::clamp(x, -limit, limit) + 1);
}

void softmax(Row& x) {
  const float largest = *std::max_element(x.begin(), x.end());
  float total = 0;
  for (float& value : x) total += value = std::exp(value - largest);
  multiply(x, 1 / total);
}

/// Norms each run of the weight's width, in so many groups.
void normalize(std::span<float> x, const RmsNorm& norm, int groups = 1) {
  if (!norm.weight) return;
  const Row weight = read_floats(*norm.weight);
  const size_t size = weight.size() / groups;
  for (size_t first = 0; first < x.size(); first += size) {
    const float mean = dot(&x[first], &x[first], size) / static_cast<float>(size);
    const float root = std::sqrt(mean + norm.epsilon);
    for (size_t i = first; i < first + size; ++i) x[i] *= weight[i % weight.size()] / root;
  }
}

void rotate(std::span<float> head, const Rope& rope, const Place& place) {
  const size_t pairs = rope.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(place[rope.axes.empty() ? 0 : rope.axes[i]]) * rope.frequencies[i];
    const float cosine = std::cos(angle) * rope.magnitude;
    const float sine = std::sin(angle) * rope.magnitude;
    const float a = head[i];
    const float b = head[i + pairs];
    head[i] = a * cosine - b * sine;
    head[i + pairs] = b * cosine + a * sine;
  }
}

/// With the matrix `index` of the `count` that `projection` holds.
Rows project(const Rows& x, const Projection& projection, int index = 0, int count = 1) {
  const Weight& weight = *projection.weight;
  const Row bias = projection.bias ? read_floats(*projection.bias) : Row(weight.rows());
  const int outputs = weight.rows() / count;
  Rows out(x.size(), Row(outputs));
  Row line(weight.columns());
  for (int n = 0; n < outputs && !x.empty(); ++n) {
    read_floats(weight, index * outputs + n, 1, line.data());
    for (size_t r = 0; r < x.size(); ++r)
      out[r][n] = dot(x[r].data(), line.data(), line.size()) + bias[index * outputs + n];
  }
  return out;
}

/// Likewise, with the update for each row's adapter.
Rows project_adapted(const Rows& x, const Projection& projection, const std::vector<int32_t>& adapters) {
  Rows out = project(x, projection);
  for (const LowRank& update : projection.updates) {
    const Rows changes = project(project(x, {update.down}), {update.up});
    for (size_t r = 0; r < x.size(); ++r) {
      if (adapters.at(r) == update.adapter) add_scaled(out[r].data(), changes[r].data(), 1, out[r].size());
    }
  }
  return out;
}

/// The indices of so many of the largest, best first. Ties go to the lower one.
std::vector<int> largest(const Row& values, int count) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto rest = order.begin(); rest != order.begin() + count; ++rest) {
    const auto best =
        std::max_element(rest, order.end(), [&](int a, int b) { return values[a] < values[b]; });
    std::rotate(rest, best, best + 1);
  }
  order.resize(count);
  return order;
}

/// What a sigmoid router chooses by.
Row merits_of(const SigmoidScores& rule, Row scores) {
  if (rule.bias) add_scaled(scores.data(), read_floats(*rule.bias).data(), 1, scores.size());
  if (rule.groups == 1) return scores;
  const auto size = std::ssize(scores) / rule.groups;
  Row sums;
  for (auto first = scores.begin(); first != scores.end(); first += size) {
    const std::vector<int> best = largest({first, first + size}, 2);
    sums.push_back(first[best[0]] + first[best[1]]);
  }
  Row merits(scores.size(), -INFINITY);
  for (const int group : largest(sums, rule.open_groups))
    std::copy_n(scores.begin() + group * size, size, merits.begin() + group * size);
  return merits;
}

/// Each chosen expert with its weight.
std::vector<std::pair<int, float>> route(const Router& router, const Row& logits) {
  Row scores = logits;
  if (router.sigmoid) {
    std::ranges::transform(logits, scores.begin(), sigmoid);
  } else {
    softmax(scores);
  }
  const std::vector<int> experts =
      largest(router.sigmoid ? merits_of(*router.sigmoid, scores) : logits, router.chosen);
  float total = router.sigmoid ? router.sigmoid->epsilon : 0;
  for (const int expert : experts) total += scores[expert];
  const Row scales = router.scales ? read_floats(*router.scales) : Row(logits.size(), 1);
  std::vector<std::pair<int, float>> chosen;
  for (const int expert : experts)
    chosen.emplace_back(expert, scores[expert] / (router.renormalize ? total : 1) * scales[expert]);
  return chosen;
}

/// Of the first channels of `input`.
Row convolve(const Convolution& convolution, const Row& input, Rows& inputs, size_t dilation = 1) {
  const int taps = convolution.weights->columns();
  Row out = convolution.bias ? read_floats(*convolution.bias) : Row(convolution.weights->rows());
  inputs.resize((taps - 1) * dilation, Row(out.size()));
  inputs.push_back(input);
  const Row weights = read_floats(*convolution.weights);
  for (size_t c = 0; c < out.size(); ++c) {
    for (int tap = 0; tap < taps; ++tap) out[c] += weights[c * taps + tap] * inputs[tap * dilation][c];
  }
  inputs.erase(inputs.begin());
  return out;
}

/// The queries, keys and values of one token, after the convolution and silu.
Row mix(const op::GatedDelta& op, const Row& input, Rows& inputs) {
  Row out = convolve(op.convolution, input, inputs);
  for (float& value : out) value *= sigmoid(value);
  return out;
}

float softplus(float x) {
  return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
}

/// `activation(gate(x)) * up(x)`, with the matrices `index` of `count`.
/// `product` gives the results of a projection.
template <class Product>
Rows combine_gated(const op::GatedLinear& op, float limit, const Product& product) {
  Rows up = product(op.up);
  const Rows gate = op.gate.weight ? product(op.gate) : up;
  for (size_t r = 0; r < up.size(); ++r) {
    for (size_t i = 0; i < up[r].size(); ++i) up[r][i] = gated(op.activation, gate[r][i], up[r][i], limit);
  }
  return up;
}

Rows project_gated(const Rows& x, const op::GatedLinear& op, float limit = 0, int index = 0, int count = 1) {
  return combine_gated(op, limit, [&](const Projection& part) { return project(x, part, index, count); });
}

}  // namespace

Row apply(const op::Embed& op, Token token) {
  Row out(op.table->columns());
  read_floats(*op.table, token, 1, out.data());
  multiply(out, op.scale);
  return out;
}

Row apply(const op::Norm& op, const Row& x, const Row& /*same*/) {
  Row out = x;
  normalize(out, op.norm, op.groups);
  return out;
}

Row apply(const op::Activate& op, const Row& x, const Row& /*same*/) {
  Row out(x.size() - op.dropped);
  for (size_t i = 0; i < out.size(); ++i) out[i] = gated(op.activation, x[i], 1);
  return out;
}

Row apply(const op::ReadStreams& op, const Row& gates, const Row& x) {
  Row out(x.size() / op.streams);
  for (size_t i = 0; i < x.size(); ++i) out[i % out.size()] += sigmoid(gates[i]) * x[i];
  return out;
}

Row apply(const op::WriteStreams& op, Row x, const Row& y, const Row& logits) {
  for (int c = 0; c < op.streams; ++c)
    add_scaled(&x[c * y.size()], y.data(), 2 * sigmoid(logits[logits.size() - op.streams + c]), y.size());
  return x;
}

Row apply(const op::MatchStreams& op, const Row& queries, const Row& keys, const Row& y) {
  const size_t width = y.size();
  Row out(op.streams * width);
  for (size_t first = 0; first < out.size(); first += width) {
    const float score = dot(&queries[first], &keys[first], width) / std::sqrt(static_cast<float>(width));
    const float root = score == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(score), 1e-6F)), score);
    add_scaled(&out[first], y.data(), sigmoid(root), width);
  }
  return out;
}

Row apply(const op::Gate& op, const Row& gate, const Row& x) {
  Row out(gate.size() == 1 ? x.size() : gate.size());
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = gated(op.activation, gate[i % gate.size()], x[op.first_column + i]);
  return out;
}

Row apply(const op::Add& op, const Row& a, const Row& b) {
  Row out(a.size());
  for (size_t i = 0; i < out.size(); ++i) out[i] = (a[i] + b[i]) * op.scale;
  return out;
}

Rows apply(const op::Linear& op, const Rows& x, const std::vector<int32_t>& adapters) {
  Rows out(x.size());
  for (const Projection& part : op.parts) {
    const Rows results = project_adapted(x, part, adapters);
    for (size_t r = 0; r < x.size(); ++r) {
      for (const float z : results[r])
        out[r].push_back(op.soft_cap != 0 ? op.soft_cap * std::tanh(z / op.soft_cap) : z);
    }
  }
  return out;
}

Rows apply(const op::GatedLinear& op, const Rows& x, const std::vector<int32_t>& adapters) {
  return combine_gated(op, 0, [&](const Projection& part) { return project_adapted(x, part, adapters); });
}

Rows apply(const op::Experts& op, const Rows& x, const Rows& router_input) {
  std::vector<std::vector<std::pair<size_t, float>>> takers(op.count());  // rows and their weights
  const Rows logits = project(router_input, op.router.logits);
  for (size_t r = 0; r < x.size(); ++r) {
    for (const auto& [expert, weight] : route(op.router, logits[r])) takers[expert].emplace_back(r, weight);
  }
  Rows out(x.size(), Row(op.output_width()));
  for (int expert = 0; expert < op.count(); ++expert) {
    Rows taken;
    for (const auto& taker : takers[expert]) taken.push_back(x[taker.first]);
    const Rows inner = project_gated(taken, {op.gate, op.up, op.activation}, op.limit, expert, op.count());
    const Rows results = project(inner, op.down, expert, op.count());
    for (size_t i = 0; i < results.size(); ++i) {
      const auto [row, weight] = takers[expert][i];
      add_scaled(out[row].data(), results[i].data(), weight, results[i].size());
    }
  }
  if (op.shared) {
    const Rows results = project(project_gated(x, op.shared->inner), op.shared->down);
    const Rows logit = op.shared->logit.weight ? project(router_input, op.shared->logit) : Rows();
    for (size_t r = 0; r < x.size(); ++r)
      add_scaled(out[r].data(), results[r].data(), logit.empty() ? 1 : sigmoid(logit[r][0]), out[r].size());
  }
  return out;
}

Rows apply(const op::HeadLinear& op, const Rows& x) {
  const Row weights = read_floats(*op.weight);
  const size_t inputs = op.weight->columns();
  const size_t outputs = op.weight->rows() / op.heads;
  Rows out;
  for (const Row& row : x) {
    Row& result = out.emplace_back();
    for (int h = 0; h < op.heads; ++h) {
      const float* head = &row.at(h * (op.passed + inputs));
      result.insert(result.end(), head, head + op.passed);
      for (size_t i = 0; i < outputs; ++i)
        result.push_back(dot(head + op.passed, &weights[(h * outputs + i) * inputs], inputs));
    }
  }
  return out;
}

Row gather(Gathering gathering, std::span<const Row> rows) {
  Row out = rows.back();
  if (gathering == Gathering::row) return out;
  for (const Row& row : rows.first(rows.size() - 1)) {
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = gathering == Gathering::max ? std::max(out[i], row[i]) : out[i] + row[i];
  }
  if (gathering == Gathering::mean) multiply(out, 1 / static_cast<float>(rows.size()));
  return out;
}

Row prepare_heads(const op::Attention& op, const KvCache& cache, const Rope& rope, const Place& place,
                  Row& input) {
  const size_t size = cache.head_size;
  const int kv_heads = op.stores ? cache.kv_heads : 0;
  for (int h = 0; h < op.heads + cache.sides() * kv_heads; ++h) {
    const auto head = std::span(input).subspan(h * size, size);
    const bool value = h >= op.heads + kv_heads;
    normalize(head, value ? op.value_norm : h < op.heads ? op.query_norm : op.key_norm);
    if (h >= op.heads && cache.latent > 0) normalize(head.last(cache.latent), op.value_norm);
    if (!value) rotate(head, rope, place);
    if (h < op.heads) multiply(head, op.growth.at(place[0]));
  }
  const auto entry = std::span(input).subspan(op.heads * size, cache.sides() * size * kv_heads);
  return {entry.begin(), entry.end()};
}

Row attend(const op::Attention& op, const KvCache& cache, const Row& input,
           const std::vector<const Row*>& seen) {
  const size_t size = cache.head_size;
  const Row sinks = op.sinks ? read_floats(*op.sinks) : Row();
  const size_t value_size = cache.value_size();
  Row out(op.heads * value_size);
  for (int h = 0; h < op.heads; ++h) {
    const int kv_head = h / (op.heads / cache.kv_heads);
    Row weights;
    for (const Row* entry : seen)
      weights.push_back(op.scale * dot(&input[h * size], &entry->at(kv_head * size), size));
    if (op.sinks) weights.push_back(sinks[h]);
    softmax(weights);
    const size_t value_at =
        cache.latent > 0 ? (kv_head + 1) * size - value_size : (cache.kv_heads + kv_head) * size;
    for (size_t k = 0; k < seen.size(); ++k)
      add_scaled(&out[h * value_size], &(*seen[k])[value_at], weights[k], value_size);
  }
  for (size_t i = 0; i < out.size() && op.gated; ++i) out[i] *= sigmoid(input[input.size() - out.size() + i]);
  return out;
}

Rows apply(const op::Patches& op, const Picture& picture, const PatchShape& shape) {
  const PatchGrid grid = grid_of(picture, shape);
  Rows out(grid.patches());
  for (int patch = 0; patch < grid.patches(); ++patch) {
    const auto [column, row] = grid.place(patch);
    for (int y = row * shape.pixels; y < (row + 1) * shape.pixels; ++y) {
      const uint8_t* line =
          &picture.pixels[(int64_t{y} * picture.width + int64_t{column} * shape.pixels) * 3];
      for (int i = 0; i < shape.pixels * 3; ++i)
        out[patch].push_back(static_cast<float>(line[i]) * op.scale[i % 3] + op.offset[i % 3]);
    }
  }
  return out;
}

Rows apply(const op::Locate& op, Rows x, const PatchGrid& grid) {
  Row line(op.table->columns());
  for (int patch = 0; patch < grid.patches(); ++patch) {
    for (const TableTap& tap : position_taps(op.side, op.square, grid, patch)) {
      read_floats(*op.table, tap.row, 1, line.data());
      add_scaled(x[patch].data(), line.data(), tap.weight, line.size());
    }
  }
  return x;
}

Rows apply(const op::LayerNorm& op, Rows x, const PatchGrid& /*grid*/) {
  const Row bias = read_floats(*op.bias);
  for (Row& row : x) {
    const auto mean =
        static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0) / static_cast<double>(row.size()));
    for (float& value : row) value -= mean;
    normalize(row, {op.weight, op.epsilon});
    row = apply(op::Add{}, row, bias);
  }
  return x;
}

Rows apply(const op::Clamp& op, Rows x, const PatchGrid& /*grid*/) {
  for (Row& row : x) {
    for (float& value : row) value = std::min(std::max(value, op.low), op.high);
  }
  return x;
}

Rows apply(const op::PatchAttention& op, Rows x, const PatchGrid& grid) {
  const size_t size = op.head_size;
  const Rope by_column{op.by_column()};
  Rope rope{op.frequencies};
  if (!op.halves) {
    rope.frequencies.insert(rope.frequencies.end(), op.by_column().begin(), op.by_column().end());
    rope.axes.resize(size / 4, 1);
    rope.axes.resize(size / 2, 0);
  }
  Rows entries;
  for (int patch = 0; patch < grid.patches(); ++patch) {
    const auto [column, row] = grid.place(patch);
    for (int h = 0; h < 3 * op.heads; ++h) {
      const auto head = std::span(x[patch]).subspan(h * size, size);
      normalize(head, h < op.heads ? op.query_norm : h < 2 * op.heads ? op.key_norm : op.value_norm);
      if (h >= 2 * op.heads) continue;
      rotate(head, op.halves ? by_column : rope, {column, row});
      if (op.halves) rotate(head.subspan(size / 2), rope, {row});
    }
    entries.emplace_back(x[patch].begin() + int64_t{op.heads} * op.head_size, x[patch].end());
  }
  std::vector<const Row*> seen;
  for (const Row& entry : entries) seen.push_back(&entry);
  for (Row& row : x)
    row = attend({.heads = op.heads, .scale = op.scale}, {0, op.heads, op.head_size}, row, seen);
  return x;
}

Rows apply(const op::Join& /*op*/, Rows x, const PatchGrid& grid) {
  const int count = grid.block * grid.block;
  Rows out(x.size() / count);
  for (size_t r = 0; r < x.size(); ++r)
    std::copy(x[r].begin(), x[r].end(), std::back_inserter(out[r / count]));
  return out;
}

Rows apply(const op::Pool& op, Rows x, const PatchGrid& grid) {
  const int count = grid.block * grid.block;
  Rows out(x.size() / count, Row(x[0].size()));
  for (size_t r = 0; r < x.size(); ++r) out[r / count] = apply(op::Add{}, out[r / count], x[r]);
  const Row shift = op.shift ? read_floats(*op.shift) : Row(x[0].size());
  const Row gain = op.gain ? read_floats(*op.gain) : Row(x[0].size(), 1);
  for (Row& row : out) {
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = (row[i] / static_cast<float>(count) * op.scale - shift[i]) * gain[i];
  }
  return out;
}

Row advance(const op::GatedDelta& op, const Row& input, Recurrence& state) {
  const DeltaShape& sizes = op.shape;
  Row mixed = mix(op, input, state.inputs);
  const size_t size = sizes.key_size;
  for (int h = 0; h < 2 * sizes.key_heads; ++h) {
    const auto head = std::span(mixed).subspan(h * size, size);
    const float extra = h < sizes.key_heads ? static_cast<float>(size) : 1;
    multiply(head, 1 / std::sqrt((dot(head.data(), head.data(), size) + 1e-6F) * extra));
  }
  Row out(static_cast<size_t>(sizes.value_heads) * sizes.value_size);
  const float* values = &mixed[2 * size * sizes.key_heads];
  const float* z = &input[sizes.channels()];
  const float* b = z + out.size();
  const float* a = b + sizes.value_heads;
  const Row decay_logs = read_floats(*op.decay_log);
  const Row decay_biases = read_floats(*op.decay_bias);
  state.columns.resize(out.size(), Row(size));
  for (size_t c = 0; c < out.size(); ++c) {
    const size_t head = c / sizes.value_size;
    const float* query = &mixed[head / (sizes.value_heads / sizes.key_heads) * size];
    const float* key = query + size * sizes.key_heads;
    Row& column = state.columns[c];
    multiply(column, std::exp(-std::exp(decay_logs[head]) * softplus(a[head] + decay_biases[head])));
    const float change = sigmoid(b[head]) * (values[c] - dot(column.data(), key, size));
    add_scaled(column.data(), key, change, size);
    out[c] = dot(column.data(), query, size);
  }
  normalize(out, op.norm);
  for (size_t c = 0; c < out.size(); ++c) out[c] = gated(op.gate, z[c], out[c]);
  return out;
}

Row advance(const op::Mamba& op, const Row& input, Recurrence& state) {
  const op::GatedDelta& common = op.recurrence;
  const DeltaShape& sizes = common.shape;
  const Row mixed = mix(common, input, state.inputs);
  const size_t size = sizes.key_size;
  Row out(static_cast<size_t>(sizes.value_heads) * sizes.value_size);
  const float* values = &mixed[2 * size * sizes.key_heads];
  const float* z = &input[sizes.channels()];
  const float* a = z + out.size();
  const Row decay_logs = read_floats(*common.decay_log);
  const Row decay_biases = read_floats(*common.decay_bias);
  const Row skips = read_floats(*op.skip);
  state.columns.resize(out.size(), Row(size));
  for (size_t c = 0; c < out.size(); ++c) {
    const size_t head = c / sizes.value_size;
    const float* query = &mixed[head / (sizes.value_heads / sizes.key_heads) * size];
    const float time = softplus(a[head] + decay_biases[head]);
    Row& column = state.columns[c];
    multiply(column, std::exp(-std::exp(decay_logs[head]) * time));
    add_scaled(column.data(), query + size * sizes.key_heads, time * values[c], size);
    out[c] = gated(Activation::silu, z[c], dot(column.data(), query, size) + skips[head] * values[c]);
  }
  const Row weight = read_floats(*common.norm.weight);
  const size_t group = out.size() / sizes.key_heads;
  for (size_t first = 0; first < out.size(); first += group) {
    const float root =
        std::sqrt(dot(&out[first], &out[first], group) / static_cast<float>(group) + common.norm.epsilon);
    for (size_t c = first; c < first + group; ++c) out[c] *= weight[c] / root;
  }
  return out;
}

Row advance(const op::GatedConvolution& op, const Row& input, Recurrence& state) {
  const size_t width = input.size() / 3;
  Row products(width);
  for (size_t c = 0; c < width; ++c) products[c] = input[c] * input[2 * width + c];
  Row out = convolve(op.convolution, products, state.inputs);
  for (size_t c = 0; c < width; ++c) out[c] *= input[width + c];
  return out;
}

Row advance(const op::DilatedConvolution& op, const Row& input, Recurrence& state) {
  Row out = convolve(op.convolution, input, state.inputs, op.dilation);
  for (float& value : out) value *= sigmoid(value);
  return out;
}

Row advance(const op::NgramEmbed& op, Token token, Recurrence& state) {
  std::vector<Token>& tokens = state.tokens;
  tokens.insert(tokens.begin(), token);
  tokens.resize(op.multipliers.size(), op.end_token);
  const size_t width = op.table->columns();
  Row out(op.heads.size() * width);
  for (size_t h = 0; h < op.heads.size(); ++h) {
    const op::NgramEmbed::Head& head = op.heads[h];
    uint64_t hash = 0;
    for (int i = 0; i < head.tokens; ++i) hash ^= tokens[i] * op.multipliers[i];
    read_floats(*op.table, head.first_row + static_cast<int>(hash % head.rows), 1, &out[h * width]);
  }
  if (token == op.end_token) tokens.clear();
  return out;
}

Row advance(const op::ChooseBlocks& op, const BlockIndex& index, const Rope& rope, const Place& place,
            const Row& input, Recurrence& state) {
  if (state.inputs.empty()) state.first_place = place;
  state.inputs.emplace_back(input.end() - index.key_size, input.end());
  if (std::ssize(state.inputs) < index.tokens) return {};
  Row mean(index.key_size);
  for (const Row& key : state.inputs)
    add_scaled(mean.data(), key.data(), 1 / static_cast<float>(index.tokens), key.size());
  state.inputs.clear();
  normalize(mean, op.key_norm);
  rotate(mean, rope, state.first_place);
  return mean;
}

Row choose(const op::ChooseBlocks& op, const Rope& rope, const Place& place, Row input,
           const std::vector<const Row*>& keys, bool has_unfinished) {
  const size_t size = input.size() / (op.heads + 1);
  Row scores(keys.size());
  for (int h = 0; h < op.heads; ++h) {
    const auto query = std::span(input).subspan(h * size, size);
    normalize(query, op.query_norm);
    rotate(query, rope, place);
    for (size_t k = 0; k < keys.size(); ++k)
      scores[k] += std::max(dot(query.data(), keys[k]->data(), size), 0.0F);
  }
  const auto whole = static_cast<int>(keys.size());
  std::vector<int> blocks = largest(scores, std::min(op.chosen, whole));
  std::ranges::sort(blocks);
  if (has_unfinished) blocks.push_back(whole);
  blocks.resize(op.chosen + 1, -1);
  return {blocks.begin(), blocks.end()};
}

}  // namespace ingot::plain
