#include "model/model.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.hpp"
#include "checkpoint/export/writer.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/random_weight.hpp"
#include "checkpoint/safetensors/safetensors.hpp"
#include "interpreter/interpreter.hpp"
#include "model/export/mlx_layout.hpp"
#include "support/expect_error.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using PlainJson = nlohmann::json;
using enum ErrorCode;

const fs::path kFixtures = "tests/fixtures";

/// The logprob of each token after the first.
std::vector<float> score(const Plan& plan, const std::vector<Token>& tokens, int32_t adapter = kNoAdapter) {
  const int length = static_cast<int>(tokens.size());
  std::vector<PageId> pages(length);
  std::iota(pages.begin(), pages.end(), 1);
  Batch batch{
      .tokens = tokens,
      .segments = {
          {.length = length, .pages = {plan.groups.size(), pages}, .state_out = 0, .adapter = adapter}}};
  for (int i = 0; i + 1 < length; ++i)
    batch.readouts.push_back({.offset = i, .target = tokens[i + 1], .top = 0});
  const auto executable = make_interpreter(length)->compile(plan, {.limits = {length, 1, length}}, {}, {});
  std::vector<float> logprobs;
  for (const ReadoutResult& result : executable->wait(executable->submit(batch)))
    logprobs.push_back(result.token.logprob);
  return logprobs;
}

TEST(Families, MatchTheReferenceLogprobs) {
  int checked = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator(kFixtures)) {
    if (!fs::exists(folder.path() / "expected.json")) continue;
    const PlainJson prompt = PlainJson::parse(read_text_file(folder.path() / "expected.json"))["prompts"][1];
    const std::vector<float> logprobs = score(open_model(folder.path()).plan, prompt["ids"]);
    ASSERT_GT(logprobs.size(), 60);  // longer than any fixture's window
    for (size_t i = 0; i < logprobs.size(); ++i) {
      ASSERT_NEAR(logprobs[i], prompt["logprobs"][i + 1].get<float>(), 0.001) << folder.path() << " at " << i;
    }
    ++checked;
  }
  EXPECT_GE(checked, 18);
}

TEST(Families, MatchTheReferenceLogprobsWithAdapters) {
  int checked = 0;
  for (const fs::directory_entry& folder : fs::directory_iterator("tests/adapters")) {
    const PlainJson expected = PlainJson::parse(read_text_file(folder.path() / "expected.json"));
    if (expected["base"] == "tests/packed/awq")
      continue;  // Its own offsets are rounded to f16 as they are read.
    const PlainJson& prompt = expected["prompts"][1];
    const ModelOptions options{.draft_layer = true,
                               .adapters = {{.name = "other", .random_rank = 3}, {"tuned", folder.path()}}};
    const std::vector<float> logprobs =
        score(open_model(expected["base"].get<std::string>(), options).plan, prompt["ids"], 1);
    ASSERT_GT(logprobs.size(), 60);
    for (size_t i = 0; i < logprobs.size(); ++i) {
      ASSERT_NEAR(logprobs[i], prompt["logprobs"][i + 1].get<float>(), 0.001) << folder.path() << " at " << i;
    }
    ++checked;
  }
  EXPECT_GE(checked, 19);
}

/// `ingot quantize` of the first release wrote these, and they are never written again.
TEST(Releases, OpenWhatEarlierOnesWrote) {
  for (const char* name : {"gpt_oss", "qwen3_5", "gemma4"}) {
    const fs::path folder = fs::path("tests/stored") / name;
    const PlainJson expected = PlainJson::parse(read_text_file(folder / "expected.json"));  // from mlx-lm
    const ModelDefinition model = open_model(folder);
    EXPECT_EQ(model.plan.tower.has_value(), expected["tower"].get<bool>()) << model.no_images;
    const std::vector<float> logprobs = score(model.plan, expected["ids"]);
    ASSERT_EQ(logprobs.size(), expected["logprobs"].size());
    for (size_t i = 0; i < logprobs.size(); ++i)
      EXPECT_NEAR(logprobs[i], expected["logprobs"][i].get<float>(), 0.001) << name << " at " << i;
  }
}

