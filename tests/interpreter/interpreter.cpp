#include "interpreter/interpreter.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.hpp"
#include "interpreter/plain_ops.hpp"
#include "plan/sampler.hpp"

namespace ingot {
namespace {

using plain::Row;
using plain::Rows;

class Interpretation final : public Executable {
 public:
  Interpretation(Plan plan, const CompileOptions& options, int page_tokens)
      : plan_(std::move(plan)),
        page_tokens_(page_tokens),
        caches_(plan_.caches.size()),
        index_keys_(plan_.caches.size()),
        states_(plan_.states.size()),
        last_samples_(options.limits.segments) {}

  int depth() const override { return 2; }

  Ticket submit(const Batch& batch) override {
    sample();
    copy_pages(batch.copies);
    std::vector<int> first_rows;
    sites_.clear();
    adapters_.clear();
    for (const Segment& segment : batch.segments) {
      first_rows.push_back(static_cast<int>(sites_.size()));
      adapters_.insert(adapters_.end(), segment.length, segment.adapter);
      for (int i = 0; i < segment.length; ++i) {
        const Token token = batch.tokens[sites_.size()];
        sites_.push_back(
            {&segment, segment.position + i, token == kLastSample ? last_samples_[segment.slot] : token});
      }
    }
    Rows logits = batch.guesses ? run(plan_.draft.value(), {})[0] : decode(batch, first_rows);
    for (const Readout& readout : batch.readouts) {
      const int row = first_rows[readout.segment] + readout.offset;
      const Site& site = sites_[row];
      const Token uncounted = batch.tokens[row] == kLastSample ? site.token : kNoToken;
      unsampled_.push_back(
          {readout, std::move(logits[unsampled_.size()]), site.segment->slot, site.position, uncounted});
    }
    results_[++last_ticket_] = {};
    return last_ticket_;
  }

  StepResult wait(Ticket ticket) override {
    if (ticket == last_ticket_) sample();
    return std::move(results_.extract(ticket).mapped());
  }

  Features encode(const Picture& picture, int stage) override {
    const Tower& tower = plan_.tower.value();
    if (stage < tower.stages() - 1) return {};
    picture_ = &picture;
    std::vector<float> features;
    const Rows rows = run(tower.graph, {})[0];
    for (const Row& row : rows) features.insert(features.end(), row.begin(), row.end());
    return features;
  }

 private:
  struct Site {
    const Segment* segment;
    int position;
    Token token;

    int offset() const { return position - segment->position; }
    Place place() const { return segment->place(offset()); }
    const ImageRun* image() const {
      for (const ImageRun& run : segment->images) {
        if (offset() >= run.offset && offset() < run.offset + run.length) return &run;
      }
      return nullptr;
    }
  };
  struct Unsampled {
    Readout readout;
    Row logits;
    int slot;
    int position;
    Token uncounted;
  };
  using Pages = std::map<PageId, Rows>;  // a row of [keys | values] for each token

  Rows decode(const Batch& batch, const std::vector<int>& first_rows) {
    std::vector<Rows> chosen;
    for (const Rows& all : run(plan_.decoder, {})) {
      Rows& rows = chosen.emplace_back();
      for (const Readout& readout : batch.readouts)
        rows.push_back(
            plain::gather(plan_.gathering, {&all[first_rows[readout.segment]], readout.offset + 1UL}));
    }
    adapters_.clear();
    for (const Readout& readout : batch.readouts)
      adapters_.push_back(batch.segments[readout.segment].adapter);
    return run(plan_.head, std::move(chosen))[0];
  }

  /// Finishes the last step, as late as a mask may arrive.
  void sample() {
    for (auto& [readout, logits, slot, position, uncounted] : std::exchange(unsampled_, {})) {
      const ReadoutResult& result =
          results_[last_ticket_].emplace_back(read_out(logits, readout, position, uncounted));
      if (readout.target == kNoToken) last_samples_[slot] = std::max(result.token.token, 0);
    }
  }

  void copy_pages(const std::vector<PageCopy>& copies) {
    for (size_t cache = 0; cache < caches_.size(); ++cache) {
      for (const PageCopy& copy : copies) {
        if (copy.group != plan_.caches[cache].group) continue;
        for (Pages* pages : {&caches_[cache], &index_keys_[cache]}) (*pages)[copy.to] = (*pages)[copy.from];
      }
    }
  }

  Row& cached(std::vector<Pages>& store, int cache, const Segment& segment, int position) {
    Rows& page = store[cache][segment.pages[plan_.caches[cache].group][position / page_tokens_]];
    page.resize(page_tokens_);
    return page[position % page_tokens_];
  }

