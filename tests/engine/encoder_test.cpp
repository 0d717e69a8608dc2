// The references are sentence-transformers', from scripts/fixtures/make_encoders.py.
#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.hpp"
#include "fixtures.hpp"
#include "support/expect_error.hpp"
#include "support/required_devices.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

using Texts = std::vector<std::string>;
using Vectors = std::vector<std::vector<float>>;

const std::filesystem::path kEncoders = "tests/encoders/models";

nlohmann::json reference_of(const std::filesystem::path& folder) {
  return nlohmann::json::parse(read_text_file(folder / "expected.json"));
}

/// The length of the difference, as a part of the length of `wanted`.
double relative_distance(const std::vector<float>& found, const std::vector<float>& wanted) {
  double error = 0;
  double squares = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(found.at(i) - wanted[i], 2);
    squares += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / squares);
}

class EncoderReference : public testing::TestWithParam<Target> {};

TEST_P(EncoderReference, MatchesSentenceTransformers) {
  const DeviceKind device = GetParam().device;
  std::optional<Engine> engine;
  try {
    engine.emplace(GetParam().engine_options());
  } catch (const Error& error) {
    ASSERT_FALSE(device == DeviceKind::cpu || is_required(device == DeviceKind::cuda ? "cuda" : "mlx"));
    GTEST_SKIP() << error.what();
  }
  const nlohmann::json reference = reference_of(GetParam().folder);
  // Four roundings of the keys and values, which are in f16 on the CPU and for an encoder on MLX, and else in
  // bf16. CUDA rounds all of a decoder's activations, and must do no worse than the reference does in bf16.
  const bool is_decoder = reference.contains("own_bf16_error") || reference.contains("own_error");
  const bool has_f16_cache = device == DeviceKind::cpu || (device == DeviceKind::mlx && !is_decoder);
  const double of_cache = 4 * std::exp2(has_f16_cache ? -11 : -8);
  const double tolerance =
      device == DeviceKind::cuda ? reference.value("own_bf16_error", of_cache) : of_cache;
  const auto expect_near = [&](const Vectors& found, const Vectors& wanted) {
    ASSERT_EQ(found.size(), wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_EQ(found[i].size(), wanted[i].size());
      EXPECT_LT(relative_distance(found[i], wanted[i]), tolerance) << "row " << i;
    }
  };
  const Model model = engine->load(GetParam().folder);
  const Texts texts = reference["texts"];
  if (reference.contains("scores")) {
    const auto expect_scores = [&](const std::optional<std::string>& instruction, const Vectors& wanted) {
      Vectors scores;
      for (const std::string& query : reference["queries"].get<Texts>())
        scores.push_back(
            model.rerank(query, texts, {.truncate = true, .instruction = instruction}).get().scores);
      if (!reference.contains("own_error")) return expect_near(scores, wanted);
      // A decoder may give all documents one score near 0, so the bound comes from the reference's error.
      const float bound =
          2 * reference["own_error"][device == DeviceKind::cpu ? "f16_cache" : "bf16"].get<float>();
      for (size_t i = 0; i < wanted.size(); ++i)
        EXPECT_THAT(scores.at(i), testing::Pointwise(testing::FloatNear(bound), wanted[i])) << "query " << i;
    };
    if (reference.contains("instruction"))
      expect_scores(reference["instruction"].get<std::string>(), reference["instructed_scores"]);
    return expect_scores(std::nullopt, reference["scores"]);
  }
  const Embeddings plain = model.embed(texts, {.truncate = true}).get();
  expect_near(plain.vectors, reference["vectors"]);
  const std::vector<int> tokens = reference["tokens"];
  EXPECT_EQ(plain.tokens, std::accumulate(tokens.begin(), tokens.end(), 0));
  const EmbedOptions options{.prompt_name = "query", .dimensions = 8, .normalize = true, .truncate = true};
  expect_near(model.embed(texts, options).get().vectors, reference["short_queries"]);
}

INSTANTIATE_FOR(targets_in(kEncoders), EncoderReference);

