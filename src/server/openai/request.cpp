#include "server/openai/request.hpp"

#include <fmt/core.h>

#include <climits>

#include "server/openai/chat.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::server {
namespace {

constexpr int max_samples = 128;
constexpr size_t max_choices = 1024;
constexpr int max_top_logprobs = 20;

/// What chats and plain completions have in common.
OpenAiRequest read_generation(const JsonField& body) {
  if (const JsonField model = body["model"]) model.string();
  OpenAiRequest request;
  GenerateOptions& options = request.completion.options;
  options.sampling = read_sampling(body);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (const JsonField value = body[name]) options.max_tokens = value.integer(0, INT_MAX);
  }
  if (const JsonField value = body["min_tokens"]) options.min_tokens = value.integer(0, INT_MAX);
  if (const JsonField value = body["stop"]) options.stop = read_stops(value);
  if (const JsonField format = body["response_format"]) options.json_schema = read_format(format);
  options.ignore_eos = body["ignore_eos"].boolean_or(false);
  if (const JsonField value = body["n"]) request.completion.samples = value.integer(1, max_samples);
  if (const JsonField best_of = body["best_of"]; !best_of.equals("1")) {
    best_of.allow_only(std::to_string(request.completion.samples));
  }
  request.completion.stream = body["stream"].boolean_or(false);
  request.style.tokens_as_ids = body["return_tokens_as_token_ids"].boolean_or(false);
  request.style.lists_ids = body["return_token_ids"].boolean_or(false);
  if (const JsonField stream_options = body["stream_options"]) {
    request.style.include_usage = stream_options["include_usage"].boolean_or(false);
    stream_options.skip({"include_obfuscation"});
    request.style.continuous_usage = stream_options["continuous_usage_stats"].boolean_or(false);
  }
  return request;
}

/// `prompt` is a text, token ids, or an array of either.
std::vector<JsonField> list_prompts(const JsonField& prompt, int samples) {
  if (!prompt.is_array()) return {prompt};
  if (prompt.size() == 0) prompt.refuse("must not be empty");
  if (!prompt.item(0).is_string() && !prompt.item(0).is_array()) return {prompt};
  if (prompt.size() * samples > max_choices)
    prompt.refuse(fmt::format("times 'n' passes the limit of {} choices", max_choices));
  std::vector<JsonField> prompts;
  for (size_t i = 0; i < prompt.size(); ++i) prompts.push_back(prompt.item(i));
  return prompts;
}

}  // namespace

OpenAiRequest read_chat_request(const JsonField& body) {
  OpenAiRequest request = read_generation(body);
  request.style.chat = true;
  request.style.logprobs = body["logprobs"].boolean_or(false);
  const JsonField top = body["top_logprobs"];
  const int top_count = top ? top.integer(0, max_top_logprobs) : 0;
  if (top_count > 0 && !request.style.logprobs) top.refuse("needs 'logprobs' to be true");
  if (request.style.logprobs) request.completion.options.logprobs = top_count;
  body["echo"].allow_only("false");
  request.chat = read_chat(body, request.completion.options);
  const JsonField reasoning = body["reasoning"];
  request.style.reasoning =
      body["include_reasoning"].boolean_or(!reasoning || !reasoning["exclude"].boolean_or(false));
  return request;
}

OpenAiRequest read_completion_request(const JsonField& body, const ServedModel& served) {
  constexpr int default_max_tokens = 16;
  OpenAiRequest request = read_generation(body);
  GenerateOptions& options = request.completion.options;
  if (!options.max_tokens && !body["max_tokens"].is_null()) {
    options.max_tokens = std::max(default_max_tokens, options.min_tokens);
  }
  if (const JsonField top = body["logprobs"]; top && !top.equals("false"))
    options.logprobs = top.integer(0, max_top_logprobs);
  request.style.logprobs = options.logprobs.has_value();
  const bool echo = body["echo"].boolean_or(false);
  options.prompt_logprobs = echo && request.style.logprobs;
  const bool add_special = body["add_special_tokens"].boolean_or(true);
  body.skip({"parallel_tool_calls"});
  const std::vector<JsonField> prompts = list_prompts(body["prompt"], request.completion.samples);

  for (const JsonField& prompt : prompts) {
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

TokenizeRequest read_tokenize_request(const JsonField& body, const Model& model) {
  TokenizeRequest request{.with_spellings = body["return_token_strs"].boolean_or(false)};
  if (body["messages"]) {
    GenerateOptions unused;
    request.chat = read_chat(body, unused);
  } else {
    request.tokens =
        model.tokenizer().encode(body["prompt"].string(), body["add_special_tokens"].boolean_or(true));
    body.skip({"add_generation_prompt", "continue_final_message",
               "parallel_tool_calls"});  // They concern only chats.
  }
  return request;
}

std::vector<Token> read_detokenize_request(const JsonField& body, const Model& model) {
  const JsonField field = body["tokens"];
  std::vector<Token> tokens = field.tokens();
  const int size = model.tokenizer().size();
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= size) field.item(i).refuse(fmt::format("is not in the vocabulary of {} tokens", size));
  }
  // Here it is false that asks for nothing: special tokens are spelled out.
  body["skip_special_tokens"].allow_only("false");
  return tokens;
}

}  // namespace ingot::server