class Checkpoints : public testing::Test {
 protected:
  /// A copy of a fixture, with the keys of `changes` replaced in its config, and those of `removed` gone.
  fs::path variant(const char* fixture, const char* changes, const std::vector<const char*>& removed = {}) {
    fs::copy(kFixtures / fixture, folder.path() / fixture,
             fs::copy_options::skip_existing | fs::copy_options::recursive);
    PlainJson config = PlainJson::parse(read_text_file(kFixtures / fixture / "config.json"));
    config.update(PlainJson::parse(changes));
    for (const char* key : removed) config.erase(key);
    return folder.write(fs::path(fixture) / "config.json", "\xEF\xBB\xBF" + config.dump()).parent_path();
  }

  /// The qwen3 fixture with one more tensor.
  fs::path extended(const WeightPtr& extra) {
    const ModelDefinition model = open_model(kFixtures / "qwen3");
    WeightSet weights = mlx_weights(model);
    weights.push_back({extra->name(), {extra->rows(), extra->columns()}, extra});
    fs::path path = folder.path() / extra->name();
    StagedFolder staged(path);
    write_weights(staged, weights, {});
    staged.write("config.json", read_text_file(kFixtures / "qwen3/config.json"));
    staged.commit();
    return path;
  }

  Sampling sampling_of(const char* generation_config) {
    const fs::path path = variant("qwen3", "{}");
    folder.write("qwen3/generation_config.json", generation_config);
    return open_model(path).sampling;
  }

  static std::vector<int> windows_of(const fs::path& path) {
    const Plan plan = open_model(path).plan;
    std::vector<int> windows;
    for (const KvCache& cache : plan.caches) windows.push_back(plan.groups[cache.group].window);
    return windows;
  }

  TempFolder folder;
};

TEST_F(Checkpoints, AreDescribed) {
  const ModelDefinition model = open_model(kFixtures / "mistral");
  EXPECT_EQ(model.family, "mistral");
  EXPECT_EQ(model.parameters, 2 * 512 * 128 + 2 * (128 * (256 + 128 + 128 + 256 + 3 * 320) + 2 * 128) + 128);
  EXPECT_EQ(model.context_tokens, 4096);
  EXPECT_EQ(model.layers, std::vector<std::string>(
                              2, "attention (4 heads of 64, 2 key/value heads, window 24), gated MLP (320)"));
  EXPECT_EQ(model.plan.decoder.layer_ends.size(), 1);
  EXPECT_EQ(model.plan.head.layer_ends.size(), 1);
}

TEST_F(Checkpoints, OfPhi3AndMistral3ChangeWithTheLength) {
  EXPECT_EQ(open_model(kFixtures / "phi3").plan.longest_short, 128);
  EXPECT_EQ(open_model(variant("phi3", R"({"rope_scaling": null})")).plan.longest_short, 0);
  for (const char* name : {"phi3", "mistral3"}) EXPECT_EQ(open_model(kFixtures / name).context_tokens, 4096);
  PlainJson text = PlainJson::parse(read_text_file(kFixtures / "mistral3/config.json"))["text_config"];
  const auto with_text = [&] { return variant("mistral3", PlainJson{{"text_config", text}}.dump().c_str()); };
  text["model_type"] = "mistral";
  EXPECT_ERROR(open_model(with_text()), unsupported, "llama_4_scaling_beta");
  text["rope_parameters"].erase("llama_4_scaling_beta");
  EXPECT_EQ(open_model(with_text()).context_tokens, 4096);
  text["model_type"] = "mistral4";
  EXPECT_ERROR(open_model(with_text()), unsupported, "model_type is \"mistral4\"");
}

