#include "model/encoders/sentence_settings.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {
namespace {

JsonField settings_or_empty(const Checkpoint& checkpoint, const char* file) {
  return checkpoint.settings(file).value_or(JsonField::parse("{}", file));
}

/// Of a Python class, whose module differs from release to release.
std::string class_name(const JsonField& path) {
  return path.string().substr(path.string().rfind('.') + 1);
}

void refuse_enabled(const JsonField& settings, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (settings.enabled(key)) settings.refuse(ErrorCode::unsupported, key, "that is not supported");
  }
}

/// Older files have a flag for each mode.
Pooling read_pooling(const JsonField& settings) {
  if (const JsonField mode = settings["pooling_mode"]) {
    if (mode.equals(R"("cls")")) return Pooling::first;
    if (mode.equals(R"("lasttoken")")) return Pooling::last;
    if (mode.equals(R"("mean")")) return Pooling::mean;
    if (mode.equals(R"("max")")) return Pooling::max;
    settings.refuse(ErrorCode::unsupported, "pooling_mode",
                    "the supported modes are cls, lasttoken, mean and max");
  }
  refuse_enabled(settings, {"pooling_mode_mean_sqrt_len_tokens", "pooling_mode_weightedmean_tokens"});
  std::optional<Pooling> chosen;
  for (const auto& [key, pooling] : {std::pair("pooling_mode_cls_token", Pooling::first),
                                     {"pooling_mode_lasttoken", Pooling::last},
                                     {"pooling_mode_mean_tokens", Pooling::mean},
                                     {"pooling_mode_max_tokens", Pooling::max}}) {
    if (!settings.enabled(key)) continue;
    if (chosen) settings.refuse(ErrorCode::unsupported, key, "only one mode at a time is supported");
    chosen = pooling;
  }
  return chosen.value_or(Pooling::mean);
}

/// Returns how many of the modules Transformer, Pooling and Normalize the model has, in that order.
size_t count_modules(const Checkpoint& checkpoint, bool scores_pairs) {
  constexpr std::pair<const char*, const char*> kModules[] = {
      {"Transformer", ""}, {"Pooling", "1_Pooling"}, {"Normalize", "2_Normalize"}};
  size_t count = 0;
  for (const JsonField& module : settings_or_empty(checkpoint, kModulesFileName)["modules"].items()) {
    const size_t most = scores_pairs ? 1 : std::size(kModules);
    if (count == most || class_name(module["type"]) != kModules[count].first) {
      module.refuse(ErrorCode::unsupported, "type",
                    scores_pairs
                        ? "a cross-encoder may only have a Transformer"
                        : "the supported modules are Transformer, Pooling and Normalize, in that order");
    }
    if (module["path"].string() != kModules[count].second)
      module.refuse(ErrorCode::unsupported, "path",
                    fmt::format("only \"{}\" is read", kModules[count].second));
    ++count;
  }
  return count;
}

/// The place of this setting has moved twice.
bool has_sigmoid(const JsonField& config, const JsonField& model) {
  const JsonField nested = config.object("sentence_transformers").value_or(model);
  for (const auto& [settings, key] : {std::pair(&model, "activation_fn"),
                                      {&nested, "activation_fn"},
                                      {&config, "sbert_ce_default_activation_function"}}) {
    if (!(*settings)[key]) continue;
    const std::string name = class_name((*settings)[key]);
    if (name != "Sigmoid" && name != "Identity")
      settings->refuse(ErrorCode::unsupported, key, "only Sigmoid and Identity are supported");
    return name == "Sigmoid";
  }
  return true;
}

void read_prompts(const JsonField& model, SentenceSettings& settings) {
  if (const std::optional<JsonField> prompts = model.object("prompts")) {
    for (const std::string& name : prompts->keys()) settings.prompts[name] = (*prompts)[name].string_or("");
  }
  settings.default_prompt_name = model.text("default_prompt_name");
  if (settings.default_prompt_name && !settings.prompts.contains(*settings.default_prompt_name))
    model.refuse(ErrorCode::bad_checkpoint, "default_prompt_name", "there is no such prompt");
}

}  // namespace

SentenceSettings read_sentence_settings(const Checkpoint& checkpoint, int positions) {
  const JsonField config = checkpoint.config();
  const JsonField model = settings_or_empty(checkpoint, kSentenceModelFileName);
  const JsonField transformer = settings_or_empty(checkpoint, kSentenceEncoderFileName);
  const JsonField tokenizer = settings_or_empty(checkpoint, "tokenizer_config.json");
  refuse_enabled(model, {"truncate_dim"});
  refuse_enabled(transformer, {"processing_kwargs", "query_length", "document_length", "query_expansion",
                               "model_args", "tokenizer_args", "config_args"});
  if (const auto inputs = transformer.object("modality_config"); inputs && inputs->contains("message"))
    transformer.refuse(ErrorCode::unsupported, "modality_config", "texts are not put in a chat template");
  if (tokenizer["truncation_side"].string_or("right") != "right")
    tokenizer.refuse(ErrorCode::unsupported, "truncation_side", "only \"right\" is supported");

  const std::vector<std::string> classes = config.texts("architectures").value_or(std::vector<std::string>());
  const double longest = tokenizer.number("model_max_length", 1, HUGE_VAL).value_or(positions);
  SentenceSettings settings{
      .scores_pairs = !classes.empty() && classes[0].ends_with("ForSequenceClassification"),
      .lowercases = transformer.flag("do_lower_case").value_or(false),
      .most_tokens = static_cast<int>(
          std::min<double>(transformer.number("max_seq_length", 1, HUGE_VAL).value_or(longest), positions))};
  const size_t modules = count_modules(checkpoint, settings.scores_pairs);
  if (settings.scores_pairs) {
    refuse_enabled(model, {"default_prompt_name"});
    settings.sigmoid = has_sigmoid(config, model);
    return settings;
  }
  const std::optional<JsonField> pooling = checkpoint.settings(kPoolingFileName);
  if (modules < 2 || !pooling) {
    fail(
        ErrorCode::unsupported,
        "{} has no {} and {} that say how to pool its tokens; if it is a sentence-transformers model, `ingot "
        "pull` fetches them",
        checkpoint.name(), kModulesFileName, kPoolingFileName);
  }
  settings.pooling = read_pooling(*pooling);
  settings.normalizes = modules == 3;
  read_prompts(model, settings);
  const auto has_text = [](const auto& prompt) { return !prompt.second.empty(); };
  if (!pooling->flag("include_prompt").value_or(true) && std::ranges::any_of(settings.prompts, has_text))
    pooling->refuse(ErrorCode::unsupported, "include_prompt", "leaving a prompt out is not supported");
  return settings;
}

}  // namespace ingot
