#include "server/call.hpp"

#include "server/anthropic/reply.hpp"
#include "server/ollama/reply.hpp"
#include "server/openai/reply.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

const JsonField& Call::open_body() {
  if (body) return *body;
  body = parse_body(request.body);
  caller = identify_caller(request, *body);
  return *body;
}

void Call::attach(CompletionRequest& completion) const {
  completion.held = request.held;
  completion.options.cancel = request.cancel;
  completion.options.cache_scope = caller.scope;
}

bool speaks_anthropic(const HttpRequest& request) {
  if (request.path.starts_with("/v1/messages")) return true;
  return request.path.starts_with("/v1/models") && !request.header("anthropic-version").empty();
}

SlowWork::Refuse error_shape(const HttpRequest& request) {
  if (request.path.starts_with("/api/")) return ollama_error;
  return speaks_anthropic(request) ? anthropic_error : openai_error;
}

void hold(const HttpRequest& request, size_t bytes) {
  request.held.add(bytes);
  if (request.held.is_too_much()) throw Refusal({503, request.held.excess(), HeldBytes::excess_code});
}

}  // namespace ingot::server
