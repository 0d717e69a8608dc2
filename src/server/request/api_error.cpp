#include "server/request/api_error.hpp"

#include <new>

#include "base/context_overflow.hpp"
#include "ingot/error.hpp"
#include "server/http/log.hpp"

namespace ingot::server {
namespace {

ApiError classify(const std::exception& exception) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&exception)) return refusal->error();
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr)
    return {503, "the system ran out of memory", "out_of_memory"};
  if (const auto* overflow = dynamic_cast<const ContextOverflow*>(&exception))
    return {400, overflow->what(),        "context_length_exceeded",
            "",  overflow->prompt_tokens, overflow->context_tokens};
  const auto* error = dynamic_cast<const Error*>(&exception);
  if (error == nullptr) return {500, exception.what(), "internal_error"};
  switch (error->code()) {
    case ErrorCode::invalid_argument:
      return {400, error->what(), "invalid_value"};
    case ErrorCode::context_length_exceeded:
      return {400, error->what(), "context_length_exceeded"};
    case ErrorCode::unsupported:
      return {400, error->what(), "unsupported_value"};
    case ErrorCode::out_of_memory:
      return {503, error->what(), "out_of_memory"};
    case ErrorCode::overloaded:
      return {429, error->what(), "queue_full"};
    default:
      return {500, error->what(), "internal_error"};
  }
}

}  // namespace

HttpResponse error_response(const ApiError& error, std::string body) {
  HttpResponse response{.status = error.status, .body = std::move(body), .reason = error.message};
  if (error.status == 429 || error.code == HeldBytes::excess_code) response.headers["Retry-After"] = "1";
  if (error.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  return response;
}

ApiError shutdown_error() {
  return {503, "the server is shutting down", "shutting_down"};
}

ApiError describe(const std::exception& exception) {
  ApiError error = classify(exception);
  if (error.status >= 500) log_warning("a request failed: " + error.message);
  return error;
}

}  // namespace ingot::server
