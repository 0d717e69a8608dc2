#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "ingot/model.hpp"

namespace ingot::cli {

/// How a chat's replies are made, by the names and values of OpenAI's request. What is unset is left to the
/// model.
class Settings {
 public:
  static constexpr std::array<std::string_view, 14> names = {"temperature",
                                                             "top_p",
                                                             "top_k",
                                                             "min_p",
                                                             "repetition_penalty",
                                                             "presence_penalty",
                                                             "frequency_penalty",
                                                             "logit_bias",
                                                             "seed",
                                                             "max_tokens",
                                                             "stop",
                                                             "reasoning_effort",
                                                             "reasoning_budget",
                                                             "response_format"};

  Settings() = default;
  /// Those of the command line.
  Settings(const GenerateOptions& options, const std::string& reasoning_effort);

  /// Null unsets it. Throws for an unknown name or a value of the wrong kind.
  void set(std::string_view name, const Json& value);
  /// Those that `other` has win.
  void update(const Settings& other);

  const Json& json() const { return values_; }
  GenerateOptions options() const;
  /// `messages` are OpenAI's.
  Chat chat_of(const Json& messages) const;
  /// Throws if a value is out of range, or asks what this model cannot do.
  void check(const Model& model) const;

 private:
  Json values_ = Json::object();
};

}  // namespace ingot::cli
