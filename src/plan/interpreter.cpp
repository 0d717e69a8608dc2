#include "plan/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.hpp"
#include "plan/sampler.hpp"

namespace ingot {
namespace {

using Row = std::vector<float>;
using Rows = std::vector<Row>;

float dot(const float* a, const float* b, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return static_cast<float>(sum);
}

void normalize(std::span<float> x, const RmsNorm& norm) {
  if (!norm.weight) return;
  const Row weight = read_floats(*norm.weight);
  const float rms =
      std::sqrt(dot(x.data(), x.data(), x.size()) / static_cast<float>(x.size()) + norm.epsilon);
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] / rms * weight[i];
}

void rotate(std::span<float> head, const Rope& rope, int position) {
  const size_t pairs = rope.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(position) * rope.frequencies[i];
    const float cosine = std::cos(angle) * rope.magnitude;
    const float sine = std::sin(angle) * rope.magnitude;
    const float a = head[i];
    const float b = head[i + pairs];
    head[i] = a * cosine - b * sine;
    head[i + pairs] = b * cosine + a * sine;
  }
}

/// Appends the projection of each row of `x` to that row of `out`.
void project(const Rows& x, const Projection& projection, Rows& out) {
  const Weight& weight = *projection.weight;
  const Row bias = projection.bias ? read_floats(*projection.bias) : Row(weight.rows());
  Row line(weight.columns());
  for (int n = 0; n < weight.rows(); ++n) {
    read_floats(weight, n, 1, line.data());
    for (size_t r = 0; r < x.size(); ++r)
      out[r].push_back(dot(x[r].data(), line.data(), line.size()) + bias[n]);
  }
}

class Interpretation final : public Executable {
 public:
  Interpretation(Plan plan, const CompileOptions& options, int page_tokens)
      : plan_(std::move(plan)),
        page_tokens_(page_tokens),
        caches_(plan_.caches.size()),
        last_samples_(options.limits.segments) {}

  int depth() const override { return 2; }

  Ticket submit(const Batch& batch) override {
    copy_pages(batch.copies);
    std::vector<int> first_rows;
    places_.clear();
    for (const Segment& segment : batch.segments) {
      first_rows.push_back(static_cast<int>(places_.size()));
      for (int i = 0; i < segment.length; ++i) {
        const Token token = batch.tokens[places_.size()];
        places_.push_back(
            {&segment, segment.position + i, token == kLastSample ? last_samples_[segment.slot] : token});
      }
    }
    const Rows hidden = run(plan_.decoder, {});
    Rows chosen;
    for (const Readout& readout : batch.readouts) {
      chosen.push_back(hidden[first_rows[readout.segment] + readout.offset]);
    }
    Rows logits = run(plan_.head, std::move(chosen));
    StepResult& result = results_[++last_ticket_];
    for (const Readout& readout : batch.readouts) {
      const int row = first_rows[readout.segment] + readout.offset;
      const Place& place = places_[row];
      const Token uncounted = batch.tokens[row] == kLastSample ? place.token : kNoToken;
      result.push_back(read_out(logits[result.size()], readout, place.position, uncounted));
      if (readout.target == kNoToken)
        last_samples_[place.segment->slot] = std::max(result.back().token.token, 0);
    }
    return last_ticket_;
  }

  StepResult wait(Ticket ticket) override { return std::move(results_.extract(ticket).mapped()); }

 private:
  struct Place {
    const Segment* segment;
    int position;
    Token token;
  };
  using Pages = std::map<PageId, Rows>;  // a row of [keys | values] for each token

  void copy_pages(const std::vector<PageCopy>& copies) {
    for (size_t cache = 0; cache < caches_.size(); ++cache) {
      for (const PageCopy& copy : copies) {
        if (copy.group == plan_.caches[cache].group) caches_[cache][copy.to] = caches_[cache][copy.from];
      }
    }
  }

  Row& cached(int cache, const Segment& segment, int position) {
    Rows& page = caches_[cache][segment.pages[plan_.caches[cache].group][position / page_tokens_]];
    page.resize(page_tokens_);
    return page[position % page_tokens_];
  }

  Rows run(const Graph& graph, Rows input) {
    std::vector<Rows> values(graph.widths.size());
    values[0] = std::move(input);
    for (const Node& node : graph.nodes) {
      std::vector<Rows> inputs;
      for (const Value value : node.inputs) inputs.push_back(values[value]);
      values[node.output] = std::visit([&](const auto& op) { return this->apply(op, inputs); }, node.op);
    }
    return values[graph.result];
  }

  Rows apply(const op::Embed& op, std::vector<Rows>& /*inputs*/) const {
    Rows out(places_.size(), Row(op.table->columns()));
    for (size_t r = 0; r < out.size(); ++r) read_floats(*op.table, places_[r].token, 1, out[r].data());
    return out;
  }

  static Rows apply(const op::Norm& op, std::vector<Rows>& inputs) {
    for (Row& row : inputs[0]) normalize(row, op.norm);
    return inputs[0];
  }

