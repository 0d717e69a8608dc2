// Writes the responses of Anthropic's API.
#pragma once

#include <cstdint>
#include <memory>

#include "server/anthropic/request.hpp"
#include "server/completion.hpp"

namespace ingot::server {

/// `request` must have its prompt.
std::unique_ptr<ReplyWriter> make_messages_writer(const ServedModel& served, const MessagesRequest& request);

HttpResponse anthropic_error(const ApiError& error);
/// `created` is in seconds since 1970.
HttpResponse anthropic_model(const ServedModel& served, int64_t created, bool as_list);
HttpResponse token_count_response(size_t tokens);

}  // namespace ingot::server
