// Reads the requests of OpenAI's API, with vLLM's additions. A bad one throws `Refusal` or `Error`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/completion.hpp"
#include "server/request/chat_input.hpp"

namespace ingot::server {

/// What a request says about the form of its reply.
struct ReplyStyle {
  struct Echo {
    std::string text;
    std::vector<Token> tokens;
    bool decoded = false;  // The request gave the tokens, not the text.
  };

  bool chat = false;
  bool reasoning = true;
  bool logprobs = false;
  bool tokens_as_ids = false;
  bool lists_ids = false;
  bool include_usage = false;
  bool continuous_usage = false;
  std::vector<Echo> echoes;  // One a prompt, or none.
};

struct OpenAiRequest {
  ChatInput chat;  // Of a chat, whose `completion` has no prompt yet.
  CompletionRequest completion;
  ReplyStyle style;
};

OpenAiRequest read_chat_request(const JsonField& body);
OpenAiRequest read_completion_request(const JsonField& body, const ServedModel& served);

struct TokenizeRequest {
  std::optional<ChatInput> chat;  // If set, `tokens` are still to be made from it.
  std::vector<Token> tokens;
  bool with_spellings = false;
};

TokenizeRequest read_tokenize_request(const JsonField& body, const Model& model);
/// The tokens to decode.
std::vector<Token> read_detokenize_request(const JsonField& body, const Model& model);

}  // namespace ingot::server
