// Fields that several APIs spell alike.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/generation.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// The effort of a request that turns thinking on without naming one.
constexpr const char* default_effort = "on";
constexpr const char* any_object_schema = R"({"type": "object"})";
constexpr int max_top_logprobs = 20;

/// `sampling` with the fields that `body` sets. The library checks their ranges.
Sampling read_sampling(const JsonField& body, Sampling sampling = {});
/// Also those that the model has by default.
void turn_off_penalties(Sampling& sampling);
/// `top_logprobs`, if `logprobs` is true.
std::optional<int> read_logprobs(const JsonField& body);
/// Unset if it is absent, or is -1 or -2, which llama.cpp and Ollama take for no limit.
std::optional<int> read_token_limit(const JsonField& limit);
std::vector<std::string> read_stops(const JsonField& stop);
/// The schema that an output format asks for, or none for text.
std::optional<std::string> read_format(JsonField format);
/// vLLM's `structured_outputs`, and its older `guided_*` fields. `options` has the output format already.
void read_structured_outputs(const JsonField& body, GenerateOptions& options);
bool binds_answer(const GenerateOptions& options);
std::string read_effort(const JsonField& effort);
/// Empty if it is absent.
std::string read_verbosity(const JsonField& verbosity);
/// "auto", "none" or "required".
ToolChoice read_tool_mode(const JsonField& mode);

/// Reasoning as the opaque string that clients hand back, in `signature` or `encrypted_content`. It is
/// encoded, not encrypted: the server keeps no secret from its clients.
std::string seal_reasoning(std::string_view text);
/// Empty if another server made it.
std::string unseal_reasoning(std::string_view sealed);

}  // namespace ingot::server
