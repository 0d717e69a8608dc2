#pragma once

#include "ingot/model.hpp"

namespace ingot::cli {

/// Streams the answer to standard output and the reasoning to standard error. With `options.logprobs`, it
/// prints a line of JSON for each token instead.
Reply print_reply(const Model& model, Generation generation, const GenerateOptions& options);

}  // namespace ingot::cli
