// Writes the replies of Ollama's API.
#pragma once

#include <memory>

#include "server/completion.hpp"
#include "server/ollama/request.hpp"

namespace ingot::server {

/// `served` must outlive the writer.
std::unique_ptr<ReplyWriter> make_ollama_writer(const ServedModel& served, const OllamaRequest& request);
/// For a request without a prompt.
HttpResponse ollama_loaded(const ServedModel& served, const OllamaRequest& request);
HttpResponse ollama_error(const ApiError& error);

}  // namespace ingot::server
