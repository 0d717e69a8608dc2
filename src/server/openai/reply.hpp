// Writes the responses of OpenAI's API, with vLLM's additions.
#pragma once

#include <memory>
#include <string>

#include "server/completion.hpp"
#include "server/models/listed_model.hpp"
#include "server/openai/request.hpp"

namespace ingot::server {

/// `served` must outlive the writer.
std::unique_ptr<ReplyWriter> make_openai_writer(const ServedModel& served, ReplyStyle style,
                                                const CompletionRequest& request);

/// One server-sent event.
void append_data(std::string& out, std::string_view data);
HttpResponse openai_error(const ApiError& error);
HttpResponse openai_models(std::span<const ListedModel> models, bool as_list);
HttpResponse tokenize_response(const ServedModel& served, const TokenizeRequest& request);
/// The tokens of each prompt. A chat's are not put in an array.
HttpResponse render_response(const Model& model, const std::vector<Prompt>& prompts);
HttpResponse detokenize_response(const std::string& text);

}  // namespace ingot::server
