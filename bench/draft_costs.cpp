// Times the steps of speculation with a model's own draft layer, on random weights.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "base/numbers.hpp"
#include "engine/devices.hpp"
#include "model/model.hpp"
#include "runtime/pipeline.hpp"

namespace ingot {
namespace {

constexpr const char* kUsage =
    "usage: draft_costs cpu|cuda|mlx CONFIG BITS [STREAMS]\n"
    "CONFIG is a config.json with mtp_num_hidden_layers. BITS is 0 for bf16.\n";
constexpr int kPromptTokens = 128;
constexpr int kMostTimed = 4;  // drafts in a step
constexpr int kPlainSteps = 8;
constexpr int kRounds = 31;  // of which the first few capture graphs

/// Sequences on an executable of their own, which go back to the end of their prompts after each timing.
class Streams {
 public:
  Streams(const Device& device, const Plan& plan, int count) : vocabulary_(plan.vocabulary_size()) {
    const int rows = std::max(kPromptTokens, count * (1 + kMostTimed));
    const CompileOptions options{
        {rows, count, rows}, kPromptTokens + kPlainSteps, false, count * (1 + kMostTimed)};
    const Footprint footprint = device.footprint(plan, options);
    std::vector<int> pools(footprint.pages.size(), kNullPage + 1);
    for (int slot = 0; slot < count; ++slot) {
      Segment& segment = sequences_.emplace_back(Segment{.slot = slot, .state_out = slot * (1 + kMostTimed)});
      segment.kept_out = slot * kKeptRows;
      for (size_t group = 0; group < pools.size(); ++group) {
        std::vector<PageId>& table =
            segment.pages.emplace_back(ceil_div(options.context_tokens, footprint.pages[group].tokens));
        std::iota(table.begin(), table.end(), pools[group]);
        pools[group] = table.back() + 1;
      }
    }
    executable_ = device.compile(plan, options, pools, {});
    for (Segment& segment : sequences_) {
      segment.length = kPromptTokens;
      executable_->wait(executable_->submit({.tokens = draw(kPromptTokens), .segments = {segment}}));
      segment.state_in = segment.state_out;
      segment.kept_in = segment.kept_out;
    }
  }

  /// The seconds of so many steps of one row, each submitted as early as the device allows.
  double chain(int steps, bool guesses) {
    const auto start = std::chrono::steady_clock::now();
    Pipeline pipeline(*executable_);
    for (int step = 0; step < steps; ++step) {
      if (pipeline.full()) pipeline.wait();
      Batch batch = batch_at(kPromptTokens + step, 1);
      batch.guesses = guesses;
      for (Readout& readout : batch.readouts) readout.top = guesses ? 0 : -1;
      pipeline.submit(batch);
    }
    pipeline.drain();
    return seconds_since(start);
  }

  /// The seconds of a step that checks so many drafts.
  double check(int drafts) {
    const auto start = std::chrono::steady_clock::now();
    Batch batch = batch_at(kPromptTokens, 1 + drafts);
    for (Segment& segment : batch.segments) {
      segment.has_drafts = true;
      for (int i = 1; i <= drafts; ++i) segment.draft_states.push_back(segment.state_out + i);
    }
    executable_->wait(executable_->submit(batch));
    return seconds_since(start);
  }

 private:
  static double seconds_since(std::chrono::steady_clock::time_point start) {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// Tokens that differ, so that they choose different experts.
  std::vector<Token> draw(int count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(mix_bits(++draws_) % vocabulary_);
    return tokens;
  }

  Batch batch_at(int position, int length) {
    Batch batch{.tokens = draw(length * static_cast<int>(sequences_.size())), .segments = sequences_};
    for (Segment& segment : batch.segments) {
      segment.position = position;
      segment.length = length;
      for (int i = 0; i < length; ++i) batch.readouts.push_back({.segment = segment.slot, .offset = i});
    }
    return batch;
  }

  int vocabulary_;
  uint64_t draws_ = 0;
  std::vector<Segment> sequences_;
  std::unique_ptr<Executable> executable_;
};

template <class Time>
double median_of(const Time& time) {
  std::vector<double> seconds(kRounds);
  std::ranges::generate(seconds, time);
  std::ranges::sort(seconds);
  return seconds[kRounds / 2];
}

void run(const std::vector<std::string>& arguments) {
  const std::map<std::string, DeviceKind> kinds{
      {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}, {"mlx", DeviceKind::mlx}};
  if (!kinds.contains(arguments[0])) fail(ErrorCode::invalid_argument, "there is no device {}", arguments[0]);
  const std::unique_ptr<Device> device = open_device({.device = kinds.at(arguments[0])}).device;
  const int count = arguments.size() > 3 ? std::clamp(std::stoi(arguments[3]), 1, kMostGuessers) : 1;
  const auto plan_of = [&](bool draft_layer) {
    return open_model(
               *open_checkpoint(arguments[1], /*may_be_config=*/true),
               {.quantize_bits = std::stoi(arguments[2]), .random_weights = true, .draft_layer = draft_layer})
        .plan;
  };
  const auto plain_step = [](Streams& streams) {
    return median_of([&] { return streams.chain(kPlainSteps, false); }) / kPlainSteps;
  };
  const Plan drafting = plan_of(true);
  if (!drafting.draft) fail(ErrorCode::invalid_argument, "the model has no draft layer");
  const double plain = [&] {
    Streams without(*device, plan_of(false), count);
    return plain_step(without);
  }();
  Streams streams(*device, drafting, count);
  fmt::print("{}, {} streams: a plain step takes {:.3f} ms, and {:.3f} times that beside the draft layer\n",
             device->name(), count, 1e3 * plain, plain_step(streams) / plain);
  fmt::print("{:>8}{:>10}{:>10}{:>8}   in plain steps\n", "drafts", "guessing", "checking", "both");
  for (int drafts = 1; drafts <= kMostTimed; ++drafts) {
    const double guessing = median_of([&] { return streams.chain(drafts, true); }) / plain;
    const double checking = median_of([&] { return streams.check(drafts); }) / plain;
    fmt::print("{:>8}{:>10.2f}{:>10.2f}{:>8.2f}\n", drafts, guessing, checking, guessing + checking);
  }
}

}  // namespace
}  // namespace ingot

int main(int argc, char** argv) {
  try {
    if (argc == 4 || argc == 5) {
      ingot::run({argv + 1, argv + argc});
      return 0;
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "draft_costs: {}\n", error.what());
  }
  std::fputs(ingot::kUsage, stderr);
  return 2;
}
