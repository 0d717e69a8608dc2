#include "device/cpu/routing.hpp"

#include <array>
#include <cmath>

namespace ingot::cpu {
namespace {

/// An insertion sort of the best so far. Whatever NaN does to the order, the choices are distinct.
void choose_largest(std::span<const float> merits, std::span<Choice> choices) {
  const auto count = static_cast<int>(choices.size());
  for (int index = 0; index < std::ssize(merits); ++index) {
    int rank = std::min(index, count);
    for (; rank > 0 && merits[index] > choices[rank - 1].weight; --rank) {
      if (rank < count) choices[rank] = choices[rank - 1];
    }
    if (rank < count) choices[rank] = {.expert = index, .weight = merits[index]};
  }
}

/// Returns what the weights are to be divided by.
float choose_by_softmax(const step::Experts& experts, std::span<const float> logits,
                        std::span<Choice> choices) {
  choose_largest(logits, choices);
  const float largest = choices[0].weight;
  float total = 0;
  for (Choice& choice : choices) {
    choice.weight = std::exp(choice.weight - largest);
    if (experts.renormalize) total += choice.weight;
  }
  if (!experts.renormalize) {
    for (const float logit : logits) total += std::exp(logit - largest);
  }
  return total;
}

void close_groups(const step::Experts::Sigmoid& rule, std::span<float> merits) {
  const size_t size = merits.size() / rule.groups;
  std::array<float, kMostExpertGroups> sums{};
  for (int group = 0; group < rule.groups; ++group) {
    std::array<Choice, 2> best{};
    choose_largest(merits.subspan(group * size, size), best);
    sums[group] = best[0].weight + best[1].weight;
  }
  std::array<Choice, kMostExpertGroups> ranks{};
  choose_largest(std::span(sums).first(rule.groups), std::span(ranks).first(rule.groups));
  for (int rank = rule.open_groups; rank < rule.groups; ++rank)
    std::ranges::fill(merits.subspan(ranks[rank].expert * size, size), -INFINITY);
}

/// Likewise.
float choose_by_sigmoid(const Context& context, const step::Experts& experts,
                        const step::Experts::Sigmoid& rule, std::span<const float> logits, float* scratch,
                        std::span<Choice> choices) {
  const auto count = static_cast<int>(logits.size());
  float* scores = scratch + count;
  context.kernels.gate(Activation::sigmoid, logits.data(), nullptr, count, scores);
  const std::span merits(scratch, count);
  for (int i = 0; i < count; ++i)
    merits[i] = scores[i] + (rule.bias == kNoVector ? 0 : context.vectors[rule.bias][i]);
  if (rule.groups > 1) close_groups(rule, merits);
  choose_largest(merits, choices);
  float total = rule.epsilon;
  for (Choice& choice : choices) total += choice.weight = scores[choice.expert];
  return experts.renormalize ? total : 1;
}

}  // namespace

void route(const Context& context, const step::Experts& experts, std::span<const float> logits, float* merits,
           std::span<Choice> choices) {
  const float total = experts.sigmoid
                          ? choose_by_sigmoid(context, experts, *experts.sigmoid, logits, merits, choices)
                          : choose_by_softmax(experts, logits, choices);
  for (Choice& choice : choices) {
    choice.weight /= total;
    if (experts.scales != kNoVector) choice.weight *= context.vectors[experts.scales][choice.expert];
  }
}

}  // namespace ingot::cpu
