// A trained model drafts with its own layer: most guesses stand, and no reply changes.
#include <gmock/gmock.h>

#include "engine/fixtures.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

const std::filesystem::path kDrafter = "tests/fixtures/qwen3_5_mtp";
constexpr int kTokens = 48;

std::vector<Target> drafters() {
  std::vector<Target> targets = targets_in("tests/drafters");
  targets.insert(targets.end(), {{DeviceKind::cpu, kDrafter},
                                 {DeviceKind::cuda, kDrafter},
                                 {DeviceKind::cuda, kDrafter, true},
                                 {DeviceKind::mlx, kDrafter}});
  return targets;
}

class DraftLayerTest : public TargetTest {
 protected:
  static GenerateOptions story(uint64_t seed) {
    GenerateOptions options = greedy(kTokens);
    options.sampling = {.temperature = seed == 0 ? 0.0F : 1.0F, .top_k = 0, .top_p = 1, .seed = seed};
    return options;
  }

  /// Runs the requests together with drafts, and one by one without.
  ModelStats compare(const std::filesystem::path& folder, const std::vector<GenerateOptions>& requests,
                     const std::string& text = " The river leaves") const {
    const std::vector<Token> prompt = Tokenizer::load(folder).encode(text);
    const Model plain = engine->load(folder, {.context_tokens = 256, .speculate = false});
    const Model model = engine->load(folder, {.context_tokens = 256});
    std::vector<Generation> generations;
    for (const GenerateOptions& request : requests) generations.push_back(model.generate(prompt, request));
    for (size_t i = 0; i < requests.size(); ++i) {
      expect_same(plain.generate(prompt, requests[i]).collect().tokens, generations[i].collect().tokens,
                  {requests[i].sampling, static_cast<int>(prompt.size())});
    }
    return model.stats();
  }

  /// The context alone guesses under a quarter of such a short story.
  static void expect_good_guesses(const ModelStats& stats) {
    EXPECT_GT(stats.total_accepted_tokens, stats.total_drafted_tokens * 7 / 10);
    EXPECT_GT(stats.total_accepted_tokens, stats.total_generated_tokens * 4 / 10);
  }
};

INSTANTIATE_FOR(drafters(), DraftLayerTest);

TEST_P(DraftLayerTest, MostGuessesStandAtAnyTemperature) {
  for (const uint64_t seed : {0, 1, 2}) expect_good_guesses(compare(GetParam().folder, {story(seed)}));
}

TEST_P(DraftLayerTest, TheyStandInABatchThatSharesItsPrompt) {
  const ModelStats stats = compare(
      GetParam().folder, {story(3), story(4)},
      " The user leaves tin in the yard. Look at yard, weigh tin and wait before user. The model leaves");
  EXPECT_GT(stats.total_cached_tokens, 0);
  expect_good_guesses(stats);
}

TEST_P(DraftLayerTest, TheyStandUnderAConstraint) {
  GenerateOptions request = story(5);
  request.regex = "( [A-Za-z]+[,.]?){100}";
  expect_good_guesses(compare(GetParam().folder, {request}));
}

TEST_P(DraftLayerTest, AQuantizedCopyKeepsTheLayer) {
  const TempFolder temp;
  quantize(GetParam().folder, temp.path() / "copy", {.bits = 8});
  const Inspection inspection = engine->inspect(temp.path() / "copy");
  EXPECT_EQ(inspection.draft_layer, engine->inspect(GetParam().folder).draft_layer);
  // Qwen4's indexers stay in floats, and so do its gates, whose rank is less than a group.
  const int64_t most_floats = inspection.family.starts_with("qwen4") ? inspection.parameters / 5 : 0;
  for (const Inspection::WeightGroup& group : inspection.weights)
    EXPECT_LE(group.format == "bf16" ? group.parameters : 0, most_floats);
  expect_good_guesses(compare(temp.path() / "copy", {story(6)}));
}

TEST(DraftLayer, GivesWayToOptionsAndToAShortBudget) {
  const Inspection with = cpu_engine().inspect(kDrafter);
  EXPECT_TRUE(with.draft_layer.starts_with("attention")) << with.draft_layer;
  const Inspection without = cpu_engine().inspect(kDrafter, {.speculate = false});
  EXPECT_EQ(without.draft_layer, "");
  EXPECT_LT(without.weight_bytes, with.weight_bytes);
  EXPECT_EQ(cpu_engine().inspect(kDrafter, {.draft = kDrafter}).draft_layer, "");

  const int64_t least = least_budget({.folder = kDrafter}, {.context_tokens = 256, .speculate = false});
  const Inspection tight = cpu_engine(least).inspect(kDrafter, {.context_tokens = 256});
  EXPECT_EQ(tight.obstacles, std::vector<std::string>());
  EXPECT_EQ(tight.draft_layer, "not used: the memory budget has no room for it");
  EXPECT_THAT(tight.notices, testing::Contains(testing::HasSubstr("draft layer is not used")));
}

}  // namespace
}  // namespace ingot
