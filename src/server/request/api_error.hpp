#pragma once

#include <exception>
#include <string>

#include "server/http/http.hpp"

namespace ingot::server {

/// Why a request failed, before it is put in any API's shape.
struct ApiError {
  int status = 400;
  std::string message;
  std::string code;       // For programs, such as "context_length_exceeded". May be empty.
  std::string parameter;  // The field at fault, if that is known.
  // Of a prompt that is too long, if they are known.
  size_t prompt_tokens = 0;
  size_t context_tokens = 0;
};

/// An `ApiError` as an exception.
class Refusal : public std::exception {
 public:
  explicit Refusal(ApiError error) : error_(std::move(error)) {}
  const char* what() const noexcept override { return error_.message.c_str(); }
  const ApiError& error() const { return error_; }

 private:
  ApiError error_;
};

/// With the headers that go with the status, and the reason for the log.
HttpResponse error_response(const ApiError& error, std::string body);

/// For requests that are still running when the server stops.
ApiError shutdown_error();

/// What a client is told of an exception. Faults of the server are logged too.
ApiError describe(const std::exception& exception);

}  // namespace ingot::server
