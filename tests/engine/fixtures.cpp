#include "engine/fixtures.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "base/files.hpp"
#include "base/numbers.hpp"
#include "plan/sampler.hpp"
#include "support/required_devices.hpp"

namespace ingot {
namespace {

constexpr int kThreads = 2;

Expected read_expected(const std::filesystem::path& folder) {
  const auto file = nlohmann::json::parse(read_text_file(folder / "expected.json"));
  const auto& tolerance = file.at("tolerance");
  Expected expected{{}, tolerance.at("median"), tolerance.at("each"), tolerance.at("outlier_share")};
  for (const auto& entry : file.at("prompts")) {
    Expected::Prompt& prompt = expected.prompts.emplace_back();
    for (const auto& id : entry.at("ids")) prompt.tokens.push_back(id);
    for (size_t i = 1; i < prompt.tokens.size(); ++i) prompt.logprobs.push_back(entry.at("logprobs").at(i));
    for (const auto& step : entry.at("steps")) {
      ScoredToken& scored = prompt.steps.emplace_back();
      scored.token = step.at("token");
      for (const auto& pair : step.at("top")) scored.top.push_back({pair.at(0), pair.at(1)});
    }
  }
  return expected;
}

/// What sampling maximized when it chose `reply[index]`, in nats: the logprob, adjusted, plus the noise.
double winning_score(const std::vector<ScoredToken>& reply, size_t index, const Draws& draws) {
  const Sampling& sampling = draws.sampling;
  const Token token = reply[index].token;
  const auto repeats = std::count_if(reply.begin(), reply.begin() + static_cast<ptrdiff_t>(index),
                                     [&](const ScoredToken& earlier) { return earlier.token == token; });
  double score = reply[index].logprob - sampling.frequency_penalty.value_or(0) * static_cast<double>(repeats);
  if (sampling.logit_bias.contains(token)) score += sampling.logit_bias.at(token);
  const double temperature = sampling.temperature.value_or(0);
  if (temperature == 0) return score;
  const uint64_t key = noise_key(sampling.seed.value(), draws.prompt_tokens - 1 + static_cast<int>(index));
  return score - temperature * std::log(-std::log(noise_unit(key, token)));
}

/// How far two runs that chose different tokens were from a tie between them.
double distance_from_tie(const std::vector<ScoredToken>& a, const std::vector<ScoredToken>& b, size_t index,
                         const Draws& draws) {
  const double lead = winning_score(a, index, draws) - winning_score(b, index, draws);
  // The tie may instead be with the last token that top-p keeps, so that only one run could choose this one.
  const ScoredToken& leader = (lead > 0 ? a : b)[index];
  const bool is_unlikely = leader.logprob < leader.top.back().logprob;
  return draws.sampling.top_p.value_or(1) < 1 && is_unlikely ? 0 : std::abs(lead);
}

}  // namespace

EngineOptions Target::engine_options(int64_t memory_bytes) const {
  return {
      .device = device, .threads = kThreads, .memory_bytes = memory_bytes, .deterministic = deterministic};
}

void PrintTo(const Target& target, std::ostream* stream) {
  std::string name = (target.adapter.empty() ? target.folder : target.adapter).filename().string();
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  const char* accelerator = target.device == DeviceKind::cuda ? "cuda_" : "mlx_";
  *stream << (target.device == DeviceKind::cpu ? "cpu_" : accelerator)
          << (target.deterministic ? "deterministic_" : "") << name;
}

std::vector<Target> targets_in(const std::filesystem::path& parent) {
  std::vector<std::filesystem::path> folders;
  for (const auto& entry : std::filesystem::directory_iterator(parent)) {
    if (std::filesystem::exists(entry.path() / "expected.json")) folders.push_back(entry.path());
  }
  std::sort(folders.begin(), folders.end());
  std::vector<Target> targets;
  for (const DeviceKind device : {DeviceKind::cpu, DeviceKind::cuda, DeviceKind::mlx}) {
    for (const auto& folder : folders) {
      targets.push_back({device, folder});
      if (device == DeviceKind::cuda) targets.push_back({device, folder, true});
    }
  }
  return targets;
}

std::vector<Target> all_targets() {
  const char* chosen = std::getenv("INGOT_FIXTURES");
  return targets_in(chosen != nullptr ? chosen : "tests/fixtures");
}

std::vector<Target> seeing_targets() {
  std::vector<Target> targets = all_targets();
  std::erase_if(targets, [](const Target& target) {
    return read_text_file(target.folder / "expected.json").find("one_image") == std::string::npos;
  });
  return targets;
}

std::vector<Target> adapter_targets() {
  std::vector<Target> targets = targets_in("tests/adapters");
  for (Target& target : targets) {
    target.adapter = target.folder;
    target.folder =
        nlohmann::json::parse(read_text_file(target.adapter / "expected.json")).at("base").get<std::string>();
  }
  return targets;
}

std::vector<Target> scheduling_targets() {
  std::vector<Target> targets = all_targets();
  // Rounding changes their choices of blocks and experts after random tokens, and with those their answers.
  std::ranges::copy_if(targets_in("tests/drafters"), std::back_inserter(targets), &Target::is_exact);
#ifndef __APPLE__
#ifdef INGOT_SANITIZED
  constexpr bool kSanitized = true;
#else
  constexpr bool kSanitized = false;
#endif
  // Whole contexts, only windows, both with sinks, shared caches, recurrent state, latents, and an index.
  const std::set<std::string> kinds{"mlx_qwen3_4bit", "mistral",     "gpt_oss",  "gemma4_e",
                                    "qwen3_5_moe",    "deepseek_v3", "qwen4_moe"};
  std::erase_if(targets, [&](const Target& target) {
    return (kSanitized || target.device == DeviceKind::mlx) &&
           !kinds.contains(target.folder.filename().string());
  });
#endif
  return targets;
}

void TargetTest::SetUp() {
  try {
    engine.emplace(GetParam().engine_options());
  } catch (const Error& error) {
    const DeviceKind device = GetParam().device;
    if (device == DeviceKind::cpu || is_required(device == DeviceKind::cuda ? "cuda" : "mlx")) throw;
    GTEST_SKIP() << error.what();
  }
  expected = read_expected(GetParam().adapter.empty() ? GetParam().folder : GetParam().adapter);
}

Model TargetTest::load(LoadOptions options) const {
  if (!GetParam().adapter.empty()) options.adapters.push_back({kAdapter, GetParam().adapter});
  return engine->load(GetParam().folder, options);
}

double TargetTest::expect_same(const std::vector<ScoredToken>& a, const std::vector<ScoredToken>& b,
                               const Draws& draws) const {
  const bool exact = GetParam().is_exact();
  EXPECT_EQ(a.size(), b.size());
  std::vector<double> errors;
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const bool parted = a[i].token != b[i].token;
    double& error = errors.emplace_back(parted ? distance_from_tie(a, b, i, draws)
                                               : std::abs(a[i].logprob - b[i].logprob));
    for (const Candidate& c : a[i].top) error = std::max(error, std::abs(logprob_in(b[i], c) - c.logprob));
    EXPECT_FALSE(parted && exact) << "at token " << i;
    if (parted) break;
  }
  // Rounding can send a row to another expert.
  const auto is_outlier = [&](double error) { return !(error <= (exact ? 0 : expected.each_tolerance)); };
  EXPECT_LE(std::count_if(errors.begin(), errors.end(), is_outlier),
            exact ? 0 : std::ceil(expected.outlier_share * static_cast<double>(a.size())));
  return errors.empty() ? 0 : *std::max_element(errors.begin(), errors.end());
}

