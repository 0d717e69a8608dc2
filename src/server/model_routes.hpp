#pragma once

#include <chrono>
#include <functional>

#include "server/call.hpp"
#include "server/models/pool.hpp"
#include "server/ollama/request.hpp"
#include "server/openai/request.hpp"
#include "server/request/unread_fields.hpp"
#include "server/responses/request.hpp"

namespace ingot::server {

/// What the requests to all models share.
struct SharedByRoutes {
  SlowWork slow_work;
  std::chrono::seconds timeout;
  UnreadFields unread;
  ResponseStore store;
};

/// The routes that need a model, for one request. It keeps that model loaded, and must outlive the response's
/// tasks.
class ModelRoutes {
 public:
  /// The ticket is settled. Throws if its model did not load. `adapter` may be empty.
  ModelRoutes(std::shared_ptr<ModelPool::Ticket> ticket, std::string adapter, SharedByRoutes& shared);

  HttpResponse chat(Call& call);
  HttpResponse complete(Call& call);
  HttpResponse messages(Call& call);
  HttpResponse count_tokens(Call& call);
  HttpResponse responses(Call& call);
  HttpResponse render_chat(Call& call);
  HttpResponse render_completion(Call& call);
  HttpResponse render_response_input(Call& call);
  HttpResponse tokenize(Call& call);
  HttpResponse detokenize(Call& call);
  HttpResponse infill(Call& call);
  HttpResponse embeddings(Call& call);
  HttpResponse rerank(Call& call);
  HttpResponse api_chat(Call& call);
  HttpResponse api_generate(Call& call);
  HttpResponse api_embed(Call& call);
  HttpResponse api_embeddings(Call& call);

 private:
  /// Calls `read` with the body, reviews what that left unread, and frees the body.
  template <class Read>
  auto read_body(Call& call, const Read& read);
  /// Reads a request to the Responses API with what it recalls, and calls `use`. A few bytes can recall very
  /// many, so that may be slow work.
  HttpResponse with_history(Call& call, std::function<HttpResponse(Call&, ResponsesRequest)> use);
  /// Makes the chat and calls `use`: at once, or as slow work if the chat has images or `options` need a
  /// grammar.
  HttpResponse with_chat(const HttpRequest& request, ChatInput input, const GenerateOptions& options,
                         std::function<HttpResponse(const Chat&)> use);
  /// Likewise for a prompt that is no chat.
  HttpResponse with_schema(const HttpRequest& request, const GenerateOptions& options,
                           std::function<HttpResponse()> use);
  /// Serves a request for embeddings or reranking, which `read` reads.
  template <class Read>
  HttpResponse encode(Call& call, Task task, const Read& read);
  HttpResponse start(const Call& call, OllamaRequest request);
  HttpResponse start(ResponsesRequest request);
  HttpResponse start(OpenAiRequest request);
  HttpResponse start(CompletionRequest& request, const MakeWriter& make_writer);
  HttpResponse render(const HttpRequest& request, ChatInput input);

  std::shared_ptr<ModelPool::Ticket> ticket_;
  ServedModel served_;  // With the name of the adapter, if there is one. It must not outlive the ticket.
  std::string adapter_;
  SharedByRoutes& shared_;
};

}  // namespace ingot::server
