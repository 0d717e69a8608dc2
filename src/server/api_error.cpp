#include "server/api_error.hpp"

#include "ingot/error.hpp"

namespace ingot::server {

ApiError describe(const std::exception& exception) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&exception)) return refusal->error();
  const auto* error = dynamic_cast<const Error*>(&exception);
  if (error == nullptr) return {500, exception.what(), "internal_error"};
  switch (error->code()) {
    case ErrorCode::invalid_argument:
      return {400, error->what(), "invalid_value"};
    case ErrorCode::context_length_exceeded:
      return {400, error->what(), "context_length_exceeded"};
    case ErrorCode::unsupported:
      return {400, error->what(), "unsupported_value"};
    case ErrorCode::out_of_memory:  // It can never fit, so there is no point in sending it again.
      return {400, error->what(), "out_of_memory"};
    case ErrorCode::overloaded:
      return {429, error->what(), "queue_full"};
    default:
      return {500, error->what(), "internal_error"};
  }
}

}  // namespace ingot::server