Engine cpu_engine(int64_t memory_bytes) {
  return Engine({.device = DeviceKind::cpu, .threads = kThreads, .memory_bytes = memory_bytes});
}

int64_t least_budget(const Target& target, const LoadOptions& options) {
  const auto inspect = [&](int64_t bytes) {
    return Engine(target.engine_options(bytes)).inspect(target.folder, options);
  };
  const Inspection roomy = inspect(0);
  int64_t too_little = 0;  // A load may leave out a tower or a draft layer.
  int64_t enough = roomy.weight_bytes + roomy.scratch_bytes + 2 * token_bytes(roomy) * roomy.context_tokens +
                   8 * roomy.state_bytes;
  while (enough - too_little > 8 * token_bytes(roomy)) {
    const int64_t middle = (too_little + enough) / 2;
    const Inspection tried = inspect(middle);
    (tried.obstacles.empty() && tried.cpu_experts == 0 ? enough : too_little) = middle;
  }
  return enough;
}

std::vector<Token> some_tokens(int count, int seed) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<Token>(mix_bits(seed * 1000003ULL + i + 1) % 400);
  return tokens;
}

double logprob_in(const ScoredToken& scored, const Candidate& wanted) {
  for (const Candidate& candidate : scored.top) {
    if (candidate.token == wanted.token) return candidate.logprob;
  }
  return std::min(scored.top.back().logprob, wanted.logprob);
}

std::vector<Token> ids_of(const std::vector<ScoredToken>& tokens) {
  std::vector<Token> ids(tokens.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = tokens[i].token;
  return ids;
}

GenerateOptions greedy(int tokens) {
  return {.sampling = {.temperature = 0}, .max_tokens = tokens, .ignore_eos = true, .logprobs = 5};
}

}  // namespace ingot
