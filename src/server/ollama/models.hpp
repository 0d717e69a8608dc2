// What Ollama's API says of the server and its models.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/completion.hpp"
#include "server/models/listed_model.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// Its name with a tag. Clients add ":latest" to a name that has none, and then look for that.
std::string ollama_name(const std::string& name);
/// In RFC 3339's form.
std::string ollama_time(std::chrono::system_clock::time_point time);

/// The model that a request to /api/show names.
std::string read_shown_name(const JsonField& body);

HttpResponse ollama_tags(std::span<const ListedModel> models);
HttpResponse ollama_ps(std::span<const ListedModel> models);
HttpResponse ollama_show(const ListedModel& model);
HttpResponse ollama_version();

/// The refusal, if `path` is one of those with which Ollama downloads, uploads or changes models.
std::optional<ApiError> refuse_model_change(std::string_view path);

}  // namespace ingot::server
