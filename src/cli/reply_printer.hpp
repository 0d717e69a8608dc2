#pragma once

#include <string>

#include "ingot/model.hpp"

namespace ingot::cli {

/// Streams a reply to standard output and returns its text. With `options.logprobs`, it prints a line of JSON
/// for each token instead.
std::string print_reply(const Model& model, Generation generation, const GenerateOptions& options);

}  // namespace ingot::cli
