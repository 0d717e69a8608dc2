// What Ollama's API says of the server and its models.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/completion.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// Its name with a tag. Clients add ":latest" to a name that has none, and then look for that.
std::string ollama_name(const ServedModel& served);
/// In RFC 3339's form.
std::string ollama_time(std::chrono::system_clock::time_point time);

/// The model that a request to /api/show names. If there is only one, any name gets it.
const ServedModel& read_shown_model(const JsonField& body, std::span<const ServedModel> models);

HttpResponse ollama_tags(std::span<const ServedModel> models);
HttpResponse ollama_ps(std::span<const ServedModel> loaded);
HttpResponse ollama_show(const ServedModel& served);
HttpResponse ollama_version();

/// The refusal, if `path` is one of those with which Ollama downloads, uploads or changes models.
std::optional<ApiError> refuse_model_change(std::string_view path);

}  // namespace ingot::server