  static Rows apply(const op::Linear& op, std::vector<Rows>& inputs) {
    Rows out(inputs[0].size());
    for (const Projection& part : op.parts) project(inputs[0], part, out);
    return out;
  }

  static Rows apply(const op::GatedLinear& op, std::vector<Rows>& inputs) {
    Rows gate(inputs[0].size());
    Rows up(inputs[0].size());
    project(inputs[0], op.gate, gate);
    project(inputs[0], op.up, up);
    for (size_t r = 0; r < up.size(); ++r) {
      for (size_t i = 0; i < up[r].size(); ++i) up[r][i] *= gate[r][i] / (1 + std::exp(-gate[r][i]));
    }
    return up;
  }

  static Rows apply(const op::Add& /*op*/, std::vector<Rows>& inputs) {
    for (size_t r = 0; r < inputs[0].size(); ++r) {
      for (size_t i = 0; i < inputs[0][r].size(); ++i) inputs[0][r][i] += inputs[1][r][i];
    }
    return inputs[0];
  }

  Rows apply(const op::Attention& op, std::vector<Rows>& inputs) {
    const KvCache& cache = plan_.caches[op.cache];
    const size_t size = cache.head_size;
    Rows& qkv = inputs[0];
    for (size_t r = 0; r < qkv.size(); ++r) {
      for (int h = 0; h < op.heads + cache.kv_heads; ++h) {
        const auto head = std::span(qkv[r]).subspan(h * size, size);
        normalize(head, h < op.heads ? op.query_norm : op.key_norm);
        rotate(head, plan_.ropes[op.rope], places_[r].position);
      }
      const auto keys_and_values = std::span(qkv[r]).subspan(op.heads * size);
      cached(op.cache, *places_[r].segment, places_[r].position)
          .assign(keys_and_values.begin(), keys_and_values.end());
    }
    Rows out(qkv.size(), Row(op.heads * size));
    for (size_t r = 0; r < qkv.size(); ++r) {
      for (int h = 0; h < op.heads; ++h) {
        attend(op, places_[r], h / (op.heads / cache.kv_heads), &qkv[r][h * size], &out[r][h * size]);
      }
    }
    return out;
  }

  void attend(const op::Attention& op, const Place& place, int kv_head, const float* query, float* out) {
    const KvCache& cache = plan_.caches[op.cache];
    const size_t size = cache.head_size;
    const int window = plan_.groups[cache.group].window;
    const int first = window > 0 ? std::max(0, place.position - window + 1) : 0;
    Row weights;
    for (int k = first; k <= place.position; ++k) {
      weights.push_back(op.scale * dot(query, &cached(op.cache, *place.segment, k).at(kv_head * size), size));
    }
    const float largest = *std::max_element(weights.begin(), weights.end());
    float total = 0;
    for (float& weight : weights) total += weight = std::exp(weight - largest);
    for (int k = first; k <= place.position; ++k) {
      const float* value = &cached(op.cache, *place.segment, k)[(cache.kv_heads + kv_head) * size];
      for (size_t i = 0; i < size; ++i) out[i] += weights[k - first] / total * value[i];
    }
  }

  Plan plan_;
  int page_tokens_;
  std::vector<Pages> caches_;
  std::vector<Token> last_samples_;
  std::vector<Place> places_;  // of each row of the running step
  std::map<Ticket, StepResult> results_;
  Ticket last_ticket_ = 0;
};

class Interpreter final : public Device {
 public:
  explicit Interpreter(int page_tokens) : page_tokens_(page_tokens) {}

  std::string name() const override { return "interpreter"; }
  int64_t free_bytes() const override { return int64_t{1} << 30; }
  double measure_bandwidth() const override { fail(ErrorCode::unsupported, "the interpreter is not timed"); }
  StepLimits preferred_limits() const override { return {.rows = 512, .segments = 16, .readouts = 512}; }
  std::string kernel_for(const Weight& /*weight*/) const override { return "plain f32 (slow)"; }

  Footprint footprint(const Plan& plan, const CompileOptions& /*options*/) const override {
    Footprint footprint{.pages = std::vector<PageShape>(plan.groups.size(), {page_tokens_, 0})};
    for (const KvCache& cache : plan.caches) {
      footprint.pages[cache.group].bytes += int64_t{8} * cache.kv_heads * cache.head_size * page_tokens_;
    }
    return footprint;
  }

  std::unique_ptr<Executable> compile(const Plan& plan, const CompileOptions& options,
                                      const std::vector<int>& /*pages*/,
                                      const Monitor& /*monitor*/) const override {
    return std::make_unique<Interpretation>(plan, options, page_tokens_);
  }

 private:
  int page_tokens_;
};

}  // namespace

std::unique_ptr<Device> make_interpreter(int page_tokens) {
  return std::make_unique<Interpreter>(page_tokens);
}

}  // namespace ingot
