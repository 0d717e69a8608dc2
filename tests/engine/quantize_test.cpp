#include "ingot/quantize.hpp"

#include <sys/wait.h>

#include <csignal>
#include <regex>
#include <utility>

#include "base/files.hpp"
#include "base/json_field.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/random_weight.hpp"
#include "ingot/engine.hpp"
#include "model/export/mlx_layout.hpp"
#include "model/model.hpp"
#include "support/expect_error.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

const fs::path kFixtures = "tests/fixtures";

TEST(Quantize, WritesWhatQuantizingAtLoadGives) {
  for (const char* name : {"llama",         "qwen2",       "mlx_qwen3_4bit", "qwen3_moe",     "qwen3_next",
                           "qwen3_5",       "qwen3_5_moe", "gpt_oss",        "gpt_oss_mxfp4", "gemma4_moe",
                           "gemma4_dense",  "gemma4_e",    "gemma3_text",    "phi3",          "glm4_moe",
                           "glm4_moe_lite", "deepseek_v3", "lfm2",           "lfm2_moe",      "nemotron_h"}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path());
    const std::vector<WeightPtr> written = matrices_of(open_model(target.path()).plan);
    const std::vector<WeightPtr> loaded =
        matrices_of(open_model(kFixtures / name, {.quantize_bits = 4}).plan);
    ASSERT_EQ(written.size(), loaded.size());
    for (size_t i = 0; i < written.size(); ++i) {
      EXPECT_EQ(written[i]->format(), loaded[i]->format());
      // mlx-lm can hold these families' routers only in floats.
      const bool stays = written[i]->name().ends_with(".gate.weight") &&
                         std::regex_search(name, std::regex("glm|deepseek|nemotron"));
      EXPECT_EQ(written[i]->format().quantized(), written[i]->columns() % 64 == 0 && !stays)
          << written[i]->name();
      EXPECT_EQ(read_floats(*written[i]), read_floats(*loaded[i])) << written[i]->name();
    }
    for (const char* file : {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}) {
      EXPECT_EQ(read_text_file(target.path() / file), read_text_file(kFixtures / name / file));
    }
  }
}

TEST(Quantize, KeepsQwen4sTablesAndIndexerInFloats) {
  const TempFolder target;
  quantize(kFixtures / "qwen4_moe", target.path());
  const ModelDefinition written = open_model(target.path());
  const ModelDefinition loaded = open_model(kFixtures / "qwen4_moe", {.quantize_bits = 4});
  EXPECT_EQ(written.layers, loaded.layers);
  EXPECT_EQ(written.plan.ropes, loaded.plan.ropes);
  const std::vector<WeightPtr> before = matrices_of(loaded.plan);
  const std::vector<WeightPtr> after = matrices_of(written.plan);
  ASSERT_EQ(after.size(), before.size());
  for (size_t i = 0; i < after.size(); ++i) {
    const bool stays =
        after[i]->columns() % 64 != 0 || std::regex_search(after[i]->name(), std::regex("vision|indexer"));
    EXPECT_EQ(after[i]->format().quantized(), !stays) << after[i]->name();
    EXPECT_EQ(read_floats(*after[i]), read_floats(*before[i])) << after[i]->name();
  }
  const auto table_of = [](const ModelDefinition& model) {
    return read_floats(*model.plan.ops<op::NgramEmbed>().at(1)->table);
  };
  EXPECT_EQ(table_of(written), table_of(open_model(kFixtures / "qwen4_moe")));
  EXPECT_EQ(table_of(written), table_of(loaded));
}

TEST(Quantize, KeepsGemma3sNormsAndRope) {
  for (const char* name : {"gemma3_text", "gemma3_vision"}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path());
    const ModelDefinition written = open_model(target.path());
    const ModelDefinition source = open_model(kFixtures / name);
    EXPECT_EQ(read_floats(*written.spec.final_norm.weight), read_floats(*source.spec.final_norm.weight));
    EXPECT_EQ(written.plan.ropes, source.plan.ropes);
    EXPECT_EQ(written.layers, source.layers);
    EXPECT_EQ(read_text_file(target.path() / "config.json").find("rope_parameters"), std::string::npos);
  }
}

