// Reads the requests of Anthropic's Messages API. A bad one throws `Refusal`.
#pragma once

#include "server/completion.hpp"
#include "server/request/chat_input.hpp"

namespace ingot::server {

struct MessagesRequest {
  ChatInput chat;
  CompletionRequest completion;  // Without its prompt.
  bool shows_thinking = true;    // Or else only its signature carries it.
};

MessagesRequest read_messages_request(const JsonField& body);

}  // namespace ingot::server
