// peft stores base_model.model.MODULE.lora_A.weight as [rank, in], and lora_B.weight as [out, rank].
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <memory>

#include "base/fail.hpp"
#include "checkpoint/adapter/trainers.hpp"

namespace ingot {
namespace {

constexpr auto kAppliedOptions =
    std::to_array<std::string_view>({"peft_type", "task_type", "r", "lora_alpha", "use_rslora",
                                     "rank_pattern", "alpha_pattern", "init_lora_weights"});
/// They describe the training, or say which tensors there are, which the tensors tell too.
constexpr auto kIdleOptions =
    std::to_array<std::string_view>({"auto_mapping",       "base_model_name_or_path",
                                     "revision",           "peft_version",
                                     "inference_mode",     "runtime_config",
                                     "lora_dropout",       "fan_in_fan_out",
                                     "megatron_core",      "qalora_group_size",
                                     "eva_config",         "loftq_config",
                                     "corda_config",       "astra_config",
                                     "lora_ga_config",     "target_modules",
                                     "exclude_modules",    "layers_to_transform",
                                     "layers_pattern",     "bias",
                                     "ensure_weight_tying"});
/// The others, such as PiSSA and LoftQ, also change the base's weights.
constexpr auto kPlainInitializations =
    std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});

template <size_t kSize>
bool is_among(const std::array<std::string_view, kSize>& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

/// An option, with other values for the modules that regular expressions name.
class ByModule {
 public:
  ByModule(const JsonField& config, const char* key, const char* patterns_key) : usual_(config[key]) {
    if (!config.enabled(patterns_key)) return;
    config[patterns_key].object().for_each_member([&](const std::string& pattern, const JsonField& value) {
      const std::string expression = fmt::format(R"((.*\.)?({})$)", pattern);
      int error = 0;
      PCRE2_SIZE offset = 0;
      pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                       PCRE2_ANCHORED, &error, &offset, nullptr);
      if (code == nullptr) value.refuse("is not named by a regular expression");
      exceptions_.push_back({std::shared_ptr<pcre2_code>(code, pcre2_code_free), value});
    });
  }

  /// The first pattern that matches counts.
  const JsonField& of(const std::string& module) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    for (const auto& [code, value] : exceptions_) {
      const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(),
                                     0, 0, match.get(), nullptr);
      if (result >= 0) return value;
      if (result != PCRE2_ERROR_NOMATCH) value.refuse("is named by a regular expression that takes too long");
    }
    return usual_;
  }

 private:
  struct Exception {
    std::shared_ptr<pcre2_code> code;
    JsonField value;
  };

  JsonField usual_;
  std::vector<Exception> exceptions_;
};

}  // namespace

void check_peft_config(const JsonField& config) {
  if (config["peft_type"].string() != "LORA")
    config.refuse(ErrorCode::unsupported, "peft_type", "only LORA is supported");
  if (config.text("task_type").value_or("CAUSAL_LM") != "CAUSAL_LM")
    config.refuse(ErrorCode::unsupported, "task_type", "only CAUSAL_LM is supported");
  if (const JsonField start = config["init_lora_weights"];
      start.is_string() && !is_among(kPlainInitializations, start.string())) {
    config.refuse(ErrorCode::unsupported, "init_lora_weights",
                  "an adapter that also changes its base's weights is not supported; save it with "
                  "path_initial_model_for_weight_conversion");
  }
  // peft itself puts routed experts there when their names are among the target_modules.
  if (config.enabled("target_parameters"))
    config.refuse(ErrorCode::unsupported, "target_parameters",
                  "updates to routed experts and routers are not supported");
  for (const std::string& key : config.keys()) {
    if (config.enabled(key) && !is_among(kAppliedOptions, key) && !is_among(kIdleOptions, key))
      config.refuse(ErrorCode::unsupported, key, "that option is not supported");
  }
}

std::vector<StoredUpdate> take_peft_updates(const JsonField& config, TensorStore& store) {
  constexpr std::string_view kWrapper = "base_model.model.";
  constexpr std::string_view kDown = ".lora_A.weight";
  const ByModule ranks(config, "r", "rank_pattern");
  const ByModule alphas(config, "lora_alpha", "alpha_pattern");
  const bool stabilized = config.flag("use_rslora").value_or(false);
  std::vector<StoredUpdate> updates;
  for (const std::string& name : store.unused()) {
    if (!name.ends_with(kDown)) continue;
    const std::string stem = name.substr(0, name.size() - kDown.size());
    const std::string module = stem.substr(stem.starts_with(kWrapper) ? kWrapper.size() : 0);
    const int rank = ranks.of(module).integer(1, INT_MAX);
    StoredUpdate& update = updates.emplace_back(StoredUpdate{
        module, take_factor(store, name, 0, rank), take_factor(store, stem + ".lora_B.weight", 1, rank),
        static_cast<float>(alphas.of(module).f32() / (stabilized ? std::sqrt(rank) : rank))});
    // peft saves the head's own matrix with an update to it.
    if (const std::string base = stem + ".base_layer.weight"; store.contains(base)) {
      const Shape shape{update.up->rows(), update.down->columns()};
      const WeightFormat format{store.float_type(base)};
      update.base = stored_weight(base, shape, format, store.take(base, shape));
    }
  }
  return updates;
}

}  // namespace ingot