TEST(Quantize, KeepsTheTowerInFloatAndItsProcessor) {
  for (const char* name : {"gemma4_vision", "gemma4_e_vision", "qwen3_5_vision", "qwen3_vl_moe",
                           "gemma3_vision", "gemma4_unified", "idefics3", "mistral3"}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path());
    const ModelDefinition written = open_model(target.path());
    const ModelDefinition source = open_model(kFixtures / name);
    ASSERT_TRUE(written.plan.tower) << written.no_images;
    EXPECT_EQ(written.image_tokens, source.image_tokens);
    EXPECT_EQ(written.plan.ropes, source.plan.ropes);
    const WeightSet before = mlx_weights(source);
    const WeightSet after = mlx_weights(written);
    ASSERT_EQ(after.size(), before.size());
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i].name.starts_with("language_model.")) continue;
      EXPECT_EQ(read_floats(*after[i].weight), read_floats(*before[i].weight));
    }
  }
}

TEST(Quantize, KeepsATowerThatItCannotRun) {
  for (const auto& [name, processor] : {std::pair("qwen3_vl", "preprocessor_config.json"),
                                        std::pair("gemma4_e_vision", "processor_config.json"),
                                        std::pair("gemma3_vision", "preprocessor_config.json"),
                                        std::pair("idefics3", "preprocessor_config.json"),
                                        std::pair("gemma4_unified", "processor_config.json")}) {
    const TempFolder source;
    const TempFolder target;
    fs::copy(kFixtures / name, source.path());
    fs::remove(source.path() / processor);
    quantize(source.path(), target.path());
    EXPECT_FALSE(open_model(target.path()).plan.tower);

    fs::copy(kFixtures / name / processor, target.path());
    const ModelDefinition mended = open_model(target.path());
    const WeightSet original = mlx_weights(open_model(kFixtures / name));
    const WeightSet kept = mlx_weights(mended);
    ASSERT_EQ(kept.size(), original.size()) << mended.no_images;
    for (size_t i = 0; i < original.size(); ++i) {
      if (original[i].name.starts_with("language_model.")) continue;
      EXPECT_EQ(read_floats(*kept[i].weight), read_floats(*original[i].weight)) << original[i].name;
    }
  }
}

TEST(Quantize, RefusesToLoseATowerOrAFile) {
  const TempFolder parent;
  const fs::path source = parent.path() / "source";
  WeightSet weights = mlx_weights(open_model(kFixtures / "qwen3_5"));
  weights.push_back({"vision_tower.x.weight", {1, 32}, random_weight("x", 1, 32, kMxfp4, {})});
  StagedFolder staged(source);
  write_weights(staged, weights, {});
  staged.write("config.json", read_text_file(kFixtures / "qwen3_5/config.json"));
  staged.commit();
  EXPECT_ERROR(quantize(source, parent.path() / "out"), ErrorCode::unsupported,
               "would lose the vision tower");

  fs::remove_all(source);
  fs::copy(kFixtures / "qwen3", source);
  fs::create_symlink("absent", source / "chat_template.jinja");
  EXPECT_ERROR(quantize(source, parent.path() / "out"), ErrorCode::not_found, "chat_template.jinja");
  EXPECT_FALSE(fs::exists(parent.path() / "out"));
}

TEST(Quantize, WritesTheTensorsThatMlxLmWrites) {
  const auto layout = [](const fs::path& folder) {
    std::map<std::string, std::string> tensors;
    for (const auto& [name, tensor] : read_safetensors_folder(folder))
      tensors[name] = tensor.dtype + describe(tensor.shape);
    // mlx-lm drops the tower.
    std::erase_if(tensors, [](const auto& entry) { return entry.first.starts_with("vision_tower."); });
    return tensors;
  };
  for (const auto& [name, twin, bits] : {std::tuple("qwen3_5_moe", "mlx_qwen3_5_moe_4bit", 4),
                                         std::tuple("gemma4_moe", "mlx_gemma4_moe_4bit", 4),
                                         std::tuple("gpt_oss_mxfp4", "mlx_gpt_oss_mxfp4", 8)}) {
    const TempFolder target;
    quantize(kFixtures / name, target.path(), {.bits = bits});
    EXPECT_EQ(layout(target.path()), layout(kFixtures / twin));
    const WeightSet ours = mlx_weights(open_model(target.path()));
    const WeightSet theirs = mlx_weights(open_model(kFixtures / twin));
    ASSERT_EQ(ours.size(), theirs.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      if (ours[i].weight->format().affine()) continue;  // The two fit their groups differently.
      EXPECT_EQ(read_floats(*ours[i].weight), read_floats(*theirs[i].weight)) << ours[i].name;
    }
  }
}

