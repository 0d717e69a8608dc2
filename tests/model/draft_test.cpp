// A checkpoint's multi-token-prediction layer, against guesses that were made with transformers' modules.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "interpreter/interpreter.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

const std::filesystem::path kDrafter = "tests/fixtures/qwen3_5_mtp";
const std::filesystem::path kQwen4Drafter = "tests/drafters/qwen4_exp_mtp";

/// Runs all but the last of `tokens` in two steps, and then makes greedy guesses.
std::vector<ScoredToken> guesses_after(const Plan& plan, const std::vector<Token>& tokens, int count) {
  constexpr int kPageTokens = 128;
  const auto executable =
      make_interpreter(kPageTokens)->compile(plan, {.limits = {kPageTokens, 1, 1}}, {}, {});
  Segment segment{.pages = {{1}}, .state_out = 0};
  const auto run = [&](Batch batch) {
    segment.length = static_cast<int>(batch.tokens.size());
    batch.segments = {segment};
    segment.position += segment.length;
    segment.state_in = segment.kept_in = 0;
    return executable->wait(executable->submit(batch));
  };
  const auto middle = tokens.begin() + std::ssize(tokens) / 2;
  run({.tokens = {tokens.begin(), middle}});
  if (middle + 1 != tokens.end()) run({.tokens = {middle, tokens.end() - 1}});
  std::vector<ScoredToken> guesses;
  for (int i = 0; i < count; ++i) {
    const Token token = i == 0 ? tokens.back() : kLastSample;
    guesses.push_back(run({.tokens = {token}, .readouts = {Readout{.top = 5}}, .guesses = true})[0].token);
  }
  return guesses;
}

void expect_guesses(const std::filesystem::path& path, const std::filesystem::path& reference) {
  const ModelDefinition model = open_model(path, {.draft_layer = true});
  ASSERT_TRUE(model.plan.draft.has_value()) << model.draft_layer;
  for (const auto& one : nlohmann::json::parse(read_text_file(reference))) {
    const std::vector<ScoredToken> guesses = guesses_after(model.plan, one["ids"], 3);
    for (size_t i = 0; i < guesses.size(); ++i) {
      SCOPED_TRACE(testing::Message() << path << ", guess " << i << " after " << one["ids"].size());
      EXPECT_EQ(guesses[i].token, one["guesses"][i][0][0]);
      for (size_t rank = 0; rank < 5; ++rank)
        EXPECT_NEAR(guesses[i].top.at(rank).logprob, one["guesses"][i][rank][1].get<float>(), 0.001);
    }
  }
}

TEST(DraftLayer, GuessesAsTheReferenceDoes) {
  for (const auto& [folder, twin] : {std::pair(kDrafter, "tests/gguf/qwen3_5_mtp"),
                                     {kQwen4Drafter, "tests/drafters/gguf/qwen4_exp_mtp"}}) {
    expect_guesses(folder, folder / "guesses.json");
    expect_guesses(twin, folder / "guesses.json");
  }
}

TEST(DraftLayer, OfQwen4MoeNormsEachStreamByItself) {
  const TempFolder folder;
  std::filesystem::copy(kQwen4Drafter, folder.path());
  auto config = nlohmann::json::parse(read_text_file(kQwen4Drafter / "config.json"));
  config["model_type"] = "qwen4_moe_text";
  folder.write("config.json", config.dump());
  expect_guesses(folder.path(), kQwen4Drafter / "guesses_by_stream.json");
}

TEST(DraftLayer, IsBoundOnlyIfAskedForAndPresent) {
  EXPECT_FALSE(open_model(kDrafter).plan.draft.has_value());
  const ModelDefinition without = open_model("tests/fixtures/qwen3_next", {.draft_layer = true});
  EXPECT_FALSE(without.plan.draft.has_value());
  EXPECT_EQ(without.draft_layer, "");
  for (const std::filesystem::path& folder : {kDrafter, kQwen4Drafter})
    EXPECT_TRUE(open_model(folder, {.random_weights = true, .draft_layer = true}).plan.draft.has_value());
}

TEST(DraftLayer, OneThatIsDamagedLeavesAModelThatRunsAndSaysWhy) {
  const TempFolder folder;
  std::filesystem::copy("tests/fixtures/qwen3_next", folder.path());
  std::filesystem::copy(kDrafter / "model.safetensors", folder.path() / "mtp.safetensors");
  const ModelDefinition foreign = open_model(folder.path(), {.draft_layer = true});
  EXPECT_FALSE(foreign.plan.draft.has_value());
  EXPECT_TRUE(foreign.draft_layer.starts_with("not used: ")) << foreign.draft_layer;
  EXPECT_NE(foreign.draft_layer.find("tensor mtp."), std::string::npos) << foreign.draft_layer;

  folder.write("mtp.safetensors", "cut");
  const ModelDefinition cut = open_model(folder.path(), {.draft_layer = true});
  EXPECT_FALSE(cut.plan.draft.has_value());
  EXPECT_NE(cut.draft_layer.find("mtp.safetensors"), std::string::npos) << cut.draft_layer;
}

}  // namespace
}  // namespace ingot
