// Drafts change no reply, on any kind of cache or device.
#include "base/files.hpp"
#include "engine/fixtures.hpp"
#include "support/expect_error.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

constexpr int kContext = 256;
const LoadOptions kPlain{.context_tokens = kContext, .speculate = false};

/// A random model repeats itself only if it is made to: this leaves it one likely token and three others, so
/// that guesses are often right and often wrong.
GenerateOptions repetitive(int tokens, float temperature, uint64_t seed = 1) {
  GenerateOptions options = greedy(tokens);
  options.sampling = {.temperature = temperature, .top_k = 0, .top_p = 1, .seed = seed};
  options.sampling.logit_bias = {{70, 60 + 4 * temperature}, {71, 60}, {72, 60}, {73, 60}};
  return options;
}

class SpeculationTest : public TargetTest {
 protected:
  /// Runs the requests together on a model with `options`, and one by one without drafts.
  ModelStats compare(const LoadOptions& options, const std::vector<GenerateOptions>& requests,
                     const Engine& device) const {
    const Model plain = load(kPlain);
    const Model model = device.load(GetParam().folder, options);
    std::vector<Generation> generations;
    for (int i = 0; i < std::ssize(requests); ++i)
      generations.push_back(model.generate(some_tokens(20 + i, i), requests[i]));
    for (int i = 0; i < std::ssize(requests); ++i) {
      SCOPED_TRACE(i);
      const Reply wanted = plain.generate(some_tokens(20 + i, i), requests[i]).collect();
      const Reply reply = generations[i].collect();
      if (GetParam().is_exact() || ids_of(reply.tokens) == ids_of(wanted.tokens)) {
        EXPECT_EQ(reply.text, wanted.text);
        EXPECT_EQ(reply.finish_reason, wanted.finish_reason);
      }
      if (GetParam().is_exact() || reply.tokens.size() == wanted.tokens.size())
        expect_same(wanted.tokens, reply.tokens, {requests[i].sampling, 20 + i});
    }
    EXPECT_EQ(plain.stats().total_drafted_tokens, 0);
    return model.stats();
  }
};

INSTANTIATE_FOR(scheduling_targets(), SpeculationTest);

TEST_P(SpeculationTest, GreedyAndSampledRepliesStayTheSame) {
  GenerateOptions penalized = repetitive(100, 0);
  penalized.sampling.frequency_penalty = 2;
  penalized.sampling.repetition_penalty = 1.01F;
  penalized.sampling.logit_bias = {{70, 100}, {71, 60}};
  ModelStats total;
  for (const GenerateOptions& request : {repetitive(100, 0), repetitive(150, 8), penalized}) {
    const ModelStats stats = compare({.context_tokens = kContext}, {request}, *engine);
    total.total_drafted_tokens += stats.total_drafted_tokens;
    total.total_accepted_tokens += stats.total_accepted_tokens;
  }
  EXPECT_GT(total.total_accepted_tokens, 30);
  EXPECT_LT(total.total_accepted_tokens, total.total_drafted_tokens);
}

TEST_P(SpeculationTest, ConstrainedRepliesStayTheSame) {
  GenerateOptions patterned = repetitive(150, 8);
  patterned.regex = "([a-z]{9}-){30}";
  GenerateOptions listed = repetitive(150, 0);
  listed.json_schema = R"({"items": {"pattern": "^[a-z]{20}$"}, "uniqueItems": true, "minItems": 9})";
  int64_t accepted = 0;
  for (const GenerateOptions& request : {patterned, listed})
    accepted += compare({.context_tokens = kContext}, {request}, *engine).total_accepted_tokens;
  EXPECT_GT(accepted, 0);
}

TEST_P(SpeculationTest, AStopStringEndsAReplyAmongDrafts) {
  GenerateOptions request = greedy(200);
  request.sampling.logit_bias = {{70, 100}};
  std::string stop;
  for (int i = 0; i < 61; ++i) stop += Tokenizer::load(GetParam().folder).token_bytes(70);
  request.stop = {stop};
  const ModelStats stats = compare({.context_tokens = kContext}, {request}, *engine);
  EXPECT_EQ(stats.total_generated_tokens, 61);
  EXPECT_LT(stats.total_steps, 50);
}

TEST_P(SpeculationTest, ABatchThatIsPreemptedStaysTheSame) {
  const LoadOptions options{.context_tokens = kContext, .max_running = 3, .image_tokens = 0};
  const int64_t least = least_budget(GetParam(), options);
  const Engine tight(GetParam().engine_options(least));
  const ModelStats stats =
      compare(options, {repetitive(220, 8, 1), repetitive(221, 8, 2), repetitive(222, 0)}, tight);
  EXPECT_GT(stats.total_accepted_tokens, 0);
  // The least pool of a window admits one request at a time.
  EXPECT_TRUE(stats.total_preemptions > 0 || engine->inspect(GetParam().folder, options).window_tokens > 0);
}

TEST_P(SpeculationTest, AModelDraftsForItself) {
  GenerateOptions sampled = greedy(40);
  sampled.sampling = {.temperature = 1, .seed = 3};
  const LoadOptions options{.context_tokens = kContext, .max_running = 2, .draft = GetParam().folder};
  const Engine shared(GetParam().engine_options(1 << 30));
  const ModelStats stats = compare(options, {sampled}, shared);
  // On a slow processor a row of experts can cost a whole step, and then it is right to draft nothing.
  const bool may_back_off = shared.inspect(GetParam().folder).expert_bytes > 0;
  EXPECT_TRUE(stats.total_accepted_tokens > 0 || (may_back_off && stats.total_drafted_tokens == 0));
}

TEST(DraftModel, AQuantizedCopyGuessesMostOfASampledReply) {
  const std::filesystem::path folder = "tests/fixtures/qwen2_yarn_f32";
  const TempFolder temp;
  quantize(folder, temp.path() / "draft", {.bits = 8});
  GenerateOptions options = greedy(100);
  options.sampling = {.temperature = 1, .seed = 5};
  const Model model = cpu_engine().load(folder, {.context_tokens = kContext, .draft = temp.path() / "draft"});
  const Reply reply = model.generate(some_tokens(20, 0), options).collect();
  EXPECT_EQ(ids_of(reply.tokens),
            ids_of(cpu_engine().load(folder, kPlain).generate(some_tokens(20, 0), options).collect().tokens));
  EXPECT_LT(model.stats().total_steps, 60);
}

TEST(DraftModel, IsRefusedByName) {
  const TempFolder other;
  std::filesystem::copy(kLlama, other.path());
  std::string tokenizer = read_text_file(kLlama / "tokenizer.json");
  for (size_t at = 0; (at = tokenizer.find("im_start", at)) != std::string::npos;)
    tokenizer.replace(at, 2, "IM");
  other.write("tokenizer.json", tokenizer);
  EXPECT_ERROR(cpu_engine().load(kLlama, {.draft = other.path()}), ErrorCode::invalid_argument,
               other.path().string() + ": its tokenizer differs");
  EXPECT_EQ(cpu_engine().inspect(kLlama, {.draft = other.path()}).obstacles.size(), 1);
  EXPECT_ERROR(cpu_engine().load(kLlama, {.speculate = false, .draft = kLlama}), ErrorCode::invalid_argument,
               "speculation is off");
  const int64_t one_model = least_budget({.folder = kLlama}, {});
  EXPECT_ERROR(cpu_engine(one_model).load(kLlama, {.draft = kLlama}), ErrorCode::out_of_memory,
               "cannot draft with");
}

}  // namespace
}  // namespace ingot
