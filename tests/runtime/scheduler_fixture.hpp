#pragma once

#include <gtest/gtest.h>

#include "runtime/harness.hpp"

namespace ingot {

/// Pages hold 8 tokens and count as one byte.
inline SchedulerOptions options_with(int pages, int window = 0) {
  return {.limits = {.rows = 256, .segments = 4, .readouts = 16},
          .groups = {{.window = window, .page_tokens = 8, .page_bytes = 1, .pages = pages + 1}},
          .max_waiting = 4};
}

inline std::vector<int> lengths_in(const Batch& batch) {
  std::vector<int> lengths;
  for (const Segment& segment : batch.segments) lengths.push_back(segment.length);
  return lengths;
}

/// The parameter is the depth. Every request must end as it would alone.
class SchedulerTest : public testing::TestWithParam<int> {
 protected:
  void start(const SchedulerOptions& options, int flaw = 0) {
    check_requests();
    options_ = options;
    harness.emplace(options, GetParam(), flaw);
  }

  Recorder& add(Request request, std::vector<Token> before = {}) {
    return *recorders_.emplace_back(harness->add(std::move(request), std::move(before)));
  }

  /// `count` seeded samples of `request`, as one group.
  std::vector<std::shared_ptr<Recorder>> add_choices(const Request& request, int count) {
    std::vector<Request> choices(count, request);
    for (int i = 0; i < count; ++i) choices[i].sampler = {.temperature = 1, .seed = static_cast<uint64_t>(i)};
    return add_group(std::move(choices));
  }

  std::vector<std::shared_ptr<Recorder>> add_group(std::vector<Request> requests) {
    const auto added = harness->add_group(std::move(requests));
    recorders_.insert(recorders_.end(), added.begin(), added.end());
    return added;
  }

  /// How many steps pass until it ends.
  int steps_until_end(const Recorder& recorder) {
    int steps = 0;
    while (recorder.ends == 0 && harness->step()) ++steps;
    return steps;
  }

  Recorder& run(std::vector<Token> tokens, int max_tokens = 1) {
    Recorder& recorder = add({.tokens = std::move(tokens), .max_tokens = max_tokens});
    harness->drain();
    return recorder;
  }

  ModelStats stats() const { return harness->scheduler.stats(); }

  void TearDown() override { check_requests(); }

  std::optional<Harness> harness;

 private:
  void check_requests() {
    if (harness) harness->drain();
    for (const auto& recorder : recorders_) EXPECT_EQ(difference_from_solo(*recorder, options_), "");
    recorders_.clear();
  }

  SchedulerOptions options_;
  std::vector<std::shared_ptr<Recorder>> recorders_;
};

}  // namespace ingot
