// The reference checkpoints, and the devices to run them on.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "ingot/ingot.hpp"

namespace ingot {

/// What transformers or mlx-lm computed for a checkpoint: its `expected.json`.
struct Expected {
  struct Prompt {
    std::vector<Token> tokens;
    std::vector<float> logprobs;     // from the second token on
    std::vector<ScoredToken> steps;  // the greedy continuation, with `top`
  };

  std::vector<Prompt> prompts;
  double median_tolerance = 0;
  double each_tolerance = 0;
  double outlier_share = 0;
};

inline const std::string kAdapter = "tuned";

struct Target {
  DeviceKind device = DeviceKind::cpu;
  std::filesystem::path folder;
  bool deterministic = false;
  std::filesystem::path adapter;  // if set, it is loaded as `kAdapter`, and has the `expected.json`

  EngineOptions engine_options(int64_t memory_bytes = 0) const;
  /// Whether a request has the same bits in every batch.
  bool is_exact() const { return deterministic || device == DeviceKind::cpu; }
};

void PrintTo(const Target& target, std::ostream* stream);

/// Each checkpoint in a folder, on each device.
std::vector<Target> targets_in(const std::filesystem::path& parent);
/// Each checkpoint in tests/fixtures, or in the folder that `INGOT_FIXTURES` names, on each device.
std::vector<Target> all_targets();
/// Those of them that read images.
std::vector<Target> seeing_targets();
/// Each adapter in tests/adapters on its base, on each device.
std::vector<Target> adapter_targets();
/// For tests that take thousands of steps. On MLX's slow CPU build, it leaves one checkpoint for each kind of
/// cache.
std::vector<Target> scheduling_targets();

/// How a reply's tokens were chosen. The default is greedily.
struct Draws {
  Sampling sampling;
  int prompt_tokens = 0;
};

/// Skips its test where the device is missing.
class TargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
  Model load(LoadOptions options = {}) const;
  /// Two runs of one request must agree: bit for bit if the target `is_exact`, and elsewhere within the
  /// tolerance, until a near-tie makes their histories differ. Returns the largest difference.
  double expect_same(const std::vector<ScoredToken>& a, const std::vector<ScoredToken>& b,
                     const Draws& draws = {}) const;

  std::optional<Engine> engine;
  Expected expected;
};

#define INSTANTIATE_FOR(targets, suite) \
  INSTANTIATE_TEST_SUITE_P(Each, suite, testing::ValuesIn(targets), testing::PrintToStringParamName())
#define INSTANTIATE_FOR_TARGETS(suite) INSTANTIATE_FOR(all_targets(), suite)

inline const std::filesystem::path kLlama = "tests/fixtures/llama";

Engine cpu_engine(int64_t memory_bytes = 0);

/// Over all layers that keep keys and values.
inline int64_t token_bytes(const Inspection& inspection) {
  return inspection.cache_bytes_per_token + inspection.window_bytes_per_token;
}

/// Close to the smallest budget with which a model loads.
int64_t least_budget(const Target& target, const LoadOptions& options);

/// `count` ordinary tokens that depend on `seed`. Shorter runs are prefixes of longer ones.
std::vector<Token> some_tokens(int count, int seed);

/// A token that is not among the candidates is at most as likely as the last of them.
double logprob_in(const ScoredToken& scored, const Candidate& wanted);

std::vector<Token> ids_of(const std::vector<ScoredToken>& tokens);

/// For exactly `tokens` greedy tokens, with five top candidates each.
GenerateOptions greedy(int tokens);

}  // namespace ingot
