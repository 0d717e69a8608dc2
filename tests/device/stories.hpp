// Runs of several steps that try recurrent state.
#pragma once

#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {

/// Segments of every length around the taps and the chunks, then a batch, and then drafts.
inline Logits run_every_kind_of_segment(Driver& driver) {
  Steps steps = chunks_of({2, 1, 3, 1, 4, 31, 32, 1, 65, 130, 1}, 6);
  steps.push_back({{0, 1}, {1, 1}, {2, 40, 2}, {3, 2}});
  steps.push_back(
      {{3, 1}, {.sequence = 0, .length = 4, .accepted = 0}, {.sequence = 1, .length = 4, .accepted = 2}});
  steps.push_back(
      {{.sequence = 2, .length = 16, .accepted = 15}, {.sequence = 0, .length = 2, .accepted = 1}});
  steps.push_back({{0, 1}, {1, 1}, {2, 1}, {3, 1}});
  return driver.run(steps);
}

/// Runs `script(driver)` on the device and on the interpreter.
template <class Script>
void expect_same_story(const Device& device, const Plan& plan, double tolerance, const Script& script) {
  Driver driver(device, plan);
  Driver reference(*make_interpreter(), plan);
  expect_close(script(driver), script(reference), tolerance);
}

/// Reads a snapshot at once, by two segments of a batch, and again after they have gone on.
inline Logits read_snapshots(Driver& driver) {
  driver.run(chunks_of({37}, 0));
  for (const int sequence : {1, 2, 3, 4}) driver.fork(0, sequence);
  return driver.run(
      {{{0, 1}, {1, 1}, {2, 9}}, {{1, 1}, {0, 30}}, {{2, 1}, {3, 2}}, {{4, 1}}, {{4, 1}, {3, 70}}});
}

}  // namespace ingot::test