TEST(Encoder, AVectorDoesNotDependOnItsStep) {
  const Model model = cpu_engine().load(kEncoders / "bert");
  const Texts texts = reference_of(kEncoders / "bert")["texts"];
  const Vectors together = model.embed(texts, {.truncate = true}).get().vectors;
  EXPECT_EQ(model.stats().total_steps, 1);
  std::vector<std::future<Embeddings>> apart;
  for (const std::string& text : texts) apart.push_back(model.embed({&text, 1}, {.truncate = true}));
  for (size_t i = 0; i < texts.size(); ++i) EXPECT_EQ(apart[i].get().vectors.at(0), together[i]);
  // As many texts as a step takes, each of which starts a page.
  EXPECT_THAT(model.embed(Texts(500, texts[1])).get().vectors, testing::Each(together[1]));
}

TEST(Encoder, RefusesBadRequestsByName) {
  const Model model = cpu_engine().load(kEncoders / "bert", {.context_tokens = 6});
  EXPECT_EQ(model.embed(Texts{"a a a a"}).get().tokens, 6);
  EXPECT_ERROR(model.embed(Texts{"a", "a a a a a"}), ErrorCode::context_length_exceeded,
               "text 2 of 2 has 7 tokens, but the model reads at most 6");
  EXPECT_ERROR(model.embed(Texts{"caf\xE9"}), ErrorCode::invalid_argument,
               "text 1 of 1: the text is not UTF-8");
  EXPECT_ERROR(model.embed(Texts{std::string((1 << 20) + 1, 'a')}, {.truncate = true}),
               ErrorCode::invalid_argument, "the limit is 1.0");
  EXPECT_ERROR(model.embed(Texts{"a"}, {.dimensions = 33}), ErrorCode::invalid_argument, "dimensions");
  EXPECT_ERROR(model.embed(Texts{"a"}, {.prompt_name = "q"}), ErrorCode::invalid_argument,
               "'document', 'query'");
  EXPECT_ERROR(model.rerank("a", Texts{"a"}), ErrorCode::unsupported, "can only give embeddings");
  EXPECT_ERROR(model.generate("a"), ErrorCode::unsupported, "cannot generate");
  EXPECT_ERROR(model.open_session(), ErrorCode::unsupported, "cannot generate");
  EXPECT_ERROR(cpu_engine().load(kLlama).embed(Texts{"a"}), ErrorCode::unsupported, "can only generate");
  EXPECT_ERROR(cpu_engine().load(kLlama, {.draft = kEncoders / "bert"}), ErrorCode::invalid_argument,
               "encoder");
  EXPECT_TRUE(model.embed({}).get().vectors.empty());
}

TEST(Encoder, FreeingTheModelEndsItsRequests) {
  int calls = 0;
  std::future<Embeddings> result =
      cpu_engine().load(kEncoders / "bert", {.max_running = 1}).embed(Texts(20000, "a"), {.on_ready = [&] {
                                                                        ++calls;
                                                                      }});
  EXPECT_EQ(calls, 1);
  EXPECT_ERROR(static_cast<void>(result.get()), ErrorCode::cancelled, "cancelled");
}

