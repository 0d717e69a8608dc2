// Reads the requests of llama.cpp's /infill. A bad one throws `Refusal` or `Error`.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "server/completion.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

/// Editors' rules for ending a suggestion at the start of a line. Zero turns each off.
struct LineLimits {
  int indent = 0;                     // A line with fewer spaces and tabs before its text ends it.
  std::chrono::milliseconds time{0};  // So does any new line, this long after the first token.
};

struct InfillRequest {
  CompletionRequest completion;
  LineLimits limits;
  bool truncated = false;           // Some of `input_extra` did not fit.
  std::vector<std::string> fields;  // Those of the response to send, as in "timings/prompt_n". Empty for all.
};

InfillRequest read_infill_request(const JsonField& body, const ServedModel& served);

}  // namespace ingot::server
