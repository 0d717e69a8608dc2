#include "server/openai_request.hpp"

#include <fmt/core.h>

#include <array>
#include <climits>

#include "server/common_fields.hpp"
#include "server/openai_chat.hpp"

namespace ingot::server {
namespace {

constexpr int max_samples = 128;
constexpr size_t max_choices = 1024;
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
                                 "session_id",
                                 "promptCacheKey",
                                 "usage"};

/// Settings of samplers that `neutral` keeps off.
constexpr std::array idle = {"mirostat_tau",       "mirostat_eta",       "dry_base",
                             "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers",
                             "xtc_threshold",      "dynatemp_exponent"};

/// Options that are not implemented, each with the value that asks for nothing.
constexpr auto neutral = std::to_array<std::pair<const char*, std::string_view>>({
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
    {"documents", "[]"},
    {"early_stopping", "false"},
    // Routers add these.
    {"no_stop_trim", "false"},
    {"return_hidden_states", "false"},
    {"separate_reasoning", "true"},
    {"stream_reasoning", "true"},
    // Chat front ends send these to any local server.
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

/// Call when all that the route implements has been taken.
void check_the_rest(Field& body) {
  // There is one model, and many clients cannot leave its name out or cannot be told it.
  if (const Field model = body.take("model")) model.string();
  for (const char* name : harmless) body.take(name);
  for (const char* name : idle) body.take(name);
  for (const auto& [name, json] : neutral) body.take(name).allow_only(json);
  body.refuse_unread();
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
  if (const Field format = body.take("response_format")) options.json_schema = read_format(format);
  options.ignore_eos = body.take("ignore_eos").flag();
  if (const Field value = body.take("n")) request.completion.samples = value.integer(1, max_samples);
  if (const Field best_of = body.take("best_of"); !best_of.equals("1")) {
    best_of.allow_only(std::to_string(request.completion.samples));
  }
  request.completion.stream = body.take("stream").flag();
  request.style.tokens_as_ids = body.take("return_tokens_as_token_ids").flag();
  request.style.lists_ids = body.take("return_token_ids").flag();
  if (Field stream_options = body.take("stream_options")) {
    request.style.include_usage = stream_options.take("include_usage").flag();
    stream_options.take("include_obfuscation");
    request.style.continuous_usage = stream_options.take("continuous_usage_stats").flag();
    stream_options.refuse_unread();
  }
  return request;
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

OpenAiRequest read_chat_request(std::string_view json) {
  Field body = Field::parse(json);
  OpenAiRequest request = read_generation(body);
  request.style.chat = true;
  request.style.logprobs = body.take("logprobs").flag();
  const Field top = body.take("top_logprobs");
  const int top_count = top ? top.integer(0, max_top_logprobs) : 0;
  if (top_count > 0 && !request.style.logprobs) top.refuse("needs 'logprobs' to be true");
  if (request.style.logprobs) request.completion.options.logprobs = top_count;
  body.take("echo").allow_only("false");
  request.chat = read_chat(body, json, request.completion.options);
  const Field reasoning = body["reasoning"];
  request.style.reasoning = body.take("include_reasoning").flag(!reasoning || !reasoning["exclude"].flag());
  check_the_rest(body);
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
  const bool echo = body.take("echo").flag();
  options.prompt_logprobs = echo && request.style.logprobs;
  const bool add_special = body.take("add_special_tokens").flag(true);
  body.take("add_generation_prompt").allow_only("true");
  body.take("continue_final_message").allow_only("false");
  const std::vector<Field> prompts = list_prompts(body.take("prompt"), request.completion.samples);
  check_the_rest(body);

  for (const Field& prompt : prompts) {
    const std::string* text = prompt.is_array() ? nullptr : &prompt.string();
    if (text != nullptr && add_special && !echo) {
      request.completion.prompts.emplace_back(*text);
      continue;
    }
    std::vector<Token> tokens =
        text != nullptr ? served.model.tokenizer().encode(*text, add_special) : prompt.tokens();
    if (echo) {
      const bool decodes = text == nullptr && served.has_tokenizer;
      request.style.echoes.push_back({text != nullptr ? *text : "", tokens, decodes});
      if (decodes) request.style.echoes.back().text = served.model.tokenizer().decode(tokens);
    }
    request.completion.prompts.emplace_back(std::move(tokens));
  }
  return request;
}

TokenizeRequest read_tokenize_request(std::string_view json, const Model& model) {
  Field body = Field::parse(json);
  TokenizeRequest request{.with_spellings = body.take("return_token_strs").flag()};
  if (body.take("messages")) {
    GenerateOptions unused;
    request.chat = read_chat(body, json, unused);
  } else {
    request.tokens =
        model.tokenizer().encode(body.take("prompt").string(), body.take("add_special_tokens").flag(true));
    body.skip({"add_generation_prompt", "continue_final_message"});  // They concern only chats.
  }
  body.take("return_token_ids").allow_only("false");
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
  body.take("skip_special_tokens").allow_only("false");
  body.take("model");
  body.refuse_unread();
  return tokens;
}

}  // namespace ingot::server
