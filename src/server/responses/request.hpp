// Reads the requests of OpenAI's Responses API. A bad one throws `Refusal`.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/completion.hpp"
#include "server/request/chat_input.hpp"
#include "server/responses/store.hpp"

namespace ingot::server {

/// What a request to the Responses API takes from the store.
struct ResponseHistory {
  ItemList earlier;  // The conversation up to `previous_response_id`.
  std::map<std::string, std::shared_ptr<const StoredItems>> referenced;  // By id.
  size_t bytes = 0;                                                      // Of the JSON that they add.
};

/// Refuses an id that this caller has not stored, just as one that nobody has.
ResponseHistory recall_history(const JsonField& body, const Caller& caller, ResponseStore& store);

/// How the client knows a tool. The model knows only functions with plain names.
struct ClientTool {
  std::string name;
  std::string group;    // Its namespace, if it has one.
  bool custom = false;  // It takes a text, which the model writes as the argument `input`.
};

/// What a request says about the form of its response.
struct ResponseStyle {
  std::map<std::string, ClientTool> tools;    // By the model's name for each.
  std::map<std::string, std::string> echoed;  // Members that the response repeats, as JSON.
  bool summary = false;                       // Reasoning is given as its own summary.
  bool encrypted_reasoning = false;
  std::optional<StoredResponse> stored;  // With the conversation so far, if the response is to be stored.
};

struct ResponsesRequest {
  ChatInput chat;
  CompletionRequest completion;  // Without its prompt.
  ResponseStyle style;
};

ResponsesRequest read_responses_request(const JsonField& body, const ResponseHistory& history);

}  // namespace ingot::server
