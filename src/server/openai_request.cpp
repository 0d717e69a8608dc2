#include "server/openai_request.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <climits>
#include <cmath>

#include "server/field.hpp"

namespace ingot::server {
namespace {

constexpr int max_samples = 128;
constexpr size_t max_choices = 1024;
constexpr size_t max_stops = 256;
constexpr size_t max_stop_bytes = 1024;
constexpr int max_top_logprobs = 20;

/// Options that cannot change a reply.
constexpr std::array harmless = {"user",
                                 "metadata",
                                 "store",
                                 "service_tier",
                                 "safety_identifier",
                                 "prompt_cache_key",
                                 "prompt_cache_retention",
                                 "prompt_cache_options",
                                 "prediction",
                                 "parallel_tool_calls",
                                 "request_id",
                                 "cache_prompt",
                                 "keep_alive",
                                 "chat_id",
                                 "session_id"};

/// Settings of samplers that `neutral` keeps off.
constexpr std::array idle = {"mirostat_tau",       "mirostat_eta",       "dry_base",
                             "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers",
                             "xtc_threshold",      "dynatemp_exponent"};

/// Options that are not implemented, each with the value that asks for nothing.
constexpr auto neutral = std::to_array<std::pair<const char*, std::string_view>>({
    {"response_format", R"({"type": "text"})"},
    {"modalities", R"(["text"])"},
    {"functions", "[]"},
    {"function_call", R"("none")"},
    {"suffix", R"("")"},
    {"verbosity", R"("medium")"},
    {"stop_token_ids", "[]"},
    {"bad_words", "[]"},
    {"length_penalty", "1"},
    {"typical_p", "1"},
    {"priority", "0"},
    {"use_beam_search", "false"},
    {"include_stop_str_in_output", "false"},
    {"skip_special_tokens", "true"},
    {"spaces_between_special_tokens", "true"},
    {"return_token_ids", "false"},
    {"continue_final_message", "false"},
    {"documents", "[]"},
    {"early_stopping", "false"},
    // Chat front ends send these to any local server.
    {"repeat_penalty", "1"},
    {"mirostat", "0"},
    {"mirostat_mode", "0"},
    {"tfs", "1"},
    {"tfs_z", "1"},
    {"top_a", "0"},
    {"dry_multiplier", "0"},
    {"xtc_probability", "0"},
    {"dynatemp_range", "0"},
    {"no_repeat_ngram_size", "0"},
    {"num_beams", "1"},
    {"grammar", R"("")"},
    {"n_probs", "0"},
    {"timings_per_token", "false"},
    {"return_progress", "false"},
});

bool flag(const Field& field, bool otherwise = false) {
  return field ? field.boolean() : otherwise;
}

void allow_only(const Field& field, std::string_view json) {
  if (field && !field.equals(json))
    field.refuse(fmt::format("is not supported, other than as {}", json), "unsupported_value");
}

/// Call when all that the route implements has been taken.
void check_the_rest(Field& body) {
  // There is one model, and many clients cannot leave its name out or cannot be told it.
  if (const Field model = body.take("model")) model.string();
  for (const char* name : harmless) body.take(name);
  for (const char* name : idle) body.take(name);
  for (const auto& [name, json] : neutral) allow_only(body.take(name), json);
  body.refuse_unread();
}

std::map<Token, float> read_biases(Field biases) {
  std::map<Token, float> result;
  for (const std::string& key : biases.keys()) {
    const Field bias = biases.take(key);
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size())
      biases.refuse("must have token ids as its keys");
    if (std::abs(bias.real()) > 100) bias.refuse("must be from -100 to 100");
    result[token] = bias.real();
  }
  return result;
}

/// The library checks the ranges.
Sampling read_sampling(Field& body) {
  Sampling sampling;
  if (const Field value = body.take("temperature")) sampling.temperature = value.real();
  if (const Field value = body.take("top_k")) sampling.top_k = std::max(value.integer(-1, INT_MAX), 0);
  if (const Field value = body.take("top_p")) sampling.top_p = value.real();
  if (const Field value = body.take("min_p")) sampling.min_p = value.real();
  if (const Field value = body.take("repetition_penalty")) sampling.repetition_penalty = value.real();
  if (const Field value = body.take("presence_penalty")) sampling.presence_penalty = value.real();
  if (const Field value = body.take("frequency_penalty")) sampling.frequency_penalty = value.real();
  if (const Field value = body.take("logit_bias"); value && !value.equals("[]"))
    sampling.logit_bias = read_biases(value);
  if (const Field value = body.take("seed")) sampling.seed = value.bits();
  return sampling;
}

std::vector<std::string> read_stops(const Field& stop) {
  const size_t count = stop.is_array() ? stop.size() : 1;
  if (count > max_stops) stop.refuse(fmt::format("passes the limit of {} strings", max_stops));
  std::vector<std::string> stops;
  for (size_t i = 0; i < count; ++i) {
    const Field one = stop.is_array() ? stop.item(i) : stop;
    if (one.string().size() > max_stop_bytes)
      one.refuse(fmt::format("passes the limit of {} bytes", max_stop_bytes));
    if (!one.string().empty()) stops.push_back(one.string());  // Forms send "" for a box left empty.
  }
  return stops;
}

/// What chats and plain completions have in common.
OpenAiRequest read_generation(Field& body) {
  OpenAiRequest request;
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (const Field value = body.take(name)) options.max_tokens = value.integer(0, INT_MAX);
  }
  if (const Field value = body.take("min_tokens")) options.min_tokens = value.integer(0, INT_MAX);
  if (const Field value = body.take("stop")) options.stop = read_stops(value);
  options.ignore_eos = flag(body.take("ignore_eos"));
  if (const Field value = body.take("n")) request.completion.samples = value.integer(1, max_samples);
  if (const Field best_of = body.take("best_of"); !best_of.equals("1")) {
    allow_only(best_of, std::to_string(request.completion.samples));
  }
  request.completion.stream = flag(body.take("stream"));
  request.style.tokens_as_ids = flag(body.take("return_tokens_as_token_ids"));
  if (Field stream_options = body.take("stream_options")) {
    request.style.include_usage = flag(stream_options.take("include_usage"));
    stream_options.take("include_obfuscation");
    request.style.continuous_usage = flag(stream_options.take("continuous_usage_stats"));
    stream_options.refuse_unread();
  }
  return request;
}

