#pragma once

#include <optional>

#include "server/caller.hpp"
#include "server/completion.hpp"
#include "server/slow_work.hpp"

namespace ingot::server {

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

bool speaks_anthropic(const HttpRequest& request);
/// How the request's API words an error.
SlowWork::Refuse error_shape(const HttpRequest& request);

/// Counts memory that a request is about to take, or refuses it.
void hold(const HttpRequest& request, size_t bytes);

/// The response of `serve`, or its error, with the headers of the call.
template <class Serve>
HttpResponse answer(Call call, Serve&& serve) {
  HttpResponse response;
  try {
    response = serve(call);
  } catch (const std::exception& exception) {
    response = error_shape(call.request)(describe(exception));
  }
  response.lasting_headers.merge(call.headers);
  return response;
}

}  // namespace ingot::server
