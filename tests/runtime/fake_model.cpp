#include "runtime/fake_model.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "plan/sampler.hpp"

namespace ingot {
namespace {

/// With two layers, what a window group stores depends on tokens before the window.
constexpr size_t kLayersPerGroup = 2;

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(rule);
}

uint64_t embed(Token token, const Place& place, bool is_long) {
  const uint64_t within_image = (place[1] - place[0]) * 1000 + place[2] - place[0];
  return mix_bits((within_image << 32) + static_cast<uint64_t>(place[0]) * 100 + token + (is_long ? 51 : 1));
}

std::vector<float> features_of(const Picture& picture) {
  std::vector<float> features;
  for (int i = 0; i < picture.width * picture.height; ++i)
    features.insert(features.end(), {1.0F * picture.pixels[0], 1.0F * i});
  return features;
}

/// Mixes the features of an image into its rows, and makes them see its last row if they see it whole.
void add_image(const ImageRun& run, bool whole, std::span<uint64_t> rows, std::span<int> sights) {
  for (int i = 0; i < run.length; ++i) {
    rows[run.offset + i] +=
        mix_bits(static_cast<uint64_t>(run.features[2 * i] * 1000 + run.features[2 * i + 1]) + 1);
    if (whole) sights[run.offset + i] = run.length - 1 - i;
  }
}

/// By walking through the sequence, as the models' papers put it.
std::vector<Place> places_of(int length, std::span<const PromptImage> images) {
  std::vector<Place> places;
  int time = 0;
  const auto add_text = [&](int end) {
    for (; std::ssize(places) < end; ++time) places.push_back({time, time, time});
  };
  for (const PromptImage& image : images) {
    add_text(image.position);
    for (int y = 0; y < image.picture->height; ++y) {
      for (int x = 0; x < image.picture->width; ++x) places.push_back({time, time + y, time + x});
    }
    time += std::max(image.picture->width, image.picture->height);
  }
  add_text(length);
  return places;
}

/// `entry(p)` is the layer's stored value at position p. The row sees `sight` rows ahead.
template <class Entry>
uint64_t attend(int window, int position, int sight, const Entry& entry) {
  uint64_t hash = 0;
  for (int p = window == 0 ? 0 : std::max(0, position - window + 1); p <= position + sight; ++p) {
    hash = hash * 0x100000001b3 + entry(p);
  }
  return mix_bits(hash);
}

/// The recurrent layer, whose state is a hash of every row so far. Returns the state after `rows`.
uint64_t recur(uint64_t state, std::vector<uint64_t>& rows) {
  for (uint64_t& row : rows) row = state = mix_bits(state + row);
  return state;
}

void fetch_masks(Batch& batch) {
  for (Readout& readout : batch.readouts) {
    if (readout.mask) readout.mask = [mask = readout.mask()] { return mask; };
  }
}

std::vector<float> logits_of(uint64_t hash, Token token) {
  std::vector<float> logits(kFakeVocabulary + 1, -100);
  for (int i = 0; i < kFakeVocabulary; ++i)
    logits[i] = static_cast<float>(mix_bits(hash + i) >> 44) * 0x1p-18F;
  if (token == kPoison) logits[0] = std::nanf("");
  return logits;
}

}  // namespace

PromptImage fake_image(int position, int width, int height, int content) {
  const std::vector<uint8_t> pixels(size_t{3} * width * height, content);
  PromptImage image{position, std::make_shared<Picture>(Picture{width, height, pixels})};
  image.digest.back() = (width * 100 + height) * 100 + content;
  return image;
}

std::vector<std::vector<float>> fake_logits(const SchedulerOptions& options, std::span<const Token> tokens,
                                            std::span<const PromptImage> images, bool is_long) {
  const int length = static_cast<int>(tokens.size());
  std::vector<uint64_t> rows(length);
  std::vector<int> sights(length);
  const std::vector<Place> places =
      places_of(length, images.first(options.images.places ? images.size() : 0));
  for (int p = 0; p < length; ++p) rows[p] = embed(tokens[p], places[p], is_long);
  for (const PromptImage& image : images) {
    const std::vector<float> features = features_of(*image.picture);
    add_image({image.position, end_of(image) - image.position, features.data()}, options.images.whole, rows,
              sights);
  }
  if (options.states.slots > 0) recur(0, rows);
  for (size_t layer = 0; layer < options.groups.size() * kLayersPerGroup; ++layer) {
    const std::vector<uint64_t> stored = rows;
    const int window = options.groups[layer / kLayersPerGroup].window;
    for (int p = 0; p < length; ++p)
      rows[p] = attend(window, p, sights[p], [at = stored.data()](int q) { return at[q]; });
  }
  std::vector<std::vector<float>> logits(length);
  for (int p = 0; p < length; ++p) logits[p] = logits_of(rows[p], tokens[p]);
  return logits;
}