TEST(Encoder, RefusesSettingsThatItWouldNotHonour) {
  const auto load_with = [](const char* name, const char* file, const char* patch) {
    const TempFolder folder;
    std::filesystem::copy(kEncoders / name, folder.path(), std::filesystem::copy_options::recursive);
    nlohmann::json settings = nlohmann::json::parse(read_text_file(folder.path() / file));
    settings.merge_patch(nlohmann::json::parse(patch));
    std::ofstream(folder.path() / file) << settings;
    cpu_engine().load(folder.path());
  };
  const std::array<const char*, 4> cases[] = {
      {"bert", "config.json", R"({"position_embedding_type": "relative_key"})", "position_embedding_type"},
      {"bert", "config.json", R"({"is_decoder": true})", "is_decoder"},
      {"bert", "config.json", R"({"hidden_act": "relu"})", "hidden_act"},
      {"bert", "1_Pooling/config.json", R"({"pooling_mode": "weightedmean"})", "pooling_mode"},
      {"bert", "1_Pooling/config.json", R"({"include_prompt": false})", "include_prompt"},
      {"bert", "modules.json", R"([{"type": "a.Dense", "path": ""}])", "a.Dense"},
      {"bert", "modules.json", "[]", "how to pool"},
      {"bert", "tokenizer_config.json", R"({"truncation_side": "left"})", "truncation_side"},
      {"qwen3", "config.json", R"({"is_causal": false})", "is_causal"},
      {"qwen3", "sentence_bert_config.json", R"({"modality_config": {"message": {}}})", "chat template"},
      {"bert_reranker", "config.json", R"({"id2label": {"1": "b"}})", "this classifier has 2"},
      {"bert_reranker", "config_sentence_transformers.json", R"({"activation_fn": "a.Tanh"})", "a.Tanh"},
      {"bert_reranker", "config_sentence_transformers.json", R"({"default_prompt_name": "query"})",
       "default_prompt_name"},
      {"qwen3_classifier", "config.json", R"({"id2label": {"1": "b"}})", "this classifier has 2"},
      {"qwen3_reranker", "1_LogitScore/config.json", R"({"module_input_name": "a"})", "module_input_name"},
      {"qwen3_reranker", "sentence_bert_config.json",
       R"({"modality_config": {"message": {"format": "structured"}}})", "format"},
  };
  for (const auto& each : cases)
    EXPECT_ERROR(load_with(each[0], each[1], each[2]), ErrorCode::unsupported, each[3]);
  EXPECT_ERROR(load_with("bert", "config.json", R"({"num_hidden_layers": 1})"), ErrorCode::bad_checkpoint,
               "has no place");
  EXPECT_ERROR(load_with("qwen3_reranker", "1_LogitScore/config.json", R"({"true_token_id": 120})"),
               ErrorCode::bad_checkpoint, "true_token_id");
  EXPECT_ERROR(load_with("qwen3_reranker", "config.json", R"({"tie_word_embeddings": false})"),
               ErrorCode::bad_checkpoint, "lm_head");
}

TEST(Encoder, ARerankersTemplateMustShowWhatItIsGiven) {
  const TempFolder folder;
  std::filesystem::copy(kEncoders / "qwen3_classifier", folder.path());
  const Engine engine = cpu_engine();
  EXPECT_ERROR(engine.load(folder.path(), {.context_tokens = 4}), ErrorCode::invalid_argument, "too short");
  EXPECT_ERROR(engine.load(folder.path())
                   .rerank("a", Texts{"b"}, {.truncate = true, .instruction = std::string(999, 'a')}),
               ErrorCode::context_length_exceeded, "the instruction and the template have");
  folder.write("chat_template.jinja",
               "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}");
  for (const std::filesystem::path& path : {folder.path(), kEncoders / "bert_reranker"}) {
    EXPECT_ERROR(engine.load(path).rerank("a", Texts{"b"}, {.instruction = "c"}), ErrorCode::invalid_argument,
                 "takes no instruction");
  }
  folder.write("chat_template.jinja",
               "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}");
  EXPECT_ERROR(engine.load(folder.path()), ErrorCode::unsupported, "'query' and 'document'");
  EXPECT_THAT(engine.inspect(folder.path()).obstacles, testing::ElementsAre(testing::HasSubstr("'query'")));
}

TEST(Encoder, ALoadedModelKnowsWhatInspectingItFinds) {
  for (const std::filesystem::path& folder : {std::filesystem::path(kLlama), kEncoders / "qwen3_reranker"}) {
    const Engine engine({.device = DeviceKind::cpu, .threads = 2, .memory_bytes = 64 << 20});
    const auto facts = [](const Inspection& of) {
      return std::tuple(of.family, of.parameters, of.task, of.context_tokens, of.layers, of.weights.size(),
                        of.weight_bytes, of.lookup_bytes, of.needed_bytes, of.budget_bytes, of.can_chat);
    };
    const Inspection before = engine.inspect(folder);
    EXPECT_EQ(facts(engine.load(folder).inspection()), facts(before));
  }
}

}  // namespace
}  // namespace ingot