TEST_F(Checkpoints, OfGemma3AndPhi3RefuseWhatIsNotImplemented) {
  for (const char* key : {"attn_logit_softcapping", "use_bidirectional_attention"})
    EXPECT_ERROR(open_model(variant("gemma3_text", PlainJson{{key, 1}}.dump().c_str())), unsupported, key);
  EXPECT_ERROR(open_model(variant("gemma3_text", R"({"rope_parameters": {"full_attention": {}}})")),
               unsupported, "rope_scaling");
  EXPECT_ERROR(open_model(variant("phi3", R"({"rope_scaling": {"type": "linear", "factor": 2}})")),
               unsupported, "only default and longrope");
  EXPECT_ERROR(open_model(variant("phi3", R"({"rope_scaling": {"type": "su", "short_mscale": 1.2}})")),
               unsupported, "short_mscale");
  EXPECT_ERROR(open_model(variant("phi3", R"({"rope_scaling": {"type": "su", "short_factor": [1]}})")),
               bad_checkpoint, "must have 12 items");
}

TEST_F(Checkpoints, GetTheWindowsThatTransformersGives) {
  using Windows = std::vector<int>;
  EXPECT_EQ(windows_of(variant("mistral", R"({"sliding_window": null})")), (Windows{0, 0}));
  EXPECT_EQ(windows_of(variant("mistral", "{}", {"sliding_window"})), (Windows{4096, 4096}));
  EXPECT_EQ(windows_of(variant("mistral", R"({"layer_types": ["full_attention", "sliding_attention"]})")),
            (Windows{0, 24}));
  EXPECT_EQ(windows_of(variant("qwen2", R"({"max_window_layers": 1})")), (Windows{0, 0, 0}));
  EXPECT_EQ(windows_of(variant("qwen2", R"({"max_window_layers": 1, "use_sliding_window": true})")),
            (Windows{0, 10, 10}));
  EXPECT_EQ(windows_of(variant("llama", R"({"sliding_window": 8})")), (Windows{0, 0}));
}

TEST_F(Checkpoints, AreRefusedByTheNameOfWhatIsWrong) {
  const auto open = [&](const char* changes) { open_model(variant("qwen3", changes)); };
  EXPECT_ERROR(open(R"({"model_type": "mamba"})"), unsupported,
               "\"mamba\", but the supported families are llama");
  EXPECT_ERROR(open(R"({"hidden_act": "gelu"})"), unsupported, "hidden_act is \"gelu\"");
  EXPECT_ERROR(open(R"({"final_logit_softcapping": 30})"), unsupported, "final_logit_softcapping");
  EXPECT_ERROR(open(R"({"is_causal": false})"), unsupported, "is_causal");
  EXPECT_ERROR(open(R"({"layer_types": ["full_attention", "linear_attention"]})"), unsupported,
               "linear_attention");
  EXPECT_ERROR(open(R"({"layer_types": ["full_attention", "sliding_attention"]})"), unsupported,
               "sliding_window");
  EXPECT_ERROR(open(R"({"layer_types": ["full_attention"]})"), bad_checkpoint, "layer_types");
  EXPECT_ERROR(open(R"({"hidden_size": "128"})"), bad_checkpoint, "hidden_size is \"128\"");
  EXPECT_ERROR(open(R"({"hidden_size": null})"), bad_checkpoint, "hidden_size is null");
  EXPECT_ERROR(open(R"({"num_attention_heads": 0})"), bad_checkpoint, "num_attention_heads is 0");
  EXPECT_ERROR(open(R"({"num_hidden_layers": 1e12})"), bad_checkpoint, "num_hidden_layers");
  EXPECT_ERROR(open(R"({"num_key_value_heads": 3})"), bad_checkpoint, "num_key_value_heads is 3");
  EXPECT_ERROR(open(R"({"head_dim": 63})"), bad_checkpoint, "head_dim");
  EXPECT_ERROR(open(R"({"eos_token_id": ["a"]})"), bad_checkpoint, "eos_token_id");
  EXPECT_ERROR(open(R"({"vocab_size": 500})"), bad_checkpoint, "embed_tokens.weight has shape [512, 128]");
  EXPECT_ERROR(open(R"({"num_hidden_layers": 3})"), bad_checkpoint,
               "layers.2.input_layernorm.weight is missing");
  EXPECT_ERROR(open(R"({"num_hidden_layers": 1})"), bad_checkpoint,
               "layers.1.input_layernorm.weight (and 10 more)");
  EXPECT_ERROR(open(R"({"attention_bias": true})"), bad_checkpoint, "q_proj.bias is missing");
  EXPECT_ERROR(open(R"({"tie_word_embeddings": false})"), bad_checkpoint, "lm_head.weight is missing");
  EXPECT_ERROR(open_model(folder.path()), not_found, "config.json");
  EXPECT_ERROR(open_model(kFixtures / "qwen3/config.json"), invalid_argument, "is a file");
}