SchedulerOptions with_disk(SchedulerOptions options, const DiskOptions& disk) {
  for (GroupLayout& group : options.groups)
    group.page_bytes = int64_t{kLayersPerGroup * sizeof(uint64_t)} * group.page_tokens;
  options.states.slot_bytes = sizeof(uint64_t);
  options.disk = disk;
  return options;
}

FakeExecutable::FakeExecutable(SchedulerOptions options, int depth)
    : options_(std::move(options)),
      depth_(depth),
      states_(options_.states.slots, 0xbad),
      last_samples_(options_.limits.segments),
      kept_(size_t{1} * options_.limits.segments * kKeptRows) {
  for (const GroupLayout& group : options_.groups) {
    layers_.insert(layers_.end(), kLayersPerGroup,
                   std::vector<uint64_t>(size_t{1} * group.pages * group.page_tokens));
  }
}

Ticket FakeExecutable::submit(const Batch& batch) {
  require(std::ssize(batches_) < depth_, "too many tickets");
  check_shape(batch);
  if (!states_.empty() && uses_state(batch.guesses)) check_states(batch);
  if (depth_ == 2 && !batches_.empty()) fetch_masks(batches_.back());
  batches_.push_back(batch);
  if (depth_ == 1) fetch_masks(batches_.back());
  check_writes(batches_.back());
  return waited_ + batches_.size();
}

void FakeExecutable::check_shape(const Batch& batch) const {
  const StepLimits& limits = options_.limits;
  require(!batch.segments.empty() && std::ssize(batch.tokens) <= limits.rows, "rows within the limit");
  require(std::ssize(batch.readouts) <= limits.readouts, "readouts within the limit");
  require(std::is_partitioned(batch.segments.begin(), batch.segments.end(),
                              [](const Segment& segment) { return segment.length == 1; }),
          "segments of one row come first");
  std::vector<int> uses(limits.segments);
  for (const Segment& segment : batch.segments) {
    require(uses.at(segment.slot)++ == 0, "a slot has one segment");
    for (size_t g = 0; g < options_.groups.size(); ++g) {
      const GroupLayout& group = options_.groups[g];
      const std::vector<PageId>& pages = segment.pages.at(g);
      require(std::ssize(pages) == ceil_div(segment.position + segment.length, group.page_tokens),
              "a table covers its segment");
      for (int i = 0; i < std::ssize(pages); ++i) {
        require(pages[i] < group.pages, "pages are in the pool");
        require((pages[i] == kNullPage) == (i < group.first_page(segment.position)),
                "null before the window");
      }
    }
  }
  for (const PageCopy& a : batch.copies) {
    for (const PageCopy& b : batch.copies)
      require(a.group != b.group || a.from != b.to, "copies are independent");
  }
}

void FakeExecutable::check_states(const Batch& batch) const {
  std::vector<int> writes(states_.size());
  for (const Segment& writer : batch.segments) {
    require((writer.state_in == kFreshState) == (writer.position == 0), "only a start has a fresh state");
    require(std::ssize(writer.draft_states) == (writer.has_drafts ? writer.length - 1 : 0), "a slot a draft");
    ++writes.at(writer.state_out);
    for (const StateId slot : writer.draft_states) ++writes.at(slot);
  }
  require(std::ranges::max(writes) == 1, "no state is written twice");
  for (const Segment& reader : batch.segments) {
    require(
        reader.state_in == kFreshState || reader.state_in == reader.state_out || writes[reader.state_in] == 0,
        "no state is written while shared");
  }
}

/// A page that a segment writes is in no other sequence's table, in this step or in one that is in flight.
void FakeExecutable::check_writes(const Batch& batch) const {
  for (const Segment& writer : batch.segments) {
    for (size_t g = 0; g < options_.groups.size(); ++g) {
      const auto written =
          std::span(writer.pages[g]).subspan(writer.position / options_.groups[g].page_tokens);
      for (const Batch& step : batches_) {
        for (const Segment& other : step.segments) {
          const std::vector<PageId>& pages = other.pages[g];
          require(other.slot == writer.slot || std::find_first_of(pages.begin(), pages.end(), written.begin(),
                                                                  written.end()) == pages.end(),
                  "no page is written while shared");
        }
      }
    }
  }
}

