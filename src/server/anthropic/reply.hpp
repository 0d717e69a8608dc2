// Writes the responses of Anthropic's API.
#pragma once

#include <memory>

#include "server/anthropic/request.hpp"
#include "server/completion.hpp"
#include "server/models/listed_model.hpp"

namespace ingot::server {

/// `request` must have its prompt.
std::unique_ptr<ReplyWriter> make_messages_writer(const ServedModel& served, const MessagesRequest& request);

HttpResponse anthropic_error(const ApiError& error);
HttpResponse anthropic_models(std::span<const ListedModel> models, bool as_list);
HttpResponse token_count_response(size_t tokens);

}  // namespace ingot::server
