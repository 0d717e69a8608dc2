#pragma once

#include "text/chat/dialect.hpp"
#include "text/jinja/evaluator.hpp"

namespace ingot {

/// What a chat asks of the model's reasoning, in the terms of one template.
class Thinking {
 public:
  /// Throws if the model cannot do as asked. With `for_model`, the variable `enable_thinking` counts even
  /// where the template does not read it, and `reasoning_effort` may name a level that the template lacks.
  Thinking(const ChatRequest& request, const ChatDialect& dialect, bool for_model);

  /// Over the request's own.
  void set_variables(jinja::Dict& variables) const;
  /// Closes the reasoning in `prompt`, if thinking is off and the template has not done so.
  ReplyStart finish_prompt(jinja::Rendering& prompt) const;

 private:
  const ChatDialect& dialect_;
  std::string_view level_;       // Empty for the model's default.
  bool keeps_variable_ = false;  // The request's own `reasoning_effort` reaches the template.
  bool opens_reply_ = true;
  bool on_;
  bool asked_ = false;
};

/// Appends text that the engine writes as the template would.
void append_trusted(jinja::Rendering& prompt, std::string_view text);
/// Keeps only the first `bytes`.
void shorten(jinja::Rendering& prompt, size_t bytes);

}  // namespace ingot
