#include "server/model_routes.hpp"

#include <fmt/format.h>

#include "base/json.hpp"
#include "ingot/error.hpp"
#include "server/anthropic/reply.hpp"
#include "server/embedding/reply.hpp"
#include "server/infill/reply.hpp"
#include "server/ollama/reply.hpp"
#include "server/openai/reply.hpp"
#include "server/request/common_fields.hpp"
#include "server/responses/reply.hpp"

namespace ingot::server {
namespace {

/// For the APIs whose agents ask every model to think: a model that cannot just answers.
ChatInput thinking_if_able(ChatInput input, const Model& model) {
  if (!model.can_reason()) input.reasoning_effort.clear();
  return input;
}

}  // namespace

ModelRoutes::ModelRoutes(std::shared_ptr<ModelPool::Ticket> ticket, std::string adapter,
                         SharedByRoutes& shared)
    : ticket_(std::move(ticket)), served_(ticket_->served()), adapter_(std::move(adapter)), shared_(shared) {
  if (!adapter_.empty()) served_.name = adapter_;
}

template <class Read>
auto ModelRoutes::read_body(Call& call, const Read& read) {
  auto result = read(call.open_body());
  call.headers = shared_.unread.review(*call.body);
  call.body.reset();  // before the chat is made
  return result;
}

HttpResponse ModelRoutes::with_history(Call& call, std::function<HttpResponse(Call&, ResponsesRequest)> use) {
  call.open_body();
  ResponseHistory history = recall_history(*call.body, call.caller, shared_.store);
  const bool is_slow = history.bytes >= HeldBytes::large;
  if (is_slow) hold(call.request, history.bytes + overhead_bytes(call.body->tree()));

  auto serve = [this, history = std::move(history), use = std::move(use)](Call& own) {
    ResponsesRequest read =
        read_body(own, [&](const JsonField& body) { return read_responses_request(body, history); });
    read.chat = thinking_if_able(std::move(read.chat), served_.model);
    return use(own, std::move(read));
  };
  if (!is_slow) return serve(call);
  auto work = [request = call.request, caller = call.caller, body = std::move(call.body),
               serve = std::move(serve)](const auto& /*files*/) mutable {
    return answer({.request = request, .body = std::move(body), .caller = caller}, serve);
  };
  return shared_.slow_work.defer({}, call.request.held, std::move(work), openai_error);
}

HttpResponse ModelRoutes::with_chat(const HttpRequest& request, ChatInput input,
                                    const GenerateOptions& options,
                                    std::function<HttpResponse(const Chat&)> use) {
  const bool has_grammar =
      binds_answer(options) || options.tool_choice == ToolChoice::required || input.has_strict_tools;
  if (input.image_urls.empty() && !has_grammar) return use(std::move(input).make_chat({}));
  std::vector<std::string> urls = input.remote_urls();
  const size_t waiting_bytes = input.overhead_bytes();
  hold(request, waiting_bytes);
  auto work = [input = std::move(input), use = std::move(use), held = request.held,
               waiting_bytes](std::vector<std::string> files) mutable {
    const Chat chat = std::move(input).make_chat(std::move(files));
    held.remove(waiting_bytes);
    return use(chat);
  };
  return shared_.slow_work.defer(std::move(urls), request.held, std::move(work), error_shape(request));
}

HttpResponse ModelRoutes::with_schema(const HttpRequest& request, const GenerateOptions& options,
                                      std::function<HttpResponse()> use) {
  if (!binds_answer(options)) return use();
  return shared_.slow_work.defer(
      {}, request.held, [use = std::move(use)](const auto& /*files*/) { return use(); },
      error_shape(request));
}

template <class Read>
HttpResponse ModelRoutes::encode(Call& call, Task task, const Read& read) {
  if (served_.model.task() != task) {
    const char* lack = task == Task::embed ? "gives no embeddings" : "is no reranker";
    throw Refusal({400, fmt::format("the model '{}' {}", served_.name, lack), "unsupported_route"});
  }
  const bool is_left_open = !call.open_body()["truncate"];
  auto request = read_body(call, read);
  if (is_left_open && served_.truncates) request.options.truncate = true;
  request.options.cancel = call.request.cancel;
  const size_t bytes = bytes_to_hold(served_, request);
  if (const size_t most = call.request.held.most_for_one(); bytes > most) {
    throw Refusal(
        {400,
         fmt::format("the request would take {} bytes, but the limit is {}: send fewer texts", bytes, most),
         "request_too_large"});
  }
  hold(call.request, bytes);
  return start_encoding(served_, std::move(request), error_shape(call.request));
}

HttpResponse ModelRoutes::chat(Call& call) {
  const auto read = std::make_shared<OpenAiRequest>(read_body(call, read_chat_request));
  call.attach(read->completion);
  return with_chat(call.request, std::move(read->chat), read->completion.options,
                   [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(std::move(*read));
                   });
}

HttpResponse ModelRoutes::complete(Call& call) {
  const auto read = std::make_shared<OpenAiRequest>(
      read_body(call, [&](const JsonField& body) { return read_completion_request(body, served_); }));
  call.attach(read->completion);
  return with_schema(call.request, read->completion.options,
                     [this, read] { return start(std::move(*read)); });
}

HttpResponse ModelRoutes::messages(Call& call) {
  const auto read = std::make_shared<MessagesRequest>(read_body(call, read_messages_request));
  call.attach(read->completion);
  return with_chat(call.request, thinking_if_able(std::move(read->chat), served_.model),
                   read->completion.options, [this, read](const Chat& chat) {
                     read->completion.prompts = {chat};
                     return start(read->completion, [&] { return make_messages_writer(served_, *read); });
                   });
}

HttpResponse ModelRoutes::count_tokens(Call& call) {
  return with_chat(call.request, thinking_if_able(read_body(call, read_messages_request).chat, served_.model),
                   GenerateOptions(), [this](const Chat& chat) {
                     return token_count_response(served_.model.encode(chat).size());
                   });
}

HttpResponse ModelRoutes::responses(Call& call) {
  return with_history(call, [this](Call& own, ResponsesRequest request) {
    const auto read = std::make_shared<ResponsesRequest>(std::move(request));
    own.attach(read->completion);
    if (!served_.model.can_reason()) read->style.echoed.erase("reasoning");
    if (!shared_.store.is_on()) read->style.stored.reset();
    if (read->style.stored) read->style.stored->caller = own.caller;
    return with_chat(own.request, std::move(read->chat), read->completion.options,
                     [this, read](const Chat& chat) {
                       read->completion.prompts = {chat};
                       return start(std::move(*read));
                     });
  });
}

HttpResponse ModelRoutes::start(const Call& call, OllamaRequest request) {
  const auto read = std::make_shared<OllamaRequest>(std::move(request));
  call.attach(read->completion);
  const auto begin = [this, read] {
    return start(read->completion, [&] { return make_ollama_writer(served_, *read); });
  };
  if (!read->chat) {
    if (read->completion.prompts.empty()) return ollama_loaded(served_, *read);
    return with_schema(call.request, read->completion.options, begin);
  }
  return with_chat(call.request, std::move(*read->chat), read->completion.options,
                   [this, read, begin](const Chat& chat) {
                     read->completion.prompts = {after_context(*read, chat, served_.model)};
                     return begin();
                   });
}

HttpResponse ModelRoutes::start(ResponsesRequest request) {
  const bool stream = request.completion.stream;
  try {
    return start(request.completion, [&] {
      return make_responses_writer(served_.name, std::move(request.style), stream, shared_.store);
    });
  } catch (const Error& error) {
    if (!stream || error.code() != ErrorCode::context_length_exceeded) throw;
    return failed_response_stream(served_.name, describe(error));
  }
}

HttpResponse ModelRoutes::start(OpenAiRequest request) {
  return start(request.completion,
               [&] { return make_openai_writer(served_, std::move(request.style), request.completion); });
}

HttpResponse ModelRoutes::start(CompletionRequest& request, const MakeWriter& make_writer) {
  request.options.adapter = adapter_;
  return start_completion(served_.model, request, make_writer, ticket_->latencies(), shared_.timeout);
}

HttpResponse ModelRoutes::render(const HttpRequest& request, ChatInput input) {
  return with_chat(request, std::move(input), GenerateOptions(),
                   [this](const Chat& chat) { return render_response(served_.model, {chat}); });
}

HttpResponse ModelRoutes::render_chat(Call& call) {
  return render(call.request, read_body(call, read_chat_request).chat);
}

HttpResponse ModelRoutes::render_completion(Call& call) {
  const OpenAiRequest read =
      read_body(call, [&](const JsonField& body) { return read_completion_request(body, served_); });
  return render_response(served_.model, read.completion.prompts);
}

HttpResponse ModelRoutes::render_response_input(Call& call) {
  return with_history(
      call, [this](Call& own, ResponsesRequest read) { return render(own.request, std::move(read.chat)); });
}

HttpResponse ModelRoutes::tokenize(Call& call) {
  TokenizeRequest read =
      read_body(call, [&](const JsonField& body) { return read_tokenize_request(body, served_.model); });
  if (!read.chat) return tokenize_response(served_, read);
  return with_chat(call.request, std::move(*read.chat), GenerateOptions(),
                   [this, spell = read.with_spellings](const Chat& chat) {
                     return tokenize_response(
                         served_, {.tokens = served_.model.encode(chat), .with_spellings = spell});
                   });
}

HttpResponse ModelRoutes::detokenize(Call& call) {
  const std::vector<Token> tokens =
      read_body(call, [&](const JsonField& body) { return read_detokenize_request(body, served_.model); });
  return detokenize_response(served_.model.tokenizer().decode(tokens));
}

HttpResponse ModelRoutes::infill(Call& call) {
  InfillRequest read =
      read_body(call, [&](const JsonField& body) { return read_infill_request(body, served_); });
  call.attach(read.completion);
  return start(read.completion, [&] { return make_infill_writer(served_, read); });
}

HttpResponse ModelRoutes::api_chat(Call& call) {
  return start(call,
               read_body(call, [&](const JsonField& body) { return read_ollama_chat(body, served_.model); }));
}

HttpResponse ModelRoutes::api_generate(Call& call) {
  return start(call,
               read_body(call, [&](const JsonField& body) { return read_ollama_generate(body, served_); }));
}

HttpResponse ModelRoutes::embeddings(Call& call) {
  return encode(call, Task::embed, read_openai_embeddings);
}

HttpResponse ModelRoutes::rerank(Call& call) {
  return encode(call, Task::rerank, read_rerank_request);
}

HttpResponse ModelRoutes::api_embed(Call& call) {
  return encode(call, Task::embed, [&](const JsonField& body) {
    return read_ollama_embed(body, served_.model.context_tokens());
  });
}

HttpResponse ModelRoutes::api_embeddings(Call& call) {
  return encode(call, Task::embed, [&](const JsonField& body) {
    return read_ollama_embeddings(body, served_.model.context_tokens());
  });
}

}  // namespace ingot::server