StepResult FakeExecutable::wait(Ticket ticket) {
  require(ticket == ++waited_, "tickets are waited for in order");
  const Batch batch = std::move(batches_.front());
  batches_.pop_front();
  for (const PageCopy& copy : batch.copies) {
    const ptrdiff_t size = options_.groups[copy.group].page_tokens;
    for (size_t i = 0; i < kLayersPerGroup; ++i) {
      const auto layer = layers_[copy.group * kLayersPerGroup + i].begin();
      std::copy_n(layer + copy.from * size, size, layer + copy.to * size);
    }
  }

  StepResult result;
  auto next_token = batch.tokens.begin();
  for (int s = 0; s < std::ssize(batch.segments); ++s) {
    const Segment& segment = batch.segments[s];
    std::vector<Token> tokens(next_token, next_token + segment.length);
    next_token += segment.length;
    Token uncounted = kNoToken;
    if (tokens[0] == kLastSample) uncounted = tokens[0] = std::max(last_samples_[segment.slot], 0);
    const std::vector<uint64_t> rows = run_segment(segment, tokens, batch.guesses);
    while (result.size() < batch.readouts.size() && batch.readouts[result.size()].segment == s) {
      const Readout& readout = batch.readouts[result.size()];
      std::vector<float> logits = logits_of(rows.at(readout.offset), tokens[readout.offset]);
      result.push_back(read_out(logits, readout, segment.position + readout.offset, uncounted));
      if (readout.target == kNoToken) last_samples_[segment.slot] = result.back().token.token;
    }
  }
  require(result.size() == batch.readouts.size(), "readouts are in the order of their rows");
  return result;
}

Features FakeExecutable::encode(const Picture& picture, int stage) {
  require(batches_.empty(), "the tower runs between steps");
  require(stage == 0 || (&picture == picture_ && stage == stage_ + 1), "stages come in order");
  picture_ = &picture;
  stage_ = stage;
  return stage == options_.images.stages - 1 ? features_of(picture) : std::vector<float>();
}

std::vector<std::span<std::byte>> FakeExecutable::layers_of(const CacheCell& cell, size_t bytes) {
  require(batches_.empty(), "cells move between steps");
  std::vector<std::span<std::byte>> layers;
  if (cell.group == kStateGroup) {
    layers.emplace_back(std::as_writable_bytes(std::span(&states_.at(cell.id), 1)));
  } else {
    const size_t size = options_.groups.at(cell.group).page_tokens;
    require(cell.id > kNullPage && cell.id < options_.groups[cell.group].pages, "a cell is in the pool");
    for (size_t i = 0; i < kLayersPerGroup; ++i)
      layers.push_back(std::as_writable_bytes(
          std::span(layers_[cell.group * kLayersPerGroup + i]).subspan(cell.id * size, size)));
  }
  require(layers.size() * layers[0].size() == bytes, "a cell moves whole");
  return layers;
}

void FakeExecutable::save(const CacheCell& cell, std::span<std::byte> bytes) {
  auto out = bytes.begin();
  for (const std::span<std::byte> layer : layers_of(cell, bytes.size()))
    out = std::ranges::copy(layer, out).out;
}

void FakeExecutable::restore(const CacheCell& cell, std::span<const std::byte> bytes) {
  for (const std::span<std::byte> layer : layers_of(cell, bytes.size())) {
    std::ranges::copy(bytes.first(layer.size()), layer.begin());
    bytes = bytes.subspan(layer.size());
  }
}

uint64_t FakeExecutable::state_before(const Segment& segment, bool guesses) const {
  const bool has_state = uses_state(guesses) && segment.state_in != kFreshState;
  if (segment.kept_in == kNoRow) {
    require(!guesses, "a guess follows a kept row");
    return has_state ? states_.at(segment.state_in) : 0;
  }
  const KeptRow& kept = kept_.at(segment.kept_in);
  require(kept.position == segment.position - 1, "the kept row is the one before");
  require(!has_state || kept.value == states_.at(segment.state_in), "the kept row is the sequence's own");
  return kept.value;
}

std::vector<uint64_t> FakeExecutable::run_segment(const Segment& segment, std::span<const Token> tokens,
                                                  bool guesses) {
  std::vector<uint64_t> rows(segment.length);
  for (int i = 0; i < segment.length; ++i) rows[i] = embed(tokens[i], segment.place(i), segment.is_long);
  std::vector<int> sights(segment.length);
  for (const ImageRun& run : segment.images) {
    require(!options_.images.whole || run.features[1] == 0, "no segment starts inside a whole image");
    add_image(run, options_.images.whole, rows, sights);
  }
  if (const uint64_t state = state_before(segment, guesses); !states_.empty()) recur(state, rows);
  for (int i = 0; i < segment.length; ++i) {
    if (uses_state(guesses) && !states_.empty() && segment.state_at(i) != kFreshState)
      states_.at(segment.state_at(i)) = rows[i];
    if (segment.kept_at(i) != kNoRow) kept_.at(segment.kept_at(i)) = {segment.position + i, rows[i]};
  }
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const GroupLayout& group = options_.groups[layer / kLayersPerGroup];
    const auto entry = [values = layers_[layer].data(), pages = segment.pages[layer / kLayersPerGroup].data(),
                        size = group.page_tokens](int p) -> uint64_t& {
      return values[pages[p / size] * size + p % size];
    };
    for (int i = 0; i < segment.length; ++i) entry(segment.position + i) = rows[i];
    for (int i = 0; i < segment.length; ++i)
      rows[i] = attend(group.window, segment.position + i, sights[i], entry);
  }
  return rows;
}

}  // namespace ingot
