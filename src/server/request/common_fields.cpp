#include "server/request/common_fields.hpp"

#include <fmt/core.h>

#include <charconv>
#include <climits>
#include <cmath>

#include "base/encodings.hpp"

namespace ingot::server {
namespace {

constexpr size_t max_stops = 256;
constexpr size_t max_stop_bytes = 1024;

std::map<Token, float> read_biases(const JsonField& biases) {
  std::map<Token, float> result;
  biases.for_each_member([&](const std::string& key, const JsonField& bias) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size())
      biases.refuse("must have token ids as its keys");
    if (std::abs(bias.f32()) > 100) bias.refuse("must be from -100 to 100");
    result[token] = bias.f32();
  });
  return result;
}

constexpr std::string_view seal = "ingot:";

}  // namespace

Sampling read_sampling(const JsonField& body, Sampling sampling) {
  if (const JsonField value = body["temperature"]) sampling.temperature = value.f32();
  if (const JsonField value = body["top_k"]) sampling.top_k = std::max(value.integer(-1, INT_MAX), 0);
  if (const JsonField value = body["top_p"]) sampling.top_p = value.f32();
  if (const JsonField value = body["min_p"]) sampling.min_p = value.f32();
  // The library's error would call it by the other name.
  if (const JsonField value = body["repeat_penalty"]; value && value.number() <= 0)
    value.refuse("must be above 0");
  for (const char* name : {"repeat_penalty", "repetition_penalty"}) {
    if (const JsonField value = body[name]) sampling.repetition_penalty = value.f32();
  }
  if (const JsonField value = body["presence_penalty"]) sampling.presence_penalty = value.f32();
  if (const JsonField value = body["frequency_penalty"]) sampling.frequency_penalty = value.f32();
  if (const JsonField value = body["logit_bias"]; value && !value.equals("[]"))
    sampling.logit_bias = read_biases(value);
  // Other servers take -1 for a random seed, and llama.cpp reports it as an unsigned number of 32 bits.
  if (const JsonField value = body["seed"]; value && value.number() != -1 && value.number() != UINT32_MAX)
    sampling.seed = value.bits();
  return sampling;
}

void turn_off_penalties(Sampling& sampling) {
  sampling.repetition_penalty = 1;
  sampling.presence_penalty = sampling.frequency_penalty = 0;
}

std::optional<int> read_logprobs(const JsonField& body) {
  const JsonField top = body["top_logprobs"];
  const int count = top ? top.integer(0, max_top_logprobs) : 0;
  if (body["logprobs"].boolean_or(false)) return count;
  if (count > 0) top.refuse("needs 'logprobs' to be true");
  return std::nullopt;
}

std::optional<int> read_token_limit(const JsonField& limit) {
  if (!limit || limit.integer(-2, INT_MAX) < 0) return std::nullopt;
  return limit.integer(0, INT_MAX);
}

std::vector<std::string> read_stops(const JsonField& stop) {
  const size_t count = stop.is_array() ? stop.size() : 1;
  if (count > max_stops) stop.refuse(fmt::format("passes the limit of {} strings", max_stops));
  std::vector<std::string> stops;
  for (size_t i = 0; i < count; ++i) {
    const JsonField one = stop.is_array() ? stop.item(i) : stop;
    if (one.string().size() > max_stop_bytes)
      one.refuse(fmt::format("passes the limit of {} bytes", max_stop_bytes));
    if (!one.string().empty()) stops.push_back(one.string());  // Forms send "" for a box left empty.
  }
  return stops;
}

std::optional<std::string> read_format(JsonField format) {
  const std::string& type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") {
    for (const char* name : {"json_schema", "schema"}) format[name].allow_only("null");
    return std::nullopt;
  }
  // Chat completions nest what the other APIs do not.
  if (const JsonField nested = format["json_schema"]) {
    format["schema"].allow_only("null");
    format = nested;
  }
  format.skip({"name", "description", "strict"});
  const JsonField schema = format["schema"];
  if (!schema && type == "json_object") return any_object_schema;
  return schema.object().json();
}

bool binds_answer(const GenerateOptions& options) {
  return options.json_schema || !options.choice.empty() || options.regex;
}

void read_structured_outputs(const JsonField& body, GenerateOptions& options) {
  const auto is_given = [&](const JsonField& field) {
    if (field && binds_answer(options))
      field.refuse("cannot be combined with another constraint on the answer");
    return static_cast<bool>(field);
  };
  const auto read = [&](const JsonField& json, const JsonField& choice, const JsonField& regex) {
    if (is_given(json)) options.json_schema = json.is_string() ? json.string() : json.object().json();
    if (is_given(choice)) options.choice = choice.texts();
    if (choice && options.choice.empty()) choice.refuse("must not be empty");
    if (is_given(regex)) options.regex = regex.string();
  };
  read(body["guided_json"], body["guided_choice"], body["guided_regex"]);
  const JsonField outputs = body["structured_outputs"];
  if (!outputs) return;
  read(outputs["json"], outputs["choice"], outputs["regex"]);
  if (const JsonField any = outputs["json_object"]; any.boolean_or(false) && is_given(any))
    options.json_schema = any_object_schema;
  for (const char* name : {"grammar", "structural_tag", "whitespace_pattern"})
    outputs[name].allow_only("null");
  for (const char* name : {"disable_any_whitespace", "disable_additional_properties"})
    outputs[name].allow_only("false");
  outputs.skip({"disable_fallback"});  // There is one backend.
}

std::string read_effort(const JsonField& effort) {
  return effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

std::string read_verbosity(const JsonField& verbosity) {
  return verbosity.hint({"low", "medium", "high"});
}

ToolChoice read_tool_mode(const JsonField& mode) {
  const std::string& word = mode.one_of({"auto", "none", "required"});
  if (word == "auto") return ToolChoice::automatic;
  return word == "none" ? ToolChoice::none : ToolChoice::required;
}

std::string seal_reasoning(std::string_view text) {
  return encode_base64(std::string(seal).append(text));
}

std::string unseal_reasoning(std::string_view sealed) {
  const std::string text = decode_base64(sealed).value_or("");
  return text.starts_with(seal) ? text.substr(seal.size()) : std::string();
}

}  // namespace ingot::server
