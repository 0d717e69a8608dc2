#pragma once

#include <span>

#include "device/cpu/context.hpp"
#include "device/cpu/state_slots.hpp"

namespace ingot::cpu {

/// Runs n-gram steps: first it hashes every row, then the threads share out the reads of the table.
class NgramRunner {
 public:
  NgramRunner(const Plan& plan, int rows, Arena& arena);

  void run(const Context& context, const StateSlots& slots, const step::NgramEmbed& embed,
           std::span<const Segment> segments, std::span<const Token> tokens, Rows out) const;

 private:
  float* state_;
  int32_t* found_;  // [rows][heads]
};

}  // namespace ingot::cpu