TEST(Quantize, SpellsTheConfigAsMlxLmReadsIt) {
  const TempFolder source;
  fs::copy(kFixtures / "mistral/model.safetensors", source.path());
  source.write("config.json",
               R"({"model_type": "mistral", "head_dim": 64, "hidden_size": 128, "vocab_size": 512,
      "intermediate_size": 320, "num_attention_heads": 4, "num_hidden_layers": 2, "num_key_value_heads": 2,
      "rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 500}})");
  const fs::path target = source.path() / "out";
  quantize(source.path(), target, {.bits = 6, .group_size = 128});
  const JsonField config = JsonField::read(target / "config.json");
  EXPECT_EQ(config.number("rope_theta", 0, 1000), 500);
  EXPECT_EQ(config.flag("tie_word_embeddings"), false);
  EXPECT_EQ(open_model(target).plan.ropes, open_model(source.path()).plan.ropes);
}

TEST(Quantize, LeavesNothingIfItFails) {
  const TempFolder parent;
  const fs::path target = parent.path() / "out";
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {.bits = 7}), ErrorCode::invalid_argument, "not 7");
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {.group_size = 0}), ErrorCode::invalid_argument,
               "not 0");
  EXPECT_ERROR(quantize(kFixtures / "mlx_qwen3_8bit", target), ErrorCode::invalid_argument,
               "already quantized");
  Monitor monitor;
  monitor.on_progress = [&](const Progress& progress) {
    if (progress.done > 0) monitor.cancel.cancel();
  };
  EXPECT_ERROR(quantize(kFixtures / "qwen3", target, {}, monitor), ErrorCode::cancelled, "cancelled");
  EXPECT_TRUE(fs::is_empty(parent.path()));
}

/// Does `action` once, when some weights have been written.
Monitor midway(std::function<void()> action) {
  return {[action = std::move(action), done = std::make_shared<bool>()](const Progress& progress) {
    if (progress.done > 0 && !std::exchange(*done, true)) action();
  }};
}

TEST(Quantize, LeavesNoModelIfItIsKilledAndTheNextRunCleansUp) {
  const TempFolder parent;
  const fs::path target = parent.path() / "out";
  const pid_t child = fork();
  if (child == 0) {
    quantize(kFixtures / "qwen3", target, {}, midway([] { static_cast<void>(raise(SIGKILL)); }));
    _exit(0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFSIGNALED(status));
  EXPECT_FALSE(fs::exists(target));
  EXPECT_TRUE(fs::exists(parent.path() / ".out.ingot-partial/model.safetensors"));
  EXPECT_ERROR(open_model(parent.path() / ".out.ingot-partial"), ErrorCode::not_found, "config.json");
  quantize(kFixtures / "qwen3", target);
  EXPECT_NO_THROW(open_model(target));
  EXPECT_EQ(std::distance(fs::directory_iterator(parent.path()), {}), 1);
}

TEST(Quantize, RefusesASecondWriterAndDoesNotDisturbTheFirst) {
  const TempFolder target;
  bool met = false;
  quantize(kFixtures / "qwen3", target.path(), {}, midway([&] {
             EXPECT_ERROR(quantize(kFixtures / "llama", target.path()), ErrorCode::io, "another process");
             met = true;
           }));
  EXPECT_TRUE(met);
  EXPECT_EQ(open_model(target.path()).family, "qwen3");
}

TEST(Weights, ThatShrinkWhileTheyAreReadFailByName) {
  const TempFolder source;
  const auto copy_and_cut = [&] {
    fs::copy(kFixtures / "qwen3", source.path(),
             fs::copy_options::overwrite_existing | fs::copy_options::recursive);
    return Monitor{[&](const Progress&) { fs::resize_file(source.path() / kSingleFileName, 10'000); }};
  };
  EXPECT_ERROR(quantize(source.path(), source.path() / "out", {}, copy_and_cut()), ErrorCode::io,
               "model.safetensors shrank");
  EXPECT_FALSE(fs::exists(source.path() / "out"));
  const Engine engine({.device = DeviceKind::cpu, .threads = 2});
  EXPECT_ERROR(engine.load(source.path(), {}, copy_and_cut()), ErrorCode::io, "model.safetensors shrank");
  EXPECT_NO_THROW(engine.load(kFixtures / "qwen3"));
}

}  // namespace
}  // namespace ingot
