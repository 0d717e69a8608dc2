#include "bindings/options.hpp"

#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/fail.hpp"

namespace ingot::bindings {
namespace {

using Json = nlohmann::json;
template <class Enum>
using Words = std::initializer_list<std::pair<std::string_view, Enum>>;

constexpr int kMaxSchemaDepth = 512;

void expect(bool holds, std::string_view expected, const Json& value) {
  if (holds) return;
  fail(ErrorCode::invalid_argument, "must be {}, but is {:.60}", expected,
       value.is_structured() ? std::string("an ") + value.type_name() : value.dump(-1, ' ', true));
}

void convert(const Json& value, bool& target) {
  expect(value.is_boolean(), "true or false", value);
  target = value.get<bool>();
}

template <std::integral Integer>
void convert(const Json& value, Integer& target) {
  expect(value.is_number_integer(), "an integer", value);
  const bool fits = value.is_number_unsigned() ? std::in_range<Integer>(value.get<uint64_t>())
                                               : std::in_range<Integer>(value.get<int64_t>());
  using Limits = std::numeric_limits<Integer>;
  expect(fits, fmt::format("from {} to {}", Limits::min(), Limits::max()), value);
  target = value.get<Integer>();
}

/// JSON has no infinity, so a number that no float holds stands for it.
void convert(const Json& value, float& target) {
  expect(value.is_number(), "a number", value);
  const auto number = value.get<double>();
  const bool fits = std::abs(number) <= std::numeric_limits<float>::max();
  target = static_cast<float>(fits ? number : std::copysign(HUGE_VAL, number));
}

void convert(const Json& value, std::string& target) {
  expect(value.is_string(), "a string", value);
  target = value.get<std::string>();
}

void convert(const Json& value, std::filesystem::path& target) {
  std::string text;
  convert(value, text);
  target = text;
}

void convert(const Json& value, std::vector<std::string>& target) {
  if (!value.is_array()) return convert(value, target.emplace_back());
  for (const Json& item : value) convert(item, target.emplace_back());
}

void convert(const Json& value, std::map<Token, float>& target) {
  expect(value.is_object(), "an object", value);
  for (const auto& [key, bias] : value.get_ref<const Json::object_t&>()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    expect(error == std::errc() && end == key.data() + key.size(), "keyed by token ids", key);
    convert(bias, target[token]);
  }
}

template <class Value>
void convert(const Json& value, std::optional<Value>& target) {
  convert(value, target.emplace());
}

/// Hands out each option once, so that those left over are known to be unknown.
class Reader {
 public:
  explicit Reader(std::string_view text) {
    try {
      unread_ = Json::parse(text);
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      // The message goes on to quote the input, which may not be UTF-8.
      const std::string_view reason = message.substr(0, message.find("; last read"));
      fail(ErrorCode::invalid_argument, "the options are not JSON: {}", reason.substr(reason.find(' ') + 1));
    }
    if (!unread_.is_object()) fail(ErrorCode::invalid_argument, "the options must be a JSON object");
  }

  /// Calls `use` with the value, if there is one.
  void take(const char* name, const std::function<void(const Json&)>& use) {
    const auto found = unread_.find(name);
    if (found == unread_.end()) return;
    try {
      if (!found->is_null()) use(*found);
    } catch (const Error& error) {
      fail(error.code(), "{} {}", name, error.what());
    }
    unread_.erase(found);
  }

  template <class Target>
  void read(const char* name, Target& target) {
    take(name, [&](const Json& value) { convert(value, target); });
  }

  template <class Enum>
  void read(const char* name, Enum& target, Words<Enum> words) {
    take(name, [&](const Json& value) {
      std::string known;
      for (const auto& [word, meaning] : words) {
        known += fmt::format("{}\"{}\"", known.empty() ? "one of " : ", ", word);
        if (!value.is_string() || value.get_ref<const std::string&>() != word) continue;
        target = meaning;
        return;
      }
      expect(false, known, value);
    });
  }