  std::vector<Rows> run(const Graph& graph, std::vector<Rows> given) {
    std::vector<Rows> values(graph.widths.size());
    for (size_t i = 0; i < given.size(); ++i) values[graph.inputs[i]] = std::move(given[i]);
    for (const Node& node : graph.nodes) {
      std::vector<Rows> inputs;
      for (const Value value : node.inputs) inputs.push_back(values[value]);
      values[node.output] = std::visit([&](const auto& op) { return this->apply(op, inputs); }, node.op);
    }
    std::vector<Rows> outputs;
    for (const Value output : graph.outputs) outputs.push_back(values[output]);
    return outputs;
  }

  template <class RowWise>
  Rows apply(const RowWise& op, std::vector<Rows>& inputs) const {
    if constexpr (requires { plain::apply(op, Rows(), PatchGrid()); }) {
      return plain::apply(op, inputs[0], grid_of(*picture_, plan_.tower.value().shape));
    } else {
      Rows out;
      for (size_t r = 0; r < inputs[0].size(); ++r)
        out.push_back(plain::apply(op, inputs[0][r], inputs.back()[r]));
      return out;
    }
  }

  static Rows apply(const op::Concat& /*op*/, std::vector<Rows>& inputs) {
    Rows out(inputs[0].size());
    for (const Rows& part : inputs) {
      for (size_t r = 0; r < out.size(); ++r) out[r].insert(out[r].end(), part[r].begin(), part[r].end());
    }
    return out;
  }

  Rows apply(const op::Previous& /*op*/, std::vector<Rows>& inputs) const {
    Rows out;
    for (const Site& site : sites_) {
      const int32_t kept = site.segment->kept_in;
      out.push_back(site.offset() > 0 ? inputs.at(0)[out.size() - 1]
                    : kept == kNoRow  ? Row(plan_.kept_width)
                                      : kept_.at(kept));
    }
    return out;
  }

  Rows apply(const op::Keep& /*op*/, std::vector<Rows>& inputs) {
    for (size_t r = 0; r < sites_.size(); ++r) {
      const int32_t place = sites_[r].segment->kept_at(sites_[r].offset());
      if (place != kNoRow) kept_[place] = inputs[0][r];
    }
    return {};
  }

  Rows apply(const op::Patches& op, std::vector<Rows>& /*inputs*/) const {
    return plain::apply(op, *picture_, plan_.tower.value().shape);
  }

  Rows apply(const op::ImageRows& op, std::vector<Rows>& inputs) const {
    Rows out = inputs[0];
    for (size_t r = 0; r < out.size(); ++r) {
      const ImageRun* run = sites_[r].image();
      if (run == nullptr) continue;
      const int64_t row = sites_[r].offset() - run->offset;
      const float* features = run->features + row * plan_.tower.value().feature_width() + op.first_column;
      for (size_t i = 0; i < out[r].size(); ++i) out[r][i] = (op.adds ? out[r][i] : 0) + features[i];
    }
    return out;
  }

  Rows apply(const op::Linear& op, std::vector<Rows>& inputs) const {
    return plain::apply(op, inputs[0], adapters_);
  }
  static Rows apply(const op::HeadLinear& op, std::vector<Rows>& inputs) {
    return plain::apply(op, inputs[0]);
  }
  Rows apply(const op::GatedLinear& op, std::vector<Rows>& inputs) const {
    return plain::apply(op, inputs[0], adapters_);
  }
  static Rows apply(const op::Experts& op, std::vector<Rows>& inputs) {
    return plain::apply(op, inputs[0], inputs[1]);
  }

  Rows apply(const op::Embed& op, std::vector<Rows>& /*inputs*/) const {
    Rows out;
    for (const Site& site : sites_) out.push_back(plain::apply(op, site.token));
    return out;
  }

  template <class OnStreams>
  requires requires(OnStreams op) { plain::apply(op, Row(), Row(), Row()); }
  Rows apply(const OnStreams& op, std::vector<Rows>& inputs) const {
    Rows out;
    for (size_t r = 0; r < inputs[0].size(); ++r)
      out.push_back(plain::apply(op, inputs[0][r], inputs[1][r], inputs[2][r]));
    return out;
  }

  Rope rope_at(const Site& site, int index) const {
    Rope rope = plan_.ropes[index];
    rope.frequencies = rope.frequencies_for(site.segment->is_long);
    return rope;
  }

