#include "cli/chat/statistics.hpp"

#include "base/fail.hpp"

namespace ingot::cli {
namespace {

std::string describe_context(int tokens, const Model& model) {
  return fmt::format("{} of {} ({}%)", tokens, model.context_tokens(),
                     int64_t{100} * tokens / model.context_tokens());
}

std::string describe_speed(const TimedReply& reply) {
  const std::string tokens = count_of(reply.usage.generated_tokens, "token");
  return reply.tokens_per_second == 0 ? tokens
                                      : fmt::format("{} · {:.1f} tokens/s", tokens, reply.tokens_per_second);
}

}  // namespace

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Statistics::add(const TimedReply& reply) {
  latest_ = TimedReply{Reply{.finish_reason = reply.finish_reason, .usage = reply.usage},
                       reply.first_token_seconds, reply.tokens_per_second};
  ++replies_;
  generated_tokens_ += reply.usage.generated_tokens;
}

std::string Statistics::summary(const Model& model) const {
  const char* ending = latest_.finish_reason == FinishReason::cancelled ? "stopped · "
                       : latest_.finish_reason == FinishReason::length  ? "cut short · "
                                                                        : "";
  return fmt::format("{}{} · context {}", ending, describe_speed(latest_),
                     describe_context(latest_.usage.prompt_tokens + latest_.usage.generated_tokens, model));
}

std::string Statistics::report(const Model& model, const Conversation& conversation) const {
  std::string lines;
  const auto add_line = [&](std::string_view name, const std::string& value) {
    lines += fmt::format("{:<13}{}\n", name, value);
  };
  const std::optional<int> tokens = conversation.count_tokens(model);
  add_line("model", conversation.model);
  add_line("chat", count_of(std::ssize(conversation.turns()), "turn"));
  add_line("context", tokens ? describe_context(*tokens, model)
                             : fmt::format("all {} tokens are used", model.context_tokens()));
  if (replies_ == 0) return lines;
  const Usage& usage = latest_.usage;
  add_line("last prompt",
           fmt::format("{} · {} cached · read in {:.2f} s", count_of(usage.prompt_tokens, "token"),
                       usage.cached_tokens, latest_.first_token_seconds));
  add_line("last reply",
           describe_speed(latest_) +
               (usage.reasoning_tokens > 0 ? fmt::format(" · {} of reasoning", usage.reasoning_tokens) : ""));
  add_line("all replies", count_of(generated_tokens_, "token"));
  return lines;
}

}  // namespace ingot::cli