/// Takes the fields that `Chat::from_json` reads.
Chat read_chat(Field& body, std::string_view json) {
  if (const Field messages = body.take("messages"); messages.size() == 0)
    messages.refuse("must not be empty");
  body.take("tools");
  body.take("chat_template_kwargs");
  allow_only(body.take("add_special_tokens"), "false");
  Chat chat = Chat::from_json(json);
  if (!flag(body.take("add_generation_prompt"), true)) chat.set_variable("add_generation_prompt", "false");
  return chat;
}

void refuse_tool_calling(Field& body) {
  const Field choice = body.take("tool_choice");
  if (choice.equals(R"("none")")) return;
  if (const Field tools = body.take("tools"); tools && tools.size() > 0) {
    tools.refuse(R"(is not supported, unless 'tool_choice' is "none": the server makes no tool calls)",
                 "unsupported_parameter");
  }
  if (!choice.equals(R"("auto")")) allow_only(choice, R"("none")");
}

/// `prompt` is a text, token ids, or an array of either.
std::vector<Field> list_prompts(const Field& prompt, int samples) {
  if (!prompt.is_array()) return {prompt};
  if (prompt.size() == 0) prompt.refuse("must not be empty");
  if (!prompt.item(0).is_string() && !prompt.item(0).is_array()) return {prompt};
  if (prompt.size() * samples > max_choices)
    prompt.refuse(fmt::format("times 'n' passes the limit of {} choices", max_choices));
  std::vector<Field> prompts;
  for (size_t i = 0; i < prompt.size(); ++i) prompts.push_back(prompt.item(i));
  return prompts;
}

}  // namespace

