// What is refused of an adapter, and where its updates lie in a plan.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "support/expect_error.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

const std::filesystem::path kAdapters = "tests/adapters";
const std::filesystem::path kBases = "tests/fixtures";
constexpr ErrorCode kUnsupported = ErrorCode::unsupported;
constexpr ErrorCode kDamaged = ErrorCode::bad_checkpoint;
constexpr ErrorCode kMistaken = ErrorCode::invalid_argument;

class AdapterFolders : public testing::Test {
 protected:
  using Shapes = std::map<std::string, Shape>;

  /// Tensors of f32, with `value` everywhere.
  void write_tensors(const char* file, const Shapes& shapes, float value = 1) const {
    nlohmann::json header = nlohmann::json::object();
    std::vector<float> values;
    for (const auto& [name, shape] : shapes) {
      const size_t first = 4 * values.size();
      values.insert(values.end(), count_values(shape), value);
      header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {first, 4 * values.size()}}};
    }
    const std::string text = header.dump();
    const uint64_t length = text.size();
    folder.write(file, std::string(reinterpret_cast<const char*>(&length), 8) + text +
                           std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
  }

  /// The config of a fixture, with other values for some keys.
  void write_config(const char* fixture, const char* changes) const {
    auto config = nlohmann::json::parse(read_text_file(kAdapters / fixture / "adapter_config.json"));
    config.update(nlohmann::json::parse(changes));
    folder.write("adapter_config.json", config.dump());
  }

  static Shapes update_to(const std::string& module, int outputs, int inputs, int rank = 2) {
    const std::string stem = "base_model.model." + module;
    return {{stem + ".lora_A.weight", {rank, inputs}}, {stem + ".lora_B.weight", {outputs, rank}}};
  }

  ModelDefinition open(const char* base = "qwen3") const {
    return open_model(kBases / base, {.adapters = {{"sql", folder.path()}}});
  }

  ModelDefinition open_peft(const Shapes& shapes, const char* changes = "{}",
                            const char* base = "qwen3") const {
    write_config("phi3", changes);
    write_tensors("adapter_model.safetensors", shapes);
    return open(base);
  }

  /// An update that suits a bound matrix of `base`.
  static Shapes update_like(const char* base, const std::string& module) {
    for (const BoundWeight& bound : open_model(kBases / base).decoder_weights) {
      if (bound.name == module + ".weight")
        return update_to(module, bound.weight->rows(), bound.weight->columns());
    }
    throw std::invalid_argument(module);
  }

  static const LowRank& head_update(const ModelDefinition& model) { return model.spec.head.updates.at(0); }

  TempFolder folder;
  const std::string query = "model.layers.0.self_attn.q_proj";
  const Shapes plain = update_like("qwen3", query);
};