TEST_F(Checkpoints, ThatLackAnyOneTensorSaySo) {
  for (const char* fixture : {"qwen3_5_vision", "qwen3_vl_moe", "qwen3_next", "gemma4_vision", "gemma4_moe",
                              "gpt_oss_mxfp4", "mlx_qwen3_moe_nvfp4"}) {
    const fs::path path = variant(fixture, "{}");
    const std::string bytes = read_file(path / kSingleFileName, SIZE_MAX);
    const File file(path / kSingleFileName, File::Mode::update);
    const std::string usual = open_model(path).no_images;
    for (const auto& [name, tensor] : read_safetensors(file.path())) {
      const size_t last = bytes.find('"' + name + '"') + name.size();
      const auto offset = static_cast<int64_t>(last);
      file.write(offset, std::as_bytes(std::span("?", 1)));
      try {
        EXPECT_NE(open_model(path).no_images, usual) << name;
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), bad_checkpoint) << name << ": " << error.what();
      }
      file.write(offset, std::as_bytes(std::span(&bytes[last], 1)));
    }
  }
}

TEST_F(Checkpoints, OfAbsurdSizesAreRefusedBeforeAnythingOverflows) {
  const auto open = [&](const char* fixture, const char* changes) {
    open_model(variant(fixture, changes, {"layer_types"}), {.random_weights = true});
  };
  EXPECT_ERROR(open("llama", R"({"num_hidden_layers": 8, "hidden_size": 1e6, "intermediate_size": 1e6})"),
               unsupported, "parameters, but the limit is 17592186044416");
  EXPECT_ERROR(
      open("llama", R"({"num_attention_heads": 1024, "num_key_value_heads": 1024, "head_dim": 4096})"),
      unsupported, "8388608 key channels");
  EXPECT_ERROR(open("qwen3_next", R"({"linear_num_value_heads": 64, "linear_key_head_dim": 4096,
                                      "linear_value_head_dim": 4096})"),
               unsupported, "values of recurrent state");
}

TEST_F(Checkpoints, HaveOnlyShortListsOfEndTokensAndRopeSettings) {
  const auto open = [&](const PlainJson& changes) { open_model(variant("qwen3", changes.dump().c_str())); };
  EXPECT_NO_THROW(open({{"eos_token_id", std::vector<int>(1024)}}));
  EXPECT_ERROR(open({{"eos_token_id", std::vector<int>(1025)}}), bad_checkpoint, "may list 1024 tokens");
  PlainJson rope;
  for (int i = 0; i < 65; ++i) rope[std::to_string(i)] = nullptr;
  EXPECT_ERROR(open({{"rope_scaling", rope}}), bad_checkpoint, "may have 64 settings");
  EXPECT_ERROR(open({{"rope_scaling", {{"type", "yarn"}, {"factor", 2}, {"beta_fast", 1e-320}}}}),
               bad_checkpoint, "beta_fast");
}

