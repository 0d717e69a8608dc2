// Writes the responses of Anthropic's API.
#pragma once

#include <memory>

#include "server/anthropic/request.hpp"
#include "server/completion.hpp"

namespace ingot::server {

/// `request` must have its prompt.
std::unique_ptr<ReplyWriter> make_messages_writer(const ServedModel& served, const MessagesRequest& request);

HttpResponse anthropic_error(const ApiError& error);
HttpResponse anthropic_model(const ServedModel& served, bool as_list);
HttpResponse token_count_response(size_t tokens);

}  // namespace ingot::server
