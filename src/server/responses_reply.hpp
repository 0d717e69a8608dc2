// Writes the responses of OpenAI's Responses API.
#pragma once

#include <memory>
#include <string>

#include "server/responses_request.hpp"

namespace ingot::server {

std::unique_ptr<ReplyWriter> make_responses_writer(const std::string& model, ResponseStyle style,
                                                   bool stream);

}  // namespace ingot::server
