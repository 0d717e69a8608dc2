// A model's configs. The input is one JSON object, which serves as config.json, generation_config.json and
// preprocessor_config.json at once. Whatever is admitted is planned for. If it is small it is also written
// with random weights, opened again and run, after its key "bits" has quantized it and "fill" has replaced
// its bytes.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "checkpoint/folder/files.hpp"
#include "checkpoint/safetensors/safetensors.hpp"
#include "device/cpu/cpu_device.hpp"
#include "fuzz/target.hpp"
#include "image/sizes.hpp"
#include "model/export/mlx_layout.hpp"
#include "model/model.hpp"
#include "runtime/memory/memory_plan.hpp"
#include "support/open_model.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr int64_t kMostWrittenValues = 120'000;
constexpr size_t kMostWrittenWeights = 200;
constexpr int kImageTokens = 2;

const Device& cpu() {
  static const std::unique_ptr<Device> device = make_cpu_device(1);
  return *device;
}

void check_definition(const ModelDefinition& model) {
  require(model.parameters > 0 && model.context_tokens > 0, "a model has parameters and a context");
  for (const NamedWeight& named : mlx_weights(model)) {
    require(int64_t{named.weight->rows()} * named.weight->columns() == count_values(named.shape),
            "a weight has as many values as its shape");
  }
  for (const Rope& rope : model.plan.ropes) {
    require(std::ranges::all_of(rope.frequencies, [](float value) { return std::isfinite(value); }),
            "RoPE's frequencies are finite");
  }
  for (const Token token : model.end_tokens) require(token < model.vocabulary_size, "an end token exists");
}

void check_memory(const ModelDefinition& model, int64_t budget_bytes) {
  const MemoryRequest request{.budget_bytes = budget_bytes,
                              .context_tokens = model.context_tokens,
                              .context_may_shrink = true,
                              .image_tokens = model.image_tokens,
                              .images_may_shrink = true};
  accepts([&] {
    const MemoryPlan whole = unbounded_memory_plan(cpu(), model.plan, request);
    require(whole.weight_bytes > 0 && whole.scratch_bytes > 0 && whole.cache_bytes() > 0,
            "sizes are positive");
    const MemoryPlan memory = plan_memory(cpu(), model.plan, request);
    require(memory.cache_bytes() > 0 && memory.total_bytes() <= budget_bytes, "a plan is within its budget");
  });
}

Features encode(Executable& executable, const ModelDefinition& model) {
  const TokenGrid grid{model.plan.tower->shape.token_pixels(), kImageTokens};
  const ImageRules& rules = model.image_rules;
  const Size size = rules.fills ? fill_tokens({20, 10}, grid)
                                : round_to_tokens({20, 10}, grid, rules.least_pixels, rules.most_pixels);
  if (std::max(size.width, size.height) > rules.most_side) return {};
  const Picture picture{size.width, size.height, std::vector<uint8_t>(3 * size.pixels(), 100)};
  Features features;
  for (int stage = 0; stage < model.plan.tower->stages(); ++stage)
    features = executable.encode(picture, stage);
  require(std::ssize(features) == model.plan.tower->shape.tokens(picture) * model.plan.tower->feature_width(),
          "a tower gives a row for each token");
  return features;
}

void run(const ModelDefinition& model) {
  const MemoryPlan memory = plan_memory(
      cpu(), model.plan,
      {.budget_bytes = 32 << 20, .context_tokens = 8, .max_running = 1, .image_tokens = model.image_tokens});
  std::vector<int> pages;
  for (const GroupLayout& group : memory.groups) pages.push_back(group.pages);
  const auto executable = cpu().compile(model.plan, memory.options, pages, {});
  Batch batch{.tokens = {0, model.vocabulary_size - 1, 0},
              .segments = {{.length = 3, .pages = {pages.size(), {1}}, .state_out = 0}},
              .readouts = {{.offset = 2, .top = 1, .sampler = {.temperature = *model.sampling.temperature}}}};
  const Features features = model.plan.tower ? encode(*executable, model) : Features();
  if (!features.empty()) batch.segments[0].images = {{1, 1, features.data()}};
  const Token token = executable->wait(executable->submit(batch))[0].token.token;
  require(token == kNoToken || (token >= 0 && token < model.vocabulary_size), "a sampled token exists");
}

