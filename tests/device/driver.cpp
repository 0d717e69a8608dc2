// The `Driver` of harness.hpp, and steps for it.
#include <algorithm>
#include <cmath>

#include "device/harness.hpp"

namespace ingot::test {
namespace {

constexpr int kSpareStates = 16;  // for forks

}  // namespace

Driver::Driver(const Device& device, const Plan& plan, const DriverOptions& options)
    : options_(options),
      vocabulary_(plan.vocabulary_size()),
      feature_width_(plan.tower ? plan.tower->feature_width() : 0),
      sequences_(options.limits.segments),
      lags_(options.limits.segments) {
  const int draft_states = plan.states.empty() ? 0 : kMostDrafts + 1;
  for (int i = 0; i < draft_states; ++i) draft_states_.push_back(options.limits.segments + kSpareStates + i);
  const CompileOptions compile{
      options.limits, options.tokens, options.int8_cache,
      plan.states.empty() ? 0 : options.limits.segments + kSpareStates + draft_states,
      plan.tower ? options.image_tokens : 0};
  std::vector<int> pool_pages;
  for (const PageShape& shape : device.footprint(plan, compile).pages) {
    pool_pages.push_back(1 + ceil_div(options.tokens, shape.tokens) + options.limits.segments);
    Group group{plan.groups[groups_.size()].window, shape.tokens};
    for (PageId page = 1; page < pool_pages.back(); ++page) {
      group.free.push_back(page);
      std::swap(group.free.back(), group.free[mix_bits(page + 1000 * groups_.size()) % page]);
    }
    if (!options.shuffled) std::sort(group.free.rbegin(), group.free.rend());
    groups_.push_back(group);
  }
  for (size_t slot = 0; slot < sequences_.size(); ++slot) {
    sequences_[slot].slot = static_cast<int>(slot);
    sequences_[slot].adapter = options.adapters[slot % options.adapters.size()];
    sequences_[slot].pages.resize(groups_.size());
    if (!plan.states.empty()) sequences_[slot].state_out = options.limits.segments - ++used_states_;
  }
  executable_ = device.compile(plan, compile, pool_pages, {});
}

PageId Driver::take_page(size_t group) {
  std::vector<PageId>& free = groups_[group].free;
  const PageId page = free.at(free.size() - 1);
  free.pop_back();
  return page;
}

void Driver::add_images(const Chunk& chunk, Segment& segment) {
  constexpr int kAcross = 5;
  segment.images = chunk.images;
  for (ImageRun& run : segment.images) {
    std::vector<float>& features = features_.emplace_back(int64_t{run.length} * feature_width_);
    uint64_t key = (uint64_t{1} + chunk.sequence) << 32 | (segment.position + run.offset) * feature_width_;
    for (float& value : features) value = static_cast<float>(mix_bits(key++) % 1001) / 290 - 1.72F;
    run.features = features.data();
  }
  int& lag = lags_[chunk.sequence];
  if (!options_.places || (lag == 0 && chunk.images.empty())) return;
  auto run = chunk.images.begin();
  while (std::ssize(segment.places) < chunk.length) {
    const int row = static_cast<int>(segment.places.size());
    const int time = segment.position + row - lag;
    if (run == chunk.images.end() || run->offset != row) {
      segment.places.push_back({time, time, time});
      continue;
    }
    for (int i = 0; i < run->length; ++i)
      segment.places.push_back({time, time + i / kAcross, time + i % kAcross});
    lag += run->length - std::max(ceil_div(run->length, kAcross), std::min(run->length, kAcross));
    ++run;
  }
}

StepResult Driver::submit(const Batch& batch) {
  const Ticket ticket = executable_->submit(batch);
  for (std::vector<float>& features : features_) std::fill(features.begin(), features.end(), NAN);
  return executable_->wait(ticket);
}

void Driver::grow(Segment& sequence) {
  for (size_t g = 0; g < groups_.size(); ++g) {
    const Group& group = groups_[g];
    std::vector<PageId>& pages = sequence.pages[g];
    while (std::ssize(pages) * group.page_tokens < sequence.position + sequence.length)
      pages.push_back(take_page(g));
    const int first_key = group.window > 0 ? std::max(0, sequence.position - group.window + 1) : 0;
    std::fill_n(pages.begin(), first_key / group.page_tokens, kNullPage);
  }
}

void Driver::add_rows(const Segment& segment, int read, Batch& batch) const {
  for (int i = 0; i < segment.length; ++i) {
    // Token 0 is left for tests to put in.
    const uint64_t draw = mix_bits((uint64_t{1} + segment.slot) << 32 | (segment.position + i));
    batch.tokens.push_back(static_cast<Token>(1 + draw % (vocabulary_ - 1)));
    if (read >= 0 && i < segment.length - read) continue;
    batch.readouts.push_back({.segment = static_cast<int>(batch.segments.size()),
                              .offset = i,
                              .target = 1,
                              .top = 0,
                              .logits = true});
  }
  batch.segments.push_back(segment);
}

/// Also moves the sequence back to its last accepted row.
void Driver::add_drafts(int accepted, Segment& segment, Segment& sequence) {
  segment.has_drafts = true;
  for (int i = 1; i < segment.length; ++i) {
    segment.draft_states.push_back(draft_states_.at(0));
    draft_states_.pop_front();
  }
  for (int row = 0; row < segment.length; ++row) {
    if (row != accepted) draft_states_.push_back(segment.state_at(row));
  }
  sequence.position = segment.position + 1 + accepted;
  sequence.state_in = sequence.state_out = segment.state_at(accepted);
  sequence.kept_in = segment.kept_at(accepted);
}

Batch Driver::batch(const std::vector<Chunk>& chunks) {
  Batch batch;
  batch.copies.swap(copies_);
  for (const Chunk& chunk : chunks) {
    Segment& sequence = sequences_.at(chunk.sequence);
    sequence.length = chunk.length;
    sequence.kept_out = sequence.slot * kKeptRows;
    grow(sequence);
    add_rows(sequence, chunk.read, batch);
    add_images(chunk, batch.segments.back());
    sequence.position += chunk.length;
    sequence.state_in = sequence.state_out;
    sequence.kept_in = sequence.kept_out;
    if (chunk.accepted >= 0) add_drafts(chunk.accepted, batch.segments.back(), sequence);
  }
  return batch;
}

Logits Driver::guess(const std::vector<int>& sequences, int count) {
  Logits logits;
  for (int i = 0; i < count; ++i) {
    Batch batch{.guesses = true};
    for (const int index : sequences) {
      sequences_.at(index).length = i + 1;
      grow(sequences_[index]);
      Segment segment = sequences_[index];
      segment.position += i;
      segment.length = 1;
      segment.kept_out = (segment.slot + 1) * kKeptRows - 1;
      if (i > 0) segment.kept_in = segment.kept_out;
      if (!draft_states_.empty()) segment.state_out = draft_states_.at(batch.segments.size());
      if (i > 0) segment.state_in = segment.state_out;
      add_rows(segment, 1, batch);
    }
    for (ReadoutResult& result : submit(batch)) logits.push_back(std::move(result.logits));
  }
  return logits;
}

Logits Driver::run(const Steps& steps) {
  Logits logits;
  for (const std::vector<Chunk>& chunks : steps) {
    for (ReadoutResult& result : submit(batch(chunks))) logits.push_back(std::move(result.logits));
  }
  return logits;
}

void Driver::fork(int from, int to) {
  Segment& sequence = sequences_.at(to) = sequences_.at(from);
  sequence.slot = to;
  if (sequence.state_out != kFreshState) {
    sequence.state_out = used_states_++;
    sequences_[from].state_out = used_states_++;
  }
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (sequence.position % groups_[g].page_tokens == 0) continue;
    copies_.push_back({static_cast<int>(g), sequence.pages[g].back(), take_page(g)});
    sequence.pages[g].back() = copies_.back().to;
  }
}

void Driver::restart(int sequence) {
  sequences_.at(sequence).position = 0;
  sequences_[sequence].state_in = kFreshState;
  sequences_[sequence].pages.assign(groups_.size(), {});
}

void Driver::fill_pages(Token token) {
  const Group& group = groups_.at(0);
  for (PageId page = 0; page <= std::ssize(group.free); ++page) {
    submit({.tokens = std::vector<Token>(group.page_tokens, token),
            .segments = {{.length = group.page_tokens, .pages = {{page}}}}});
  }
}

Steps busy_steps() {
  Steps steps{{{0, 37}, {1, 5}, {2, 64}}, {{1, 1}, {0, 1}, {3, 1}, {2, 33, 1}, {4, 70, 0}, {5, 2}}, {{4, 1}}};
  for (const int streams : {3, 9, 33, 17}) {
    steps.emplace_back();
    for (int sequence = streams - 1; sequence >= 0; --sequence) steps.back().push_back({sequence, 1});
  }
  return steps;
}

Steps chunks_of(const std::vector<int>& lengths, int read) {
  Steps steps;
  for (const int length : lengths) steps.push_back({{.length = length, .read = read}});
  return steps;
}

}  // namespace ingot::test
