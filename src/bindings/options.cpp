#include "bindings/options.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "base/json_field.hpp"

namespace ingot::bindings {
namespace {

void refuse_option(const JsonField& field, JsonFault /*fault*/, std::string_view problem) {
  const std::string option = field.name().substr(0, field.name().find_first_of(".["));
  const Json& value = field.tree();
  fail(ErrorCode::invalid_argument, "{} {}, but is {:.60}", option, problem,
       value.is_structured() ? std::string("an ") + value.type_name() : printable(field.json()));
}

JsonField parse_options(std::string_view text) {
  // A schema may be as deep inside the options as on its own.
  Json options = read_json(text, "the options are not JSON, or pass a limit", {.depth = max_json_depth + 1});
  if (!options.is_object()) fail(ErrorCode::invalid_argument, "the options must be a JSON object");
  return JsonField::tracked(std::move(options), refuse_option);
}

/// Call once every option has been asked for.
void refuse_unknown(const JsonField& options) {
  const std::vector<std::string> known = options.known_keys();
  for (const std::string& name : options.keys()) {
    if (!std::ranges::binary_search(known, name))
      fail(ErrorCode::invalid_argument, "there is no option \"{:.60}\"", printable(name));
  }
}

void convert(const JsonField& field, bool& target) {
  target = field.boolean();
}

template <std::integral Integer>
void convert(const JsonField& field, Integer& target) {
  const Json& value = field.tree();
  if (!value.is_number_integer()) field.refuse("must be an integer");
  const bool fits = value.is_number_unsigned() ? std::in_range<Integer>(value.get<uint64_t>())
                                               : std::in_range<Integer>(value.get<int64_t>());
  using Limits = std::numeric_limits<Integer>;
  if (!fits) field.refuse(fmt::format("must be from {} to {}", Limits::min(), Limits::max()));
  target = value.get<Integer>();
}

/// JSON has no infinity, so a number that no float holds stands for it.
void convert(const JsonField& field, float& target) {
  const double number = field.number();
  const bool fits = std::abs(number) <= std::numeric_limits<float>::max();
  target = static_cast<float>(fits ? number : std::copysign(HUGE_VAL, number));
}

void convert(const JsonField& field, std::string& target) {
  target = field.string();
}

void convert(const JsonField& field, std::filesystem::path& target) {
  target = field.string();
}

void convert(const JsonField& field, std::vector<std::string>& target) {
  target = field.is_array() ? field.texts() : std::vector{field.string()};
}

void convert(const JsonField& field, std::vector<Token>& target) {
  target = field.tokens();
}

void convert(const JsonField& field, std::map<Token, float>& target) {
  field.for_each_member([&](const std::string& key, const JsonField& bias) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) {
      fail(ErrorCode::invalid_argument, "{} must be keyed by token ids, but has \"{:.60}\"", field.name(),
           printable(key));
    }
    convert(bias, target[token]);
  });
}

void convert(const JsonField& field, std::vector<Adapter>& target) {
  field.object().for_each_member([&](const std::string& name, const JsonField& folder) {
    target.push_back({name, folder.string()});
  });
}

template <class Value>
void convert(const JsonField& field, std::optional<Value>& target) {
  convert(field, target.emplace());
}

template <class Target>
void read(const JsonField& field, Target& target) {
  if (field) convert(field, target);
}

template <class Enum>
void read(const JsonField& field, Enum& target,
          std::initializer_list<std::pair<std::string_view, Enum>> words) {
  if (!field) return;
  std::string known;
  for (const auto& [word, meaning] : words) {
    known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", word);
    if (!field.is_string() || field.string() != word) continue;
    target = meaning;
    return;
  }
  field.refuse("must be one of " + known);
}

void read_sampling(const JsonField& given, Sampling& sampling) {
  read(given["temperature"], sampling.temperature);
  read(given["top_k"], sampling.top_k);
  read(given["top_p"], sampling.top_p);
  read(given["min_p"], sampling.min_p);
  read(given["repetition_penalty"], sampling.repetition_penalty);
  read(given["presence_penalty"], sampling.presence_penalty);
  read(given["frequency_penalty"], sampling.frequency_penalty);
  read(given["logit_bias"], sampling.logit_bias);
  read(given["seed"], sampling.seed);
}

}  // namespace

