#include "bindings/options.hpp"

#include <charconv>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"

namespace ingot::bindings {
namespace {

using Json = SortedJson;
template <class Enum>
using Words = std::initializer_list<std::pair<std::string_view, Enum>>;

// Arrays and objects stay text. A tree of `Json` would forget the order of a schema's properties.

/// Without the spaces, or the byte order mark, around a value.
std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\xEF\xBB\xBF";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// The items of a valid array, or the keys and values of a valid object in turn.
std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t i = 1, start = 1, depth = 0; i < text.size(); ++i) {
    if (depth == 0 && (text[i] == ',' || text[i] == ':' || i + 1 == text.size())) {
      if (const auto part = trim(text.substr(start, i - start)); !part.empty()) parts.push_back(part);
      start = i + 1;
    } else if (text[i] == '"') {
      for (++i; text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '[' || text[i] == '{') {
      ++depth;
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
  return parts;
}

/// A valid value, in which an array or an object is left empty.
Json shallow(std::string_view text) {
  if (text[0] == '[') return Json::value_t::array;
  return text[0] == '{' ? Json(Json::value_t::object) : Json::parse(text);
}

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

template <class Value>
void convert(const Json& value, std::optional<Value>& target) {
  convert(value, target.emplace());
}

template <class Target>
void read_value(std::string_view text, Target& target) {
  convert(shallow(text), target);
}

void read_value(std::string_view text, std::vector<std::string>& target) {
  if (text[0] != '[') return read_value(text, target.emplace_back());
  for (const std::string_view item : split(text)) read_value(item, target.emplace_back());
}

void read_value(std::string_view text, std::map<Token, float>& target) {
  expect(text[0] == '{', "an object", shallow(text));
  const std::vector<std::string_view> parts = split(text);
  for (size_t i = 0; i < parts.size(); i += 2) {
    const auto key = shallow(parts[i]).get<std::string>();
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    expect(error == std::errc() && end == key.data() + key.size(), "keyed by token ids", key);
    read_value(parts[i + 1], target[token]);
  }
}

/// Hands out each option once, so that those left over are known to be unknown.
class Reader {
 public:
  explicit Reader(std::string_view text) {
    try {
      std::ignore = Json::parse(text, [](auto&&...) { return false; });  // Checks it, and keeps nothing.
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      // The message goes on to quote the input, which may not be UTF-8.
      const std::string_view reason = message.substr(0, message.find("; last read"));
      fail(ErrorCode::invalid_argument, "the options are not JSON: {}", reason.substr(reason.find(' ') + 1));
    }
    text = trim(text);
    if (text[0] != '{') fail(ErrorCode::invalid_argument, "the options must be a JSON object");
    const std::vector<std::string_view> parts = split(text);
    for (size_t i = 0; i < parts.size(); i += 2) unread_[shallow(parts[i]).get<std::string>()] = parts[i + 1];
  }

  /// Calls `use` with the text of the value, if there is one.
  void take(const char* name, const std::function<void(std::string_view)>& use) {
    const auto found = unread_.find(name);
    if (found == unread_.end()) return;
    try {
      if (found->second != "null") use(found->second);
    } catch (const Error& error) {
      fail(error.code(), "{} {}", name, error.what());
    }
    unread_.erase(found);
  }

  template <class Target>
  void read(const char* name, Target& target) {
    take(name, [&](std::string_view text) { read_value(text, target); });
  }

  template <class Enum>
  void read(const char* name, Enum& target, Words<Enum> words) {
    take(name, [&](std::string_view text) {
      const Json value = shallow(text);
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
         Json(unread_.begin()->first).dump(-1, ' ', true));
  }

 private:
  std::map<std::string, std::string_view> unread_;
};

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
  reader.read("device_index", engine.device_index);
  reader.read("threads", engine.threads);
  reader.read("memory_bytes", engine.memory_bytes);
  LoadOptions load;
  reader.read("quantize", load.quantize,
              {{"int4", Quantization::int4}, {"int8", Quantization::int8}, {"fp8", Quantization::fp8}});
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
  reader.take("json_schema", [&](std::string_view schema) {
    options.json_schema = schema[0] == '"' ? shallow(schema).get<std::string>() : std::string(schema);
  });
  reader.read("cache_scope", options.cache_scope);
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