  void refuse_the_rest() const {
    if (unread_.empty()) return;
    fail(ErrorCode::invalid_argument, "there is no option {:.60}",
         Json(unread_.begin().key()).dump(-1, ' ', true));
  }

 private:
  Json unread_;
};

/// The order of a schema's properties is the order of the reply's, and `Json` forgets it.
std::string schema_as_written(std::string_view options) {
  using Ordered = nlohmann::ordered_json;
  const auto keep = [](int depth, Ordered::parse_event_t event, const Ordered& parsed) {
    if (depth > kMaxSchemaDepth)
      fail(ErrorCode::invalid_argument, "must nest at most {} levels deep", kMaxSchemaDepth);
    return depth != 1 || event != Ordered::parse_event_t::key || parsed == "json_schema";
  };
  return Ordered::parse(options, keep).at("json_schema").dump();
}

void read_sampling(Reader& reader, Sampling& sampling) {
  reader.read("temperature", sampling.temperature);
  reader.read("top_k", sampling.top_k);
  reader.read("top_p", sampling.top_p);
  reader.read("min_p", sampling.min_p);
  reader.read("repetition_penalty", sampling.repetition_penalty);
  reader.read("presence_penalty", sampling.presence_penalty);
  reader.read("frequency_penalty", sampling.frequency_penalty);
  reader.read("logit_bias", sampling.logit_bias);
  reader.read("seed", sampling.seed);
}

}  // namespace

ModelOptions parse_model_options(std::string_view json) {
  Reader reader(json);
  EngineOptions engine;
  reader.read("device", engine.device,
              {{"auto", DeviceKind::automatic},
               {"cpu", DeviceKind::cpu},
               {"cuda", DeviceKind::cuda},
               {"mlx", DeviceKind::mlx}});
  reader.read("threads", engine.threads);
  reader.read("memory_bytes", engine.memory_bytes);
  LoadOptions load;
  reader.read("quantize", load.quantize, {{"int4", Quantization::int4}, {"int8", Quantization::int8}});
  reader.read("kv_type", load.kv_type, {{"auto", KvType::automatic}, {"int8", KvType::int8}});
  reader.read("context_tokens", load.context_tokens);
  reader.read("max_running", load.max_running);
  reader.read("max_waiting", load.max_waiting);
  reader.read("image_tokens", load.image_tokens);
  reader.read("speculate", load.speculate);
  reader.read("draft", load.draft);
  reader.refuse_the_rest();
  return {engine, load};
}

GenerateOptions parse_generate_options(std::string_view json) {
  Reader reader(json);
  GenerateOptions options;
  read_sampling(reader, options.sampling);
  reader.read("max_tokens", options.max_tokens);
  reader.read("min_tokens", options.min_tokens);
  reader.read("ignore_eos", options.ignore_eos);
  reader.read("stop", options.stop);
  reader.read("logprobs", options.logprobs);
  reader.read("prompt_logprobs", options.prompt_logprobs);
  reader.take("json_schema", [&](const Json& schema) {
    options.json_schema = schema.is_string() ? schema.get<std::string>() : schema_as_written(json);
  });
  reader.read("reasoning_budget", options.reasoning_budget);
  reader.read(
      "tool_choice", options.tool_choice,
      {{"auto", ToolChoice::automatic}, {"none", ToolChoice::none}, {"required", ToolChoice::required}});
  reader.read("required_tool", options.required_tool);
  reader.read("parallel_tool_calls", options.parallel_tool_calls);
  reader.refuse_the_rest();
  return options;
}

StepOptions parse_step_options(std::string_view json) {
  Reader reader(json);
  StepOptions options;
  read_sampling(reader, options.sampling);
  reader.read("top", options.top);
  reader.read("logits", options.logits);
  reader.refuse_the_rest();
  return options;
}

}  // namespace ingot::bindings