OpenAiRequest read_chat_request(std::string_view json, const Model& model) {
  Field body = Field::parse(json);
  OpenAiRequest request = read_generation(body);
  request.style.chat = true;
  request.style.logprobs = flag(body.take("logprobs"));
  const Field top = body.take("top_logprobs");
  const int top_count = top ? top.integer(0, max_top_logprobs) : 0;
  if (top_count > 0 && !request.style.logprobs) top.refuse("needs 'logprobs' to be true");
  if (request.style.logprobs) request.completion.options.logprobs = top_count;
  allow_only(body.take("echo"), "false");
  refuse_tool_calling(body);
  const Chat chat = read_chat(body, json);
  check_the_rest(body);
  if (request.style.continuous_usage)
    request.style.prompt_sizes = {static_cast<int>(model.encode(chat).size())};
  request.completion.prompts.emplace_back(chat);
  return request;
}

OpenAiRequest read_completion_request(std::string_view json, const ServedModel& served) {
  constexpr int default_max_tokens = 16;
  Field body = Field::parse(json);
  OpenAiRequest request = read_generation(body);
  GenerateOptions& options = request.completion.options;
  if (!options.max_tokens && !body.take("max_tokens").is_null()) {
    options.max_tokens = std::max(default_max_tokens, options.min_tokens);
  }
  if (const Field top = body.take("logprobs"); top && !top.equals("false"))
    options.logprobs = top.integer(0, max_top_logprobs);
  request.style.logprobs = options.logprobs.has_value();
  const bool echo = flag(body.take("echo"));
  options.prompt_logprobs = echo && request.style.logprobs;
  const bool add_special = flag(body.take("add_special_tokens"), true);
  allow_only(body.take("add_generation_prompt"), "true");
  const std::vector<Field> prompts = list_prompts(body.take("prompt"), request.completion.samples);
  check_the_rest(body);

  for (const Field& prompt : prompts) {
    const std::string* text = prompt.is_array() ? nullptr : &prompt.string();
    std::vector<Token> tokens =
        text != nullptr ? served.model.tokenizer().encode(*text, add_special) : prompt.tokens();
    if (echo) {
      const bool decodes = text == nullptr && served.has_tokenizer;
      request.style.echoes.push_back({text != nullptr ? *text : "", tokens, decodes});
      if (decodes) request.style.echoes.back().text = served.model.tokenizer().decode(tokens);
    }
    if (request.style.continuous_usage) request.style.prompt_sizes.push_back(static_cast<int>(tokens.size()));
    request.completion.prompts.emplace_back(std::move(tokens));
  }
  return request;
}

TokenizeRequest read_tokenize_request(std::string_view json, const Model& model) {
  Field body = Field::parse(json);
  TokenizeRequest request{.with_spellings = flag(body.take("return_token_strs"))};
  if (body.take("messages")) {
    request.tokens = model.encode(read_chat(body, json));
  } else {
    request.tokens =
        model.tokenizer().encode(body.take("prompt").string(), flag(body.take("add_special_tokens"), true));
    body.take("add_generation_prompt");  // It concerns only chats.
  }
  check_the_rest(body);
  return request;
}

std::vector<Token> read_detokenize_request(std::string_view json, const Model& model) {
  Field body = Field::parse(json);
  const Field field = body.take("tokens");
  std::vector<Token> tokens = field.tokens();
  const int size = model.tokenizer().size();
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= size) field.item(i).refuse(fmt::format("is not in the vocabulary of {} tokens", size));
  }
  // Here it is false that asks for nothing: special tokens are spelled out.
  allow_only(body.take("skip_special_tokens"), "false");
  body.take("model");
  body.refuse_unread();
  return tokens;
}

}  // namespace ingot::server
