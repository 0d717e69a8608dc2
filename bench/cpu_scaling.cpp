// Times the CPU device alone, with random weights, for each instruction set and thread count.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "device/cpu/cpu_device.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

constexpr const char* kUsage =
    "usage: cpu_scaling CONFIG BITS THREADS...\n"
    "CONFIG is a config.json, such as bench/shapes.py writes. BITS is 0 for bf16.\n";
constexpr int kPromptTokens = 512;
constexpr int kReplyTokens = 32;
constexpr int kRepeats = 3;
constexpr int kMostVerifiedRows = 9;

/// One sequence on an executable of its own.
class Stream {
 public:
  Stream(const Device& device, const Plan& plan)
      : options_{device.preferred_limits(), kPromptTokens + kReplyTokens} {
    const Footprint footprint = device.footprint(plan, options_);
    weight_bytes_ = footprint.weight_bytes;
    std::vector<int> pool_pages;
    for (const PageShape& shape : footprint.pages) {
      std::vector<PageId>& table = pages_.emplace_back(ceil_div(options_.context_tokens, shape.tokens));
      std::iota(table.begin(), table.end(), kNullPage + 1);
      pool_pages.push_back(table.back() + 1);
    }
    executable_ = device.compile(plan, options_, pool_pages, {});
  }

  double weight_bytes() const { return static_cast<double>(weight_bytes_); }

  /// Tokens a second.
  double prefill() {
    const int rows = options_.limits.rows;
    double seconds = 0;
    for (int position = 0; position < kPromptTokens; position += rows) {
      seconds +=
          step(position, std::min(rows, kPromptTokens - position), position + rows >= kPromptTokens ? 1 : 0);
    }
    return kPromptTokens / seconds;
  }

  /// For 1 row and more, all of them sampled: the seconds of the fastest step after the prompt.
  std::vector<double> verify() {
    std::vector<double> seconds(kMostVerifiedRows, INFINITY);
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      for (int rows = 1; rows <= kMostVerifiedRows; ++rows)
        seconds[rows - 1] = std::min(seconds[rows - 1], step(kPromptTokens, rows, rows));
    }
    return seconds;
  }

  /// Tokens a second, from the median step.
  double decode(int position) {
    std::vector<double> seconds(kReplyTokens);
    for (double& time : seconds) time = step(position++, 1, 1);
    std::sort(seconds.begin(), seconds.end());
    return 1 / seconds[kReplyTokens / 2];
  }

 private:
  double step(int position, int length, int samples) {
    Batch batch{.tokens = std::vector<Token>(length), .segments = {{0, position, length, pages_}}};
    for (int i = 0; i < length; ++i) batch.tokens[i] = (position + i) % 256;
    for (int i = length - samples; i < length; ++i) batch.readouts.push_back({.offset = i});
    const auto start = std::chrono::steady_clock::now();
    executable_->wait(executable_->submit(batch));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  CompileOptions options_;
  int64_t weight_bytes_;
  std::vector<std::vector<PageId>> pages_;
  std::unique_ptr<Executable> executable_;
};

void print_rates(const Device& device, const Plan& plan) {
  Stream stream(device, plan);
  double prefill = 0;
  double early = 0;
  double late = 0;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    early = std::max(early, stream.decode(0));
    prefill = std::max(prefill, stream.prefill());
    late = std::max(late, stream.decode(kPromptTokens));
  }
  fmt::print("{:<26}{:>12.1f}{:>10.1f}{:>16.1f}{:>14.1f}{:>11.1f}\n", device.name(), prefill, early, late,
             early * stream.weight_bytes() / 1e9, device.measure_bandwidth() / 1e9);
  const std::vector<double> seconds = stream.verify();
  fmt::print("  steps of 1 to {} rows, as multiples of the first:", kMostVerifiedRows);
  for (const double time : seconds) fmt::print(" {:.2f}", time / seconds[0]);
  fmt::print("\n");
  std::fflush(stdout);
}

void run(const std::vector<std::string>& arguments) {
  const ModelOptions options{.quantize_bits = std::stoi(arguments[1]), .random_weights = true};
  const Plan plan = open_model(*open_checkpoint(arguments[0], /*may_be_config=*/true), options).plan;
  std::vector<std::string> sets = cpu_instruction_sets();
  if (sets.size() > 1) sets.pop_back();  // The portable path would take minutes.
  fmt::print("{:<26}{:>12}{:>10}{:>16}{:>14}{:>11}\n", fmt::format("tok/s, best of {}", kRepeats),
             "prefill 512", "decode", "decode at 512", "weights GB/s", "read GB/s");
  for (const std::string& set : sets) {
    for (size_t i = 2; i < arguments.size(); ++i)
      print_rates(*make_cpu_device(std::stoi(arguments[i]), set), plan);
  }
}

}  // namespace
}  // namespace ingot

int main(int argc, char** argv) {
  try {
    if (argc >= 4) {
      ingot::run({argv + 1, argv + argc});
      return 0;
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "cpu_scaling: {}\n", error.what());
  }
  std::fputs(ingot::kUsage, stderr);
  return 2;
}