  Rows apply(const op::ChooseBlocks& op, std::vector<Rows>& inputs) {
    const BlockIndex& index = plan_.caches[op.cache].index;
    return recur(op.state, [&](const Site& site, size_t row, plain::Recurrence& state) {
      const Rope rope = rope_at(site, op.rope);
      // An index key lies with the last token of its block.
      cached(index_keys_, op.cache, *site.segment, site.position) =
          plain::advance(op, index, rope, site.place(), inputs[0][row], state);
      if (op.heads == 0) return Row();
      std::vector<const Row*> keys;
      for (int last = index.tokens - 1; last <= site.position; last += index.tokens)
        keys.push_back(&cached(index_keys_, op.cache, *site.segment, last));
      return plain::choose(op, rope, site.place(), inputs[0][row], keys,
                           (site.position + 1) % index.tokens != 0);
    });
  }

  Rows apply(const op::Attention& op, std::vector<Rows>& inputs) {
    const KvCache& cache = plan_.caches[op.cache];
    const int window = plan_.groups[cache.group].window;
    for (size_t r = 0; r < sites_.size(); ++r) {
      const Site& site = sites_[r];
      const Row entry = plain::prepare_heads(op, cache, rope_at(site, op.rope), site.place(), inputs[0][r]);
      if (op.stores) cached(caches_, op.cache, *site.segment, site.position) = entry;
    }
    if (op.heads == 0) return {};
    Rows out;
    for (const Site& site : sites_) {
      const ImageRun* run = op.sees_image ? site.image() : nullptr;
      const int end = run != nullptr ? site.segment->position + run->offset + run->length : site.position + 1;
      std::vector<const Row*> seen;
      for (int k = window > 0 ? std::max(0, site.position - window + 1) : 0; k < end; ++k) {
        const auto is_its_block = [&](float block) {
          return static_cast<int>(block) == k / cache.index.tokens;
        };
        if (cache.index && std::ranges::none_of(inputs[1][out.size()], is_its_block)) continue;
        seen.push_back(&cached(caches_, op.cache, *site.segment, k));
      }
      out.push_back(plain::attend(op, cache, inputs[0][out.size()], seen));
    }
    return out;
  }

  Rows apply(const op::GatedDelta& op, std::vector<Rows>& inputs) { return recur(op, op.state, inputs); }
  Rows apply(const op::Mamba& op, std::vector<Rows>& inputs) {
    return recur(op, op.recurrence.state, inputs);
  }
  Rows apply(const op::GatedConvolution& op, std::vector<Rows>& inputs) {
    return recur(op, op.state, inputs);
  }
  Rows apply(const op::DilatedConvolution& op, std::vector<Rows>& inputs) {
    return recur(op, op.state, inputs);
  }
  Rows apply(const op::NgramEmbed& op, std::vector<Rows>& /*inputs*/) {
    return recur(op.state, [&](const Site& site, size_t /*row*/, plain::Recurrence& state) {
      return plain::advance(op, site.token, state);
    });
  }

  template <class Recurrent>
  Rows recur(const Recurrent& op, int layer, std::vector<Rows>& inputs) {
    return recur(layer, [&](const Site& /*site*/, size_t row, plain::Recurrence& state) {
      return plain::advance(op, inputs[0][row], state);
    });
  }

  template <class Advance>
  Rows recur(int layer, const Advance& advance) {
    std::map<StateId, plain::Recurrence>& slots = states_[layer];
    plain::Recurrence state;
    Rows out;
    for (const Site& site : sites_) {
      const Segment& segment = *site.segment;
      if (site.offset() == 0)
        state = segment.state_in == kFreshState ? plain::Recurrence{} : slots.at(segment.state_in);
      out.push_back(advance(site, out.size(), state));
      if (const StateId slot = segment.state_at(site.offset()); slot != kFreshState) slots[slot] = state;
    }
    return out;
  }

  Plan plan_;
  int page_tokens_;
  std::vector<Pages> caches_;
  std::vector<Pages> index_keys_;
  std::vector<std::map<StateId, plain::Recurrence>> states_;
  std::map<int32_t, Row> kept_;
  std::vector<Token> last_samples_;
  std::vector<Site> sites_;           // of each row of the running step
  std::vector<int32_t> adapters_;     // of each row of the running graph
  const Picture* picture_ = nullptr;  // that the tower is reading
  std::vector<Unsampled> unsampled_;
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
      footprint.pages[cache.group].bytes +=
          int64_t{4} * cache.sides() * cache.kv_heads * cache.head_size * page_tokens_;
      if (cache.index)
        footprint.pages[cache.group].bytes +=
            int64_t{4} * cache.index.key_size / cache.index.tokens * page_tokens_;
    }
    for (const RecurrentState& state : plan.states)
      footprint.state_bytes += 4 * (state.matrix_values() + state.history_values());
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
