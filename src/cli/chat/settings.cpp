#include "cli/chat/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <utility>

#include "base/fail.hpp"
#include "base/json_field.hpp"
#include "server/request/common_fields.hpp"

namespace ingot::cli {
namespace {

/// 0.7, and not 0.699999988079071.
double shortest(float value) {
  return std::strtod(fmt::format("{}", value).c_str(), nullptr);
}

/// With the server's readers, so that a setting means here what it means in a request.
GenerateOptions read_options(const Json& values) {
  const JsonField settings =
      JsonField::tracked(values, [](const JsonField& at, JsonFault, std::string_view problem) {
        fail(ErrorCode::invalid_argument, "{} {}", at.name(), problem);
      });
  GenerateOptions options;
  options.sampling = server::read_sampling(settings);
  options.max_tokens = server::read_token_limit(settings["max_tokens"]);
  options.reasoning_budget = settings.integer("reasoning_budget", 0, INT_MAX);
  if (const JsonField stop = settings["stop"]) options.stop = server::read_stops(stop);
  if (const JsonField format = settings["response_format"]) options.json_schema = server::read_format(format);
  if (const JsonField effort = settings["reasoning_effort"]) Chat().set_reasoning_effort(effort.string());
  return options;
}

}  // namespace

Settings::Settings(const GenerateOptions& options, const std::string& reasoning_effort) {
  const Sampling& sampling = options.sampling;
  for (const auto& [name, value] : {std::pair{"temperature", sampling.temperature},
                                    {"top_p", sampling.top_p},
                                    {"min_p", sampling.min_p},
                                    {"repetition_penalty", sampling.repetition_penalty},
                                    {"presence_penalty", sampling.presence_penalty},
                                    {"frequency_penalty", sampling.frequency_penalty}}) {
    if (value) set(name, shortest(*value));
  }
  for (const auto& [name, value] : {std::pair{"top_k", sampling.top_k},
                                    {"max_tokens", options.max_tokens},
                                    {"reasoning_budget", options.reasoning_budget}}) {
    if (value) set(name, *value);
  }
  Json biases;
  for (const auto& [token, bias] : sampling.logit_bias) biases[std::to_string(token)] = shortest(bias);
  set("logit_bias", biases);
  if (sampling.seed) set("seed", *sampling.seed);
  if (!options.stop.empty()) set("stop", options.stop);
  if (!reasoning_effort.empty()) set("reasoning_effort", reasoning_effort);
  if (options.json_schema) {
    const Json schema = read_json(*options.json_schema, "the schema", {});
    set("response_format",
        {{"type", "json_schema"}, {"json_schema", {{"name", "answer"}, {"schema", schema}}}});
  }
}

void Settings::set(std::string_view name, const Json& value) {
  const std::string key(name == "max_completion_tokens" ? "max_tokens" : name);
  if (std::ranges::find(names, key) == names.end())
    fail(ErrorCode::invalid_argument, "'{:.80}' is not a setting; there are {}", key, fmt::join(names, ", "));
  if (value.is_null()) {
    values_.erase(key);
  } else {
    read_options(Json::object({{key, value}}));
    values_[key] = value;
  }
}

void Settings::update(const Settings& other) {
  for (const auto& [name, value] : other.values_.items()) values_[name] = value;
}

GenerateOptions Settings::options() const {
  return read_options(values_);
}

Chat Settings::chat_of(const Json& messages) const {
  Chat chat = Chat::from_json(R"({"messages":)" + dump(messages) + "}");
  if (const Json* effort = find_member(values_, "reasoning_effort"))
    chat.set_reasoning_effort(effort->get<std::string>());
  return chat;
}

void Settings::check(const Model& model) const {
  const Prompt prompt = chat_of(Json::array()).add("user", "?");
  model.prepare({&prompt, 1}, 1, options());
}

}  // namespace ingot::cli