TEST_F(Checkpoints, MayHoldOnlyHarmlessStrayTensors) {
  const auto stray = [&](const std::string& name) { return extended(random_weight(name, 1, 128, {}, {})); };
  EXPECT_NO_THROW(open_model(stray("model.layers.0.self_attn.rotary_emb.inv_freq")));
  EXPECT_ERROR(open_model(stray("model.layers.0.mlp.down_proj.bias")), bad_checkpoint,
               "down_proj.bias has no place");
}

TEST_F(Checkpoints, WithDualChunkAttentionEndWithTheFirstChunk) {
  const auto context = [&](const char* fixture, const std::string& chunks) {
    const std::string changes = R"({"dual_chunk_attention_config": )" + chunks + "}";
    return open_model(variant(fixture, changes.c_str())).context_tokens;
  };
  EXPECT_EQ(context("qwen2", R"({"chunk_size": 256, "local_size": 8})"), 256);
  EXPECT_EQ(context("qwen3_moe", R"({"chunk_size": 256, "original_max_position_embeddings": 128})"), 128);
  EXPECT_ERROR(context("qwen2", R"({"local_size": 8})"), bad_checkpoint, "chunk_size is missing");
  EXPECT_ERROR(context("llama", R"({"chunk_size": 256})"), unsupported, "dual_chunk_attention_config");
}

TEST_F(Checkpoints, MayBeNestedAsFineTunesAre) {
  const ModelDefinition model = open_model(kFixtures / "qwen3_5");
  WeightSet weights = mlx_weights(model);
  for (NamedWeight& named : weights) {
    const std::string root = "language_model.model.";
    named.name = named.name.starts_with(root)
                     ? "model.language_model.language_model.language_model." + named.name.substr(root.size())
                     : "lm_head.weight";
  }
  weights.push_back(
      {"model.language_model.visual.pos_embed.weight", {1, 8}, random_weight("", 1, 8, {}, {})});
  StagedFolder staged(folder.path() / "tuned");
  write_weights(staged, weights, {});
  staged.write("config.json", read_text_file(kFixtures / "qwen3_5/config.json"));
  staged.commit();
  EXPECT_EQ(open_model(folder.path() / "tuned").parameters, model.parameters);
}

TEST_F(Checkpoints, TieAStoredHeadOnlyIfItIsACopy) {
  struct Copy : Weight {
    explicit Copy(WeightPtr table)
        : Weight("lm_head.weight", 512, 128, table->format()), source(std::move(table)) {}
    void read(int first, int count, WeightRows& out) const override { source->read(first, count, out); }
    WeightPtr source;
  };
  const std::vector<WeightPtr> tied = matrices_of(open_model(kFixtures / "qwen3").plan);
  const fs::path with_copy = extended(std::make_shared<Copy>(tied[0]));
  EXPECT_EQ(matrices_of(open_model(with_copy).plan).size(), tied.size());
  fs::remove_all(with_copy);
  const ModelDefinition apart = open_model(extended(random_weight("lm_head.weight", 512, 128, {}, {})));
  EXPECT_EQ(matrices_of(apart.plan).back()->name(), "lm_head.weight");
  EXPECT_FALSE(apart.tied_head);
}

TEST_F(Checkpoints, GiveSamplingDefaults) {
  const Sampling tuned = sampling_of(R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75,
                                         "min_p": null, "repetition_penalty": 1.25})");
  EXPECT_EQ(tuned.temperature, 0.5F);
  EXPECT_EQ(tuned.top_k, 20);
  EXPECT_EQ(tuned.top_p, 0.75F);
  EXPECT_EQ(tuned.min_p, std::nullopt);
  EXPECT_EQ(tuned.repetition_penalty, 1.25F);
  EXPECT_EQ(sampling_of(R"({"do_sample": true})").temperature, 1);
  EXPECT_EQ(sampling_of(R"({"do_sample": false, "temperature": 0.5})").temperature, 0);
  EXPECT_EQ(sampling_of(R"({"temperature": 0.5})").temperature, 0.5F);
  EXPECT_EQ(sampling_of("{}").temperature, 0);
  EXPECT_ERROR(sampling_of(R"({"top_p": 2})"), bad_checkpoint, "generation_config.json: top_p is 2");
  fs::remove(folder.path() / "qwen3/generation_config.json");
  EXPECT_EQ(open_model(folder.path() / "qwen3").sampling.temperature, 0);
}

