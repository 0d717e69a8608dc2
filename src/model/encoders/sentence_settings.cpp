#include "model/encoders/sentence_settings.hpp"

#include <fmt/ranges.h>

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

bool has_classifier(const JsonField& config) {
  const std::vector<std::string> classes = config.texts("architectures").value_or(std::vector<std::string>());
  return !classes.empty() && classes[0].ends_with("ForSequenceClassification");
}

void check_one_label(const JsonField& config) {
  const std::optional<JsonField> names = config.object("id2label");
  const int64_t labels =
      names ? std::ssize(names->keys()) : config.integer("num_labels", 1, INT32_MAX).value_or(2);
  if (labels == 1) return;
  config.refuse(ErrorCode::unsupported, "architectures",
                fmt::format("a reranker has one label, and this classifier has {}", labels));
}

/// Returns how many of the modules `allowed` the model has, which must be in that order. All but the first
/// have a folder, such as "1_Pooling".
size_t count_modules(const Checkpoint& checkpoint, const std::vector<std::string_view>& allowed) {
  size_t count = 0;
  for (const JsonField& module : settings_or_empty(checkpoint, kModulesFileName)["modules"].items()) {
    if (count == allowed.size() || class_name(module["type"]) != allowed[count]) {
      module.refuse(
          ErrorCode::unsupported, "type",
          fmt::format("this model may only have these modules, in order: {}", fmt::join(allowed, ", ")));
    }
    const std::string folder = count == 0 ? "" : fmt::format("{}_{}", count, allowed[count]);
    if (module["path"].string() != folder)
      module.refuse(ErrorCode::unsupported, "path", fmt::format("only \"{}\" is read", folder));
    ++count;
  }
  return count;
}

ScoreTokens read_score_tokens(const Checkpoint& checkpoint) {
  const std::optional<JsonField> file = checkpoint.settings(kLogitScoreFileName);
  if (!file) {
    fail(ErrorCode::not_found, "{} has no {} that says which logits are its score; `ingot pull` fetches it",
         checkpoint.name(), kLogitScoreFileName);
  }
  if ((*file)["module_input_name"].string_or("causal_logits") != "causal_logits")
    file->refuse(ErrorCode::unsupported, "module_input_name", "only \"causal_logits\" is supported");
  const int last = checkpoint.config()["vocab_size"].integer(1, INT32_MAX) - 1;
  return {(*file)["true_token_id"].integer(0, last), file->integer("false_token_id", 0, last)};
}

/// A model that sentence-transformers saved says whether it uses its template. Any other does, if it has one.
std::optional<PairSource> read_pair_source(const Checkpoint& checkpoint,
                                           const std::optional<JsonField>& message, bool has_modules) {
  if (has_modules && !message) return std::nullopt;
  if (message && (*message)["format"].string_or("flat") != "flat")
    message->refuse(ErrorCode::unsupported, "format", "only \"flat\" is supported");
  try {
    return PairSource{checkpoint.chat_templates().main, checkpoint.special_tokens()};
  } catch (const Error& error) {
    if (has_modules || error.code() != ErrorCode::not_found) throw;
    return std::nullopt;
  }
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

bool is_cross_encoder(const Checkpoint& checkpoint) {
  for (const JsonField& module : settings_or_empty(checkpoint, kModulesFileName)["modules"].items()) {
    if (class_name(module["type"]) == "LogitScore") return true;
  }
  return has_classifier(checkpoint.config());
}

SentenceSettings read_sentence_settings(const Checkpoint& checkpoint, int positions, bool is_decoder) {
  const JsonField config = checkpoint.config();
  const JsonField model = settings_or_empty(checkpoint, kSentenceModelFileName);
  const JsonField transformer = settings_or_empty(checkpoint, kSentenceEncoderFileName);
  const JsonField tokenizer = settings_or_empty(checkpoint, "tokenizer_config.json");
  refuse_enabled(model, {"truncate_dim"});
  refuse_enabled(transformer, {"processing_kwargs", "query_length", "document_length", "query_expansion",
                               "model_args", "tokenizer_args", "config_args"});
  const bool scores_pairs = is_decoder ? is_cross_encoder(checkpoint) : has_classifier(config);
  const std::optional<JsonField> inputs = transformer.object("modality_config");
  const std::optional<JsonField> message = inputs ? inputs->object("message") : std::nullopt;
  if (message && !(is_decoder && scores_pairs)) {
    transformer.refuse(ErrorCode::unsupported, "modality_config",
                       "only a decoder that reranks puts its texts in a chat template");
  }
  if (tokenizer["truncation_side"].string_or("right") != "right")
    tokenizer.refuse(ErrorCode::unsupported, "truncation_side", "only \"right\" is supported");

  const double longest = tokenizer.number("model_max_length", 1, HUGE_VAL).value_or(positions);
  SentenceSettings settings{
      .scores_pairs = scores_pairs,
      .lowercases = transformer.flag("do_lower_case").value_or(false),
      .most_tokens = static_cast<int>(
          std::min<double>(transformer.number("max_seq_length", 1, HUGE_VAL).value_or(longest), positions))};
  if (scores_pairs) {
    std::vector<std::string_view> allowed{"Transformer"};
    if (!has_classifier(config)) allowed.emplace_back("LogitScore");
    const size_t modules = count_modules(checkpoint, allowed);
    if (has_classifier(config)) {
      check_one_label(config);
    } else {
      settings.score_tokens = read_score_tokens(checkpoint);
    }
    if (is_decoder) {
      settings.pooling = Pooling::last;
      settings.pair_source = read_pair_source(checkpoint, message, modules > 0);
    }
    if (!settings.pair_source) refuse_enabled(model, {"default_prompt_name"});
    read_prompts(model, settings);
    settings.sigmoid = has_sigmoid(config, model);
    return settings;
  }
  const size_t modules = count_modules(checkpoint, {"Transformer", "Pooling", "Normalize"});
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
