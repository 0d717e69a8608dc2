// Writes the responses of OpenAI's Responses API.
#pragma once

#include <memory>
#include <string>

#include "server/responses/request.hpp"

namespace ingot::server {

/// `store` must outlive the writer.
std::unique_ptr<ReplyWriter> make_responses_writer(const std::string& model, ResponseStyle style, bool stream,
                                                   ResponseStore& store);

/// A stream that fails at once. Codex knows that the context is full only from such a one.
HttpResponse failed_response_stream(const std::string& model, const ApiError& error);
HttpResponse deleted_response(const std::string& id);

}  // namespace ingot::server