bool is_small(const WeightSet& weights) {
  int64_t values = 0;
  for (const NamedWeight& named : weights) values += count_values(named.shape);
  return values <= kMostWrittenValues && weights.size() <= kMostWrittenWeights;
}

void fill_tensors(const fs::path& file, int byte) {
  const File writable(file, File::Mode::update);
  for (const auto& [name, tensor] : read_safetensors(file))
    writable.write(tensor.offset, std::vector(tensor.bytes, static_cast<std::byte>(byte)));
}

void open_config(std::string_view text) {
  static const TempFolder folder;
  for (const char* name : {"config.json", "generation_config.json"}) folder.write(name, text);
  std::optional<JsonField> config;
  std::optional<int> fill;
  ModelOptions options{.random_weights = true};
  ModelDefinition model;
  const auto open = [&] {
    config = JsonField::parse(text, "config.json");
    fill = config->integer("fill", 0, 255);
    options.quantize_bits = config->enabled("bits") ? 4 : 0;
    model = open_model(folder.path(), options);
  };
  if (!accepts(open)) return;
  check_definition(model);
  check_memory(model, int64_t{1} << (20 + text.size() % 24));
  const QuantizeTo target{options.quantize_bits};
  const WeightSet weights = mlx_weights(model, target);
  if (!is_small(weights)) return;
  std::string written(text);
  if (target.bits != 0 && !accepts([&] { written = mlx_layout(*config, model, target).config; })) return;

  const StagedFolder staged(folder.path() / "written");
  write_weights(staged, weights, {});
  if (fill) fill_tensors(staged.path() / kSingleFileName, *fill);
  folder.write(staged.path() / "config.json", written);
  for (const char* name : {"generation_config.json", "preprocessor_config.json"})
    folder.write(staged.path() / name, text);
  const ModelDefinition stored = open_model(staged.path(), {.image_tokens = kImageTokens});
  require(stored.layers == model.layers && stored.context_tokens == model.context_tokens,
          "what is written opens as the same model");
  check_definition(stored);
  accepts([&] { run(stored); });
}

void collect(Json& value, std::vector<Json*>& all) {
  for (Json& item : value) {
    all.push_back(&item);
    if (item.is_structured()) collect(item, all);
  }
}

/// Changing bytes seldom leaves a config whole, so this changes values.
std::string mutated(std::string_view text, unsigned seed) {
  static const Json odd =
      Json::parse(R"([null, true, false, "", [], {}, -1, 0, 0.5, 1e-320, 1e-3, 1e300, 255, "yarn",
      "linear", "llama3", "proportional", "vision", "float16", "float32", "mxfp4", "nvfp4", "mxfp8", "llama", "mistral",
      "qwen2", "qwen3", "qwen3_moe", "qwen3_vl", "qwen3_vl_moe", "qwen3_next", "qwen3_5", "qwen3_5_text", "qwen3_5_moe",
      "gpt_oss", "gemma4", "gemma4_text", "gemma4_unified", "gemma3", "gemma3_text", "idefics3", "phi3", "mistral3",
      "ministral3", "longrope", "full_attention", "sliding_attention", "linear_attention"])");
  std::minstd_rand random(seed);
  Json config = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object() || config.empty()) return std::string(text);
  for (auto edits = 1 + random() % 3; edits > 0; --edits) {
    std::vector<Json*> all;
    collect(config, all);
    Json& value = *all[random() % all.size()];
    const auto kind = random() % 8;
    if (kind == 0) {
      value = Json(*all[random() % all.size()]);
    } else if (kind == 1 || value.is_string()) {
      value = odd[random() % odd.size()];
    } else if (value.is_boolean() || (value.is_null() && kind == 2)) {
      value = value != true;
    } else if (value.is_array() && !value.empty()) {
      value.push_back(Json(value.back()));
    } else if (!value.is_object()) {
      value = kind < 5 ? 1 + random() % (kind == 4 ? 100 : 8)
                       : (uint64_t{1} << random() % 32) - (kind == 5 ? 1 : 0);
    }
  }
  return config.dump();
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::open_config)

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::string text = ingot::mutated({reinterpret_cast<const char*>(data), size}, seed);
  if (text.size() > most) return size;
  std::ranges::copy(text, data);
  return text.size();
}