TEST_F(Checkpoints, GiveTheEndTokensOfBothConfigs) {
  const fs::path path = variant("qwen3", R"({"eos_token_id": 7})");
  folder.write("qwen3/generation_config.json", R"({"eos_token_id": [9, 7, 512, -1]})");
  EXPECT_EQ(open_model(path).end_tokens, (std::vector<Token>{7, 9}));
}

TEST_F(Checkpoints, AreQuantizedAtMostOnce) {
  for (const WeightPtr& weight : matrices_of(open_model(kFixtures / "llama", {.quantize_bits = 8}).plan)) {
    EXPECT_EQ(weight->format(), (WeightFormat{FloatType::bf16, 8, 64}));
  }
  EXPECT_NO_THROW(open_model(kFixtures / "mlx_qwen3_4bit", {.quantize_bits = 4}));
  EXPECT_ERROR(open_model(kFixtures / "mlx_qwen3_4bit", {.quantize_bits = 8}), invalid_argument,
               "already quantized");
}

TEST_F(Checkpoints, NeedOnlyAConfigForRandomWeights) {
  const fs::path path =
      variant("llama", R"({"intermediate_size": 96, "mlp_bias": true, "torch_dtype": "float16"})");
  const ModelDefinition model =
      open_model(path / "config.json", {.quantize_bits = 4, .random_weights = true});
  for (const WeightPtr& weight : matrices_of(model.plan)) {
    EXPECT_EQ(weight->format().type, FloatType::f16);
    EXPECT_EQ(weight->format().bits, weight->columns() == 96 ? 0 : 4);
    EXPECT_TRUE(weight->placeholder_spread());
  }
  EXPECT_EQ(read_floats(*model.decoder_weights[0].weight), std::vector<float>(192, 1));
  EXPECT_TRUE(model.layers[0].ends_with("gated MLP (96, biases)"));
  EXPECT_LT(score(model.plan, {1, 2})[0], 0);
}

TEST_F(Checkpoints, DescribeEveryKindOfLayer) {
  const auto has = [](const char* fixture, const char* words) {
    const std::vector<std::string> layers = open_model(kFixtures / fixture).layers;
    return std::any_of(layers.begin(), layers.end(),
                       [&](const std::string& layer) { return layer.find(words) != std::string::npos; });
  };
  EXPECT_TRUE(has("gpt_oss", "sinks, biases)"));
  EXPECT_TRUE(has("gemma4_e", "of an earlier layer"));
  EXPECT_TRUE(has("gemma4_e", "per-layer input"));
  EXPECT_TRUE(has("gemma4_moe", ") beside "));
  EXPECT_TRUE(has("qwen3_next", "gated delta ("));
  EXPECT_TRUE(has("qwen3_next", "and a shared one"));
}

