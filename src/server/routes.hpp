#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "server/access.hpp"
#include "server/caller.hpp"
#include "server/completion.hpp"
#include "server/http/http.hpp"
#include "server/metrics.hpp"
#include "server/ollama/request.hpp"
#include "server/openai/request.hpp"
#include "server/request/unread_fields.hpp"
#include "server/responses/request.hpp"
#include "server/slow_work.hpp"

namespace ingot::server {

/// The routes that serve one model.
class Routes : public HttpHandler {
 public:
  /// Neither a host of images nor the reader of a stream gets longer than `timeout`.
  Routes(ServedModel served, Access access, ImagePolicy images, std::chrono::seconds timeout,
         size_t store_bytes = ResponseStore::default_bytes);

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse handle(const HttpRequest& request) override;
  HttpResponse refuse(const HttpRequest& request, int status, const std::string& message,
                      const char* code) override;
  void add_headers(const HttpRequest& request, HttpHeaders& headers) override;
  void record(const HttpRequest& request, int status, double seconds, std::string_view reason) override;

 private:
  /// A request that is being read, and what has been learnt of it.
  struct Call {
    const HttpRequest& request;
    std::optional<JsonField> body;  // While it is being read.
    Caller caller;
    HttpHeaders headers;  // For its response.

    /// Parses the body and finds out who is asking, unless that has been done.
    const JsonField& open_body();
    /// Gives a completion what it needs of its request.
    void attach(CompletionRequest& completion) const;
  };

  struct Route {
    std::string_view method;
    std::string_view path;  // A last "*" stands for a name, and "**" for any path.
    HttpResponse (Routes::*serve)(Call&);
  };

  /// All but the files of the chat page.
  static std::span<const Route> api_routes();
  /// Those of this path, one for each method.
  static std::vector<Route> find_routes(std::string_view path);
  /// The response of `serve`, or its error, with the headers of the call.
  template <class Serve>
  static HttpResponse answer(Call call, Serve&& serve);

  HttpResponse chat(Call& call);
  HttpResponse complete(Call& call);
  HttpResponse messages(Call& call);
  HttpResponse count_tokens(Call& call);
  HttpResponse responses(Call& call);
  HttpResponse render_chat(Call& call);
  HttpResponse render_completion(Call& call);
  HttpResponse render_response_input(Call& call);
  HttpResponse show_response(Call& call);
  HttpResponse delete_response(Call& call);
  HttpResponse list_models(Call& call);
  HttpResponse show_model(Call& call);
  HttpResponse tokenize(Call& call);
  HttpResponse detokenize(Call& call);
  HttpResponse infill(Call& call);
  HttpResponse embeddings(Call& call);
  HttpResponse rerank(Call& call);
  HttpResponse api_chat(Call& call);
  HttpResponse api_generate(Call& call);
  HttpResponse api_embed(Call& call);
  HttpResponse api_embeddings(Call& call);
  HttpResponse api_tags(Call& call);
  HttpResponse api_show(Call& call);
  HttpResponse api_ps(Call& call);
  HttpResponse api_version(Call& call);
  HttpResponse list_routes(Call& call);
  HttpResponse web_file(Call& call);
  HttpResponse health(Call& call);
  HttpResponse metrics(Call& call);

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
  HttpResponse start(const CompletionRequest& request, const MakeWriter& make_writer);
  HttpResponse render(const HttpRequest& request, ChatInput input);
  HttpResponse describe_model(const HttpRequest& request, bool as_list) const;
  std::span<const ServedModel> models() const { return {&served_, 1}; }

  ServedModel served_;
  Access access_;
  SlowWork slow_work_;
  std::chrono::seconds timeout_;
  UnreadFields unread_;
  ResponseStore store_;
  Metrics metrics_;
};

}  // namespace ingot::server
