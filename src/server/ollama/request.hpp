// Reads the requests of Ollama's API. A bad one throws `Refusal` or `Error`.
#pragma once

#include <optional>
#include <vector>

#include "server/completion.hpp"
#include "server/request/chat_input.hpp"

namespace ingot::server {

struct OllamaRequest {
  /// If set, `completion` has no prompt yet. With neither, the request only asks that the model be loaded.
  std::optional<ChatInput> chat;
  CompletionRequest completion;
  std::vector<Token> context;  // What an earlier reply gave, to go before the chat.
  int window_tokens = 0;       // `num_ctx`, or 0 if there is none.
  bool is_chat = false;        // Or else it is for /api/generate.
  bool gives_context = false;
};

OllamaRequest read_ollama_chat(const JsonField& body, const Model& model);
OllamaRequest read_ollama_generate(const JsonField& body, const ServedModel& served);

/// The prompt of a request, once its `chat` has been made.
Prompt after_context(const OllamaRequest& request, const Chat& chat, const Model& model);

}  // namespace ingot::server