ModelOptions parse_model_options(std::string_view json) {
  const JsonField given = parse_options(json);
  EngineOptions engine;
  read(given["device"], engine.device,
       {{"auto", DeviceKind::automatic},
        {"cpu", DeviceKind::cpu},
        {"cuda", DeviceKind::cuda},
        {"mlx", DeviceKind::mlx}});
  read(given["device_index"], engine.device_index);
  read(given["threads"], engine.threads);
  read(given["memory_bytes"], engine.memory_bytes);
  read(given["deterministic"], engine.deterministic);
  read(given["cache_dir"], engine.cache_dir);
  read(given["cache_dir_bytes"], engine.cache_dir_bytes);
  LoadOptions load;
  read(given["quantize"], load.quantize,
       {{"int4", Quantization::int4}, {"int8", Quantization::int8}, {"fp8", Quantization::fp8}});
  read(given["kv_type"], load.kv_type, {{"auto", KvType::automatic}, {"int8", KvType::int8}});
  read(given["context_tokens"], load.context_tokens);
  read(given["max_running"], load.max_running);
  read(given["max_waiting"], load.max_waiting);
  read(given["budget_bytes"], load.budget_bytes);
  read(given["image_tokens"], load.image_tokens);
  read(given["speculate"], load.speculate);
  read(given["draft"], load.draft);
  read(given["adapters"], load.adapters);
  read(given["cpu_experts"], load.cpu_experts);
  refuse_unknown(given);
  return {engine, load};
}

GenerateOptions parse_generate_options(std::string_view json) {
  const JsonField given = parse_options(json);
  GenerateOptions options;
  read_sampling(given, options.sampling);
  read(given["max_tokens"], options.max_tokens);
  read(given["min_tokens"], options.min_tokens);
  read(given["ignore_eos"], options.ignore_eos);
  read(given["stop"], options.stop);
  read(given["stop_token_ids"], options.stop_token_ids);
  read(given["logprobs"], options.logprobs);
  read(given["prompt_logprobs"], options.prompt_logprobs);
  if (const JsonField schema = given["json_schema"])
    options.json_schema = schema.is_string() ? schema.string() : schema.json();
  if (const JsonField choice = given["choice"]) {
    options.choice = choice.texts();
    if (options.choice.empty()) choice.refuse("must not be empty");
  }
  read(given["regex"], options.regex);
  read(given["cache_scope"], options.cache_scope);
  read(given["adapter"], options.adapter);
  read(given["reasoning_budget"], options.reasoning_budget);
  read(given["tool_choice"], options.tool_choice,
       {{"auto", ToolChoice::automatic}, {"none", ToolChoice::none}, {"required", ToolChoice::required}});
  read(given["required_tool"], options.required_tool);
  read(given["parallel_tool_calls"], options.parallel_tool_calls);
  refuse_unknown(given);
  return options;
}

StepOptions parse_step_options(std::string_view json) {
  const JsonField given = parse_options(json);
  StepOptions options;
  read_sampling(given, options.sampling);
  read(given["top"], options.top);
  read(given["logits"], options.logits);
  refuse_unknown(given);
  return options;
}

EmbedOptions parse_embed_options(std::string_view json) {
  const JsonField given = parse_options(json);
  EmbedOptions options;
  read(given["prompt_name"], options.prompt_name);
  read(given["dimensions"], options.dimensions);
  read(given["normalize"], options.normalize);
  read(given["truncate"], options.truncate);
  refuse_unknown(given);
  return options;
}

RerankOptions parse_rerank_options(std::string_view json) {
  const JsonField given = parse_options(json);
  RerankOptions options;
  read(given["instruction"], options.instruction);
  read(given["truncate"], options.truncate);
  refuse_unknown(given);
  return options;
}

}  // namespace ingot::bindings