TEST_F(AdapterFolders, OptionsThatAreNotAppliedAreRefusedByName) {
  EXPECT_EQ(open_peft(plain, R"({"later_option": false, "bias": "lora_only"})").adapters.at(0).projections,
            1);
  for (const char* changes :
       {R"({"use_dora": true})", R"({"modules_to_save": ["lm_head"]})", R"({"lora_bias": true})",
        R"({"alora_invocation_tokens": [1, 2]})", R"({"trainable_token_indices": [7]})",
        R"({"target_parameters": ["mlp.experts.down_proj"]})", R"({"layer_replication": [[0, 1]]})",
        R"({"use_qalora": true})", R"({"init_lora_weights": "pissa_niter_4"})",
        R"({"init_lora_weights": "olora"})", R"({"peft_type": "IA3"})", R"({"task_type": "SEQ_CLS"})",
        R"({"later_option": 3})"}) {
    const std::string key = nlohmann::json::parse(changes).begin().key();
    EXPECT_ERROR(open_peft(plain, changes), kUnsupported, key);
  }
  EXPECT_ERROR(open_peft(plain, R"({"use_dora": true})"), kUnsupported, "adapter sql: ");
  EXPECT_ERROR(open_peft(plain, R"({"lora_alpha": "high"})"), kDamaged, "lora_alpha");
  EXPECT_ERROR(open_peft(plain, R"({"rank_pattern": {"q_(proj": 2}})"), kDamaged, "regular expression");
  EXPECT_ERROR(open_peft(plain, R"({"rank_pattern": {"q_proj": 3}})"), kDamaged, "gives a rank of 3");
}

TEST_F(AdapterFolders, TensorsThatAreNotAppliedAreRefusedByName) {
  for (const auto& [name, kind] :
       {std::pair(query + ".lora_magnitude_vector", "one of DoRA's magnitudes"),
        {query + ".base_layer.bias", "a bias"},
        {query + ".lora_B.bias", "a bias"},
        {"model.embed_tokens.lora_embedding_A", "an update to an embedding"},
        {"model.norm.weight", "a whole weight"},
        {"model.layers.1.mlp.up_proj.lora_B.weight", "no part of a plain LoRA update"}}) {
    Shapes shapes = plain;
    shapes[name] = {2, 2};
    EXPECT_ERROR(open_peft(shapes), kUnsupported, name + " is " + kind);
  }
  EXPECT_ERROR(open_peft({*plain.begin()}), kDamaged, "lora_B.weight is missing");
  EXPECT_ERROR(open_peft({}), kDamaged, "holds no tensors");
}

TEST_F(AdapterFolders, ModulesThatAreNotUpdatedAreRefusedByName) {
  const auto expect_refused = [&](const char* base, const Shapes& shapes, const std::string& part) {
    const std::string module = module_of(module_of(shapes.begin()->first)).substr(sizeof "base_model.model");
    EXPECT_ERROR(open_peft(shapes, "{}", base), kUnsupported, module + ", but updates to " + part);
  };
  expect_refused("qwen3_moe", update_like("qwen3_moe", "model.layers.1.mlp.gate"), "a router");
  expect_refused("qwen3_moe", update_to("model.layers.1.mlp.experts.0.up_proj", 64, 64), "routed experts");
  expect_refused("deepseek_v3", update_to("model.layers.0.self_attn.kv_b_proj", 64, 64),
                 "the matrix that latent");
  expect_refused("qwen3_vl", update_to("model.visual.blocks.0.attn.qkv", 64, 64), "a tower");
  expect_refused("qwen3_5", update_to("mtp.layers.0.self_attn.q_proj", 64, 64), "a draft layer");
  for (const char* base : {"qwen3", "mistral"})  // The first has a tied head.
    expect_refused(base, update_like(base, "model.embed_tokens"), "an embedding");
}

TEST_F(AdapterFolders, AnAdapterOfAnotherBaseIsRefused) {
  EXPECT_ERROR(open_peft(update_to(query, 8, 8)), ErrorCode::unsupported,
               "q_proj has shape [8, 8], but the model's");
  EXPECT_ERROR(open_peft(update_to("model.layers.90.mlp.up_proj", 8, 8)), ErrorCode::unsupported,
               "layers.90.mlp.up_proj, but the model has no");
  EXPECT_ERROR(open_model(kBases / "qwen3", {.adapters = {{"a", kAdapters / "phi3"}}}),
               ErrorCode::unsupported, "another base model");
}

TEST_F(AdapterFolders, ARankHasALimit) {
  const auto outputs = static_cast<int>(plain.rbegin()->second[0]);
  const auto inputs = static_cast<int>(plain.begin()->second[1]);
  EXPECT_EQ(open_peft(update_to(query, outputs, inputs, 256), R"({"r": 256})").adapters.at(0).most_rank, 256);
  EXPECT_ERROR(open_peft(update_to(query, outputs, inputs, 257), R"({"r": 257})"), kUnsupported,
               "rank of 257");
}

TEST_F(AdapterFolders, TheDecoderMayLieUnderAnyRoot) {
  const auto outputs = static_cast<int>(plain.rbegin()->second[0]);
  const auto inputs = static_cast<int>(plain.begin()->second[1]);
  for (const std::string root : {"", "model.", "model.language_model.", "language_model.model."})
    EXPECT_EQ(
        open_peft(update_to(root + "layers.0.self_attn.q_proj", outputs, inputs)).adapters.at(0).projections,
        1);
  Shapes twice = update_to("language_model." + query, outputs, inputs);
  twice.insert(plain.begin(), plain.end());
  EXPECT_ERROR(open_peft(twice), kDamaged, "q_proj twice");
}

TEST_F(AdapterFolders, ValuesAreCheckedAsTheyAreRead) {
  Shapes head = update_to("lm_head", 512, 128);
  EXPECT_EQ(read_floats(*head_update(open_peft(head)).up), std::vector<float>(1024, 1.5F));
  write_tensors("adapter_model.safetensors", head, NAN);
  EXPECT_ERROR(read_floats(*head_update(open()).down), kDamaged,
               "lora_A.weight has a value that is not finite");
  head["base_model.model.lm_head.base_layer.weight"] = {512, 128};
  EXPECT_ERROR(read_floats(*head_update(open_peft(head)).up), kUnsupported,
               "base_layer.weight differs from the model's own");
  head["base_model.model.lm_head.base_layer.weight"] = {520, 128};
  EXPECT_ERROR(open_peft(head), kDamaged, "base_layer.weight");
  // A true copy passes, even for a base that has been quantized since.
  for (const char* base : {"qwen3", "mlx_qwen3_4bit", "mlx_qwen3_mixed_3_6"})
    EXPECT_NO_THROW(read_floats(
        *head_update(open_model(kBases / base, {.adapters = {{"a", kAdapters / "qwen3_head"}}})).up));
}

TEST_F(AdapterFolders, MlxLmsOtherKindsAreRefusedByName) {
  const auto open_mlx = [&](const Shapes& shapes, const char* changes = "{}", const char* base = "qwen3") {
    write_config("mlx_qwen3_4bit", changes);
    write_tensors("adapters.safetensors", shapes);
    return open(base);
  };
  const Shapes update{{query + ".lora_a", {plain.begin()->second[1], 3}},
                      {query + ".lora_b", {3, plain.rbegin()->second[0]}}};
  EXPECT_EQ(open_mlx(update).adapters.at(0).projections, 1);
  EXPECT_ERROR(open_mlx(update, R"({"fine_tune_type": "dora"})"), kUnsupported, "fine_tune_type");
  EXPECT_ERROR(open_mlx(update, R"({"fine_tune_type": "full"})"), kUnsupported, "fine_tune_type");
  EXPECT_ERROR(open_mlx(update, R"({"lora_parameters": {"rank": 3}})"), kDamaged, "scale");
  EXPECT_ERROR(open_mlx(update, R"({"lora_parameters": {"rank": 3, "scale": 2, "more": 1}})"), kUnsupported,
               "more");
  EXPECT_ERROR(open_mlx({{"model.layers.1.mlp.switch_mlp.up_proj.lora_a", {4, 3, 64}}}, "{}", "qwen3_moe"),
               kUnsupported, "switch_mlp.up_proj.lora_a updates routed experts");
  EXPECT_ERROR(open_mlx({{"model.embed_tokens.lora_a", {512, 3}}, {"model.embed_tokens.lora_b", {3, 128}}}),
               kUnsupported, "an embedding");
}

TEST_F(AdapterFolders, WhatIsNoAdapterIsRefused) {
  const auto open_with = [](std::vector<Adapter> adapters,
                            const std::filesystem::path& base = kBases / "qwen3") {
    open_model(base, {.adapters = std::move(adapters)});
  };
  const std::filesystem::path good = kAdapters / "qwen3";
  EXPECT_ERROR(open_with({{"a", folder.path() / "absent"}}), ErrorCode::not_found, "absent does not exist");
  EXPECT_ERROR(open_with({{"a", kBases / "qwen3"}}), ErrorCode::not_found, "adapter_config.json");
  EXPECT_ERROR(open_with({{"", good}}), kMistaken, "no name");
  EXPECT_ERROR(open_with({{"a", good}, {"a", good}}), kMistaken, "two adapters are named a");
  EXPECT_ERROR(open_with({{"a", ""}}), kMistaken, "a folder");
  EXPECT_ERROR(open_with({{"a", "", 257}}), kMistaken, "257");
  EXPECT_ERROR(open_with({{"a", good}}, "tests/encoders/models/qwen3"), kUnsupported, "takes no adapters");
  write_config("qwen3", "{}");
  EXPECT_ERROR(open(), ErrorCode::not_found, "adapter_model.safetensors");
  folder.write("adapter_model.bin", "");
  EXPECT_ERROR(open(), kUnsupported, "pickle");
}

TEST(AdapterPlans, OnlyLinearOpsOfTheDecoderAndTheHeadHaveUpdates) {
  const auto count_updates = [](const Plan& plan) {
    size_t count = 0;
    for (const op::Linear* linear : plan.ops<op::Linear>()) {
      for (const Projection& part : linear->parts) count += part.updates.size();
    }
    for (const op::GatedLinear* gated : plan.ops<op::GatedLinear>()) count += gated->up.updates.size();
    return count;
  };
  for (const std::filesystem::directory_entry& base : std::filesystem::directory_iterator(kBases)) {
    SCOPED_TRACE(base.path());
    const Plan plan =
        open_model(base.path(), {.draft_layer = true, .adapters = {{.name = "a", .random_rank = 4}}}).plan;
    EXPECT_GT(count_updates({.decoder = plan.decoder}), 0);
    EXPECT_EQ(count_updates({.tower = plan.tower, .draft = plan.draft}), 0);
    for (const op::Experts* experts : plan.ops<op::Experts>()) {
      EXPECT_TRUE(experts->router.logits.updates.empty() && experts->up.updates.empty());
      EXPECT_TRUE(!experts->shared || experts->shared->down.updates.empty());
    }
  }
}

TEST_F(AdapterFolders, TheDraftGraphsHeadHasNoUpdate) {
  const ModelDefinition base = open_model(kBases / "qwen3_5_mtp");
  open_peft(update_to("lm_head", base.vocabulary_size, base.hidden_size), "{}", "qwen3_5_mtp");
  const Plan plan =
      open_model(kBases / "qwen3_5_mtp", {.draft_layer = true, .adapters = {{"a", folder.path()}}}).plan;
  const auto head_of = [](const Graph& graph) {
    return std::get<op::Linear>(graph.nodes.back().op).parts.at(0);
  };
  EXPECT_EQ(head_of(plan.head).updates.size(), 1);
  EXPECT_TRUE(head_of(plan.draft.value()).updates.empty());
}

}  // namespace
}  // namespace ingot