TEST_F(Checkpoints, WithExpertsOrMixedLayersAreRefusedByNameToo) {
  const auto open = [&](const char* fixture, const char* changes) { open_model(variant(fixture, changes)); };
  EXPECT_ERROR(open("qwen3_moe", R"({"num_experts_per_tok": 9})"), bad_checkpoint,
               "num_experts_per_tok is 9");
  EXPECT_ERROR(open("qwen3_moe", R"({"mlp_only_layers": [1]})"), bad_checkpoint,
               "layers.1.mlp.gate_proj.weight is missing");
  EXPECT_ERROR(open("qwen3_moe", R"({"num_experts": 4096, "moe_intermediate_size": 1000000})"), unsupported,
               "too large");
  EXPECT_ERROR(open("qwen3_next", R"({"linear_num_value_heads": 5})"), bad_checkpoint,
               "linear_num_value_heads is 5");
  EXPECT_ERROR(open("qwen3_next", R"({"partial_rotary_factor": 0})"), unsupported,
               "partial_rotary_factor is 0");
  EXPECT_ERROR(open("gpt_oss_mxfp4", R"({"intermediate_size": 32})"), bad_checkpoint, "gate_up_proj");
  EXPECT_ERROR(open("gemma4_dense", R"({"use_bidirectional_attention": "all"})"), unsupported,
               "use_bidirectional_attention");
  EXPECT_ERROR(open("gemma4_dense", R"({"num_kv_shared_layers": 3})"), bad_checkpoint, "no unshared layer");
  EXPECT_ERROR(open("gemma4_dense", R"({"per_layer_config": {"99": {}}})"), bad_checkpoint, "no such layer");
  EXPECT_ERROR(open("gemma4_dense", R"({"per_layer_config": {"0": {"sliding_window": 4}}})"), unsupported,
               "sliding_window");
  EXPECT_ERROR(open("gemma4_dense", R"({"hidden_activation": "gelu"})"), unsupported, "hidden_activation");
}

TEST_F(Checkpoints, OfQwen4MatchTheReferenceInEachLayoutWhereMostBlocksAreDropped) {
  for (const auto& [path, table_bits] : {std::pair<fs::path, int>(kFixtures / "qwen4_moe", 0),
                                         {"tests/gguf/qwen4_exp", 8},
                                         {"tests/packed/mlx_vlm_qwen4", 4}}) {
    const PlainJson prompt = PlainJson::parse(read_text_file(path / "expected.json"))["prompts"][2];
    const ModelDefinition model = open_model(path);
    const op::NgramEmbed& ngrams = *model.plan.ops<op::NgramEmbed>().at(0);
    EXPECT_EQ(ngrams.table->format().bits, table_bits);
    const std::vector<Token> tokens = prompt["ids"];
    ASSERT_GT(tokens.size(),
              5 * model.plan.ops<op::ChooseBlocks>().at(0)->chosen * model.plan.caches[0].index.tokens);
    ASSERT_GT(std::ranges::count(tokens, ngrams.end_token), 1);
    const std::vector<float> logprobs = score(model.plan, tokens);
    for (size_t i = 0; i < logprobs.size(); ++i)
      ASSERT_NEAR(logprobs[i], prompt["logprobs"][i + 1].get<float>(), 0.001) << path << " at " << i;
  }
}

TEST_F(Checkpoints, OfQwen4AreRefusedByNameToo) {
  const PlainJson text = PlainJson::parse(read_text_file(kFixtures / "qwen4_moe/config.json"))["text_config"];
  const auto open = [&](const char* changes) {
    PlainJson changed = text;
    changed.update(PlainJson::parse(changes));
    open_model(variant("qwen4_moe", PlainJson{{"text_config", changed}}.dump().c_str()));
  };
  EXPECT_NO_THROW(open(R"({"layer_types": ["linear_attention", "linear_attention", "indexed_attention"]})"));
  EXPECT_NO_THROW(
      open(R"({"layer_types": ["linear_attention", "linear_attention", "qwen_sparse_attention"]})"));
  EXPECT_NO_THROW(open(R"({"ple_layer_ids": [2, 1, 2], "output_gate_type": null})"));
  EXPECT_ERROR(open(R"({"output_gate_type": "tanh"})"), unsupported, "output_gate_type is \"tanh\"");
  EXPECT_ERROR(open(R"({"hc_count": 1})"), bad_checkpoint, "hc_count is 1");
  EXPECT_ERROR(open(R"({"indexer_kv_heads": 2})"), unsupported, "indexer_kv_heads is 2");
  EXPECT_ERROR(open(R"({"indexer_n_heads": null})"), bad_checkpoint, "indexer_n_heads is null");
  EXPECT_ERROR(open(R"({"indexer_compress_ratio": 3})"), unsupported, "indexer_compress_ratio is 3");
  EXPECT_ERROR(open(R"({"indexer_budget": 50})"), bad_checkpoint, "indexer_budget is 50");
  EXPECT_ERROR(open(R"({"indexer_head_dim": 8})"), bad_checkpoint, "RoPE turns 16 channels");
  EXPECT_ERROR(open(R"({"ple_layer_ids": [3]})"), bad_checkpoint, "layer 3, counted from 1");
  EXPECT_ERROR(open(R"({"ple_layer_ids": [0]})"), bad_checkpoint, "ple_layer_ids");
  EXPECT_ERROR(open(R"({"ple_layer_ids": [1]})"), bad_checkpoint, "has no place");
  EXPECT_ERROR(open(R"({"ple_embed_dim": 62})"), bad_checkpoint, "ple_embed_dim is 62");
  EXPECT_ERROR(open(R"({"eos_token_id": null})"), bad_checkpoint, "eos_token_id");
  EXPECT_ERROR(open(R"({"ngram_vocab_size_base": 1000000000})"), unsupported, "ngram_vocab_size_base");
  EXPECT_ERROR(open(R"({"seed": 78})"), unsupported, "layer_multipliers differs");
  EXPECT_ERROR(open(R"({"split_ngram_parts": 2})"), bad_checkpoint, "shard_0.weight has shape");
}

const op::Experts& first_experts(const Plan& plan) {
  const auto routes = [](const Node& node) { return std::holds_alternative<op::Experts>(node.op); };
  return std::get<op::Experts>(
      std::find_if(plan.decoder.nodes.begin(), plan.decoder.nodes.end(), routes)->op);
}

TEST_F(Checkpoints, KeepQuantizedExpertsAndGiveRoutersEightBits) {
  for (const bool random : {false, true}) {
    const Plan plan =
        open_model(kFixtures / "gpt_oss_mxfp4", {.quantize_bits = 4, .random_weights = random}).plan;
    const op::Experts& experts = first_experts(plan);
    EXPECT_EQ(experts.up.weight->format(), kMxfp4);
    EXPECT_EQ(experts.up.weight->placeholder_spread().has_value(), random);
    EXPECT_EQ(experts.router.logits.weight->format(), (WeightFormat{FloatType::bf16, 8, 64}));
    EXPECT_EQ(matrices_of(plan)[0]->format(), (WeightFormat{FloatType::bf16, 4, 64}));
  }
  EXPECT_NO_THROW(open_model(kFixtures / "mlx_qwen3_5_moe_4bit", {.quantize_bits = 4}));
  EXPECT_ERROR(open_model(kFixtures / "mlx_qwen3_moe_nvfp4", {.quantize_bits = 4}), invalid_argument,
               "already quantized");
}

TEST(Families, RunOnRandomWeights) {
  for (const fs::directory_entry& folder : fs::directory_iterator(kFixtures)) {
    const ModelDefinition model = open_model(folder.path() / "config.json", {.random_weights = true});
    const ModelDefinition stored = open_model(folder.path());
    const ModelOptions alike{.random_weights = true, .image_tokens = stored.image_tokens};
    EXPECT_EQ(open_model(folder.path(), alike).parameters, stored.parameters) << folder.path();
    for (const WeightPtr& weight : matrices_of(model.plan))
      EXPECT_TRUE(weight->placeholder_spread()) << weight->name();
    EXPECT_LT(score(model.plan, {1, 2, 3})[1], 0) << folder.path();
  }
}

}  // namespace
}  // namespace ingot
